"""Stand-ins for cameras, controllers and autopilots."""

import socket
import threading
import time

import cv2
import numpy as np
from pymavlink.dialects.v20 import common as mavlink

from kerbsight_runtime.types.scene import BEARINGS_RAD, Basis, Corridor, Kerbs, Objects, Scene, Sectors

MS = 1_000_000
IN_VIEW = np.abs(BEARINGS_RAD) < 0.6


def eventually(condition, timeout_s=30):
    deadline = time.monotonic() + timeout_s
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.005)


def clear_scene(captured_ns=0, lifetime_ns=150 * MS):
    """Clear to 10 m wherever it is in view."""
    sectors = Sectors.unknown(IN_VIEW, 10.0)
    sectors.state[IN_VIEW], sectors.clear_m[IN_VIEW] = "clear", 10
    return Scene(captured_ns, captured_ns + lifetime_ns, sectors)


def stop_scene(fault="expired"):
    return Scene(0, 150 * MS, Sectors.unknown(IN_VIEW, 10.0), (fault,))


def busy_scene():
    """Sector 31 is blind, 33 is clear to 4.2 m, 40 has an obstacle, and 50 a remembered one."""
    sectors = clear_scene().sectors
    range_m, clear_m = sectors.range_m, sectors.clear_m
    clear_m[[31, 33, 40]], range_m[[40, 50]] = (0, 4.2, 3), (3.5, 0.9)
    objects = Objects(
        np.float32([[10, 20, 50, 40], [0, 0, 5, 5], [100, 20, 120, 80]]),
        np.float32([1, 0.5, 0.8]),
        ("car", "dog", "Person"),
        np.float32([[6, 2, 0.5], [np.nan] * 3, [2.5, -1, 0.9]]),
        np.int64([-1, -1, 7]),
        np.zeros(3, np.int64),
        np.zeros(3, np.int64),
        np.float32([[np.nan] * 3, [np.nan] * 3, [-1.2, 0.4, 0]]),
        np.float32([np.nan, np.nan, 1.75]),
        np.full(3, -1, np.int64),
    )
    kerbs = Kerbs(np.float32([[2, -0.5, 0], [3, 1.25, 0], [5, 0, 0]]), np.float32([-0.15, 0.12, 0.2]))
    return Scene(
        0, 150 * MS, Sectors.measured(range_m, clear_m, IN_VIEW, 10.0), ("detector_stale",), objects, kerbs
    )


def corridor_scene(basis=Basis.MASK_AND_DEPTH):
    """On flat ground no sector is measured, as with a single camera."""
    sectors = (stop_scene() if basis == Basis.FLAT_GROUND else clear_scene()).sectors
    return Scene(0, 150 * MS, sectors, corridor=Corridor(basis, 4.35, 0.7, 1.509, -0.125))


def with_noise(image, seed, deviation=2):
    noise = np.random.default_rng(seed).normal(0, deviation, image.shape)
    return np.clip(image + noise, 0, 255).astype(np.uint8)


def textured_pair(seed=0, size=(256, 96), disparity=8):
    """One still, textured plane, with new sensor noise for each seed."""
    width, height = size
    texture = cv2.blur(np.random.default_rng(99).uniform(0, 255, (height, width + disparity)), (2, 2))
    return with_noise(texture[:, :width], 2 * seed), with_noise(texture[:, disparity:], 2 * seed + 1)


def write_sequence(folder, count=4):
    for name in ("image_0", "image_1"):
        (folder / name).mkdir(parents=True)
    for index in range(count):
        for name, image in zip(("image_0", "image_1"), textured_pair(index), strict=True):
            cv2.imwrite(str(folder / name / f"{index:06}.png"), image)
    (folder / "calib.txt").write_text(
        "P0: 200 0 128 0 0 200 48 0 0 0 1 0\nP1: 200 0 128 -20 0 200 48 0 0 0 1 0\n"
    )
    return folder


class Collector:
    """An output that keeps what it gets. It blocks while `gate` is clear, and raises while `broken`."""

    def __init__(self, name="collector", controller=True, local=True):
        self.name, self.controller, self.local = name, controller, local
        self.scenes, self.closed, self.broken = [], False, False
        self.gate, self.entered = threading.Event(), threading.Event()
        self.gate.set()

    def open(self, clock):
        pass

    def send(self, scene):
        self.entered.set()
        self.gate.wait()
        if self.broken:
            raise OSError("unplugged")
        self.scenes.append(scene)

    def close(self):
        self.closed = True

    @property
    def faults(self):
        return [scene.faults for scene in self.scenes]


class Listener:
    """pymavlink's parser on a loopback port of its own."""

    def __init__(self):
        self._socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self._socket.bind(("127.0.0.1", 0))
        self._socket.settimeout(0.05)
        self._thread = threading.Thread(target=self._listen)
        self._ending = False
        self.port, self.messages = self._socket.getsockname()[1], []

    def address(self, autopilot):
        return f"mavlink+udp://127.0.0.1:{self.port}?autopilot={autopilot}"

    def of(self, kind="OBSTACLE_DISTANCE"):
        return [message for message in self.messages if message.get_type() == kind]

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *error):
        self._ending = True
        self._thread.join()
        self._socket.close()

    def _listen(self):
        parser = mavlink.MAVLink(None)
        while True:
            ending = self._ending
            try:
                self.messages += parser.parse_buffer(self._socket.recv(4096))
            except TimeoutError:
                if ending:
                    return
