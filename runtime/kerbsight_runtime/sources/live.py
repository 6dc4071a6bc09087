"""What every live source shares: the newest frame only, pairing, and reopening for ever."""

from __future__ import annotations

import logging
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import closing
from typing import Protocol

from kerbsight_runtime.base.clock import NS_PER_S, Clock, MonotonicClock
from kerbsight_runtime.base.errors import InputError, KerbsightError
from kerbsight_runtime.base.images import image_size
from kerbsight_runtime.base.passwords import without_passwords
from kerbsight_runtime.calibration.file import UnknownSize
from kerbsight_runtime.sources.options import LiveOptions
from kerbsight_runtime.sources.pairing import Capture, Pairer
from kerbsight_runtime.sources.pixels import DamagedImage
from kerbsight_runtime.sources.request import SourceRequest
from kerbsight_runtime.sources.views import to_views, view_size
from kerbsight_runtime.types import faults
from kerbsight_runtime.types.faults import Fault
from kerbsight_runtime.types.frame import Frame, Layout
from kerbsight_runtime.types.optics import Size
from kerbsight_runtime.types.protocols import CaptureStatus

DEFAULT_FPS = 30
POLL_S = 0.1
START_TIMEOUT_S = 10.0  # for a device's first image; a network stream must wait for a key frame
STALL_TIMEOUT_S = 1.0  # or five frame periods
FIRST_BACKOFF_S, MAX_BACKOFF_S = 0.1, 2.0
CLOSE_TIMEOUT_S = 2.0
FPS_TOLERANCE = 0.02  # 29.97 is 30


class Device(Protocol):
    """An open device. OSError means that it may work later, and InputError that it was asked amiss."""

    mode: dict[str, object]  # as read back, at the latest with the first image

    def read(self, timeout_s: float) -> Capture | None:
        """Its time is on the machine's monotonic clock."""

    def close(self) -> None: ...


def check_mode(name: str, wanted: LiveOptions, size: Size, fps: float | None) -> None:
    """A driver that lacks a mode gives the nearest that it has, and says nothing."""
    slower = wanted.fps and fps and abs(fps - wanted.fps) > FPS_TOLERANCE * wanted.fps
    if slower or (wanted.size or size) != size:
        asked, given = _mode_text(wanted.size or size, wanted.fps), _mode_text(size, fps)
        raise InputError(
            f"{name}: gives {given} in place of {asked}; kerbsight doctor lists a camera's modes"
        )


def _mode_text(size: Size, fps: float | None) -> str:
    return f"{size[0]}x{size[1]}" + (f" at {fps:.4g} frames/s" if fps else "")


class Mailbox:
    """Holds the newest frame. Any thread may `offer`; the reader's thread decodes."""

    live = True

    def __init__(self, name: str, layout: Layout, fps: float | None) -> None:
        self.name, self.layout, self.status = name, layout, CaptureStatus()
        self.period_ns = round(NS_PER_S / (fps or DEFAULT_FPS))
        self.view_size: Size | None = None  # that stereo frames must have
        self._changed = threading.Condition()
        self._newest: tuple[Sequence[Capture], int, int] | None = None  # with its index and arrival
        self._refusal: InputError | None = None
        self._delivered = False
        self._said: set[str] = set()  # since the last good frame
        self._start_deadline_ns = 0

    def open(self, clock: Clock) -> None:
        self._clock = clock
        self._shift_ns = 0 if isinstance(clock, MonotonicClock) else clock.now_ns() - time.monotonic_ns()

    def offer(self, captures: Sequence[Capture]) -> None:
        with self._changed:
            self._newest = (captures, self.status.frames, time.monotonic_ns())
            self.status.frames += 1
            self.status.fault = None
            self._changed.notify_all()

    def read(self, deadline_ns: int) -> Frame | None:
        while newest := self._take(deadline_ns - self._shift_ns):
            captures, index = newest
            try:
                views = to_views([each.decode() for each in captures], self.layout, self.name, self.view_size)
            except DamagedImage:
                self.status.damaged_frames += 1
                continue
            except InputError as error:
                self.fail(error)
                continue
            self._delivered = True
            self._said.clear()
            captured_ns = min(each.captured_ns for each in captures) + self._shift_ns
            jpegs = tuple(each.jpeg for each in captures if each.jpeg)
            return Frame(
                *views, captured_ns, index, jpegs if len(jpegs) == len(captures) else (), self.layout
            )
        return None

    def fail(self, error: Exception, fault: Fault = faults.DISCONNECTED) -> None:
        """A wrong request ends a run that has not yet begun. Nothing ends one that has."""
        cause = without_passwords(getattr(error, "strerror", None) or str(error) or type(error).__name__)
        refused = isinstance(error, InputError)
        with self._changed:
            self.status.fault = faults.WRONG_MODE if refused else fault
            self.status.last_error = cause
            matter = fault if fault == faults.SKEW else cause  # a skew's size changes all the time
            news = matter not in self._said
            self._said.add(matter)
            if refused and not self._delivered:
                self._refusal, news = InputError(cause), False
            self._changed.notify_all()
        if news:
            logging.getLogger("kerbsight").warning("%s", cause if refused else f"{self.name}: {cause}")

    def _take(self, deadline_ns: int) -> tuple[Sequence[Capture], int] | None:
        with self._changed:
            while True:
                if self._refusal:
                    raise self._refusal
                newest, self._newest, now_ns = self._newest, None, time.monotonic_ns()
                if newest and now_ns - newest[2] <= 2 * self.period_ns:
                    return newest[:2]
                starting = not self._delivered and self.status.fault is None
                patience_ns = max(deadline_ns, self._start_deadline_ns if starting else 0) - now_ns
                if patience_ns <= 0:
                    return None
                self._changed.wait(patience_ns / NS_PER_S)


class LiveSource(Mailbox, ABC):
    """One or two devices, each read by a thread of its own."""

    def __init__(self, request: SourceRequest, devices: Sequence[str], options: LiveOptions) -> None:
        super().__init__(request.name, request.layout(options.layout, len(devices)), options.fps)
        self.mount, self.devices = request.mount, devices
        self._pairer = Pairer(options.max_skew_ms, self.period_ns)
        self._closing = threading.Event()
        self._threads: list[threading.Thread] = []
        stereo = len(devices) == 2 or self.layout != "mono"
        size = view_size(options.size, self.layout) if options.size else None
        if stereo and size is None and request.hints.resized_from:
            size = self._probe_size()
        try:
            self.rig = request.rig(size, stereo)
        except UnknownSize:
            self.rig = request.rig(self._probe_size(), stereo)
        self.view_size = self.rig.raw.size if stereo and not request.calibrating else None

    @abstractmethod
    def connect(self, device: str) -> Device: ...

    def open(self, clock: Clock) -> None:
        super().open(clock)
        self._start_deadline_ns = time.monotonic_ns() + round(START_TIMEOUT_S * NS_PER_S)
        for side in range(len(self.devices)):
            self._threads.append(
                threading.Thread(target=self._work, args=(side,), name="capture", daemon=True)
            )
            self._threads[-1].start()

    def close(self) -> None:
        self._closing.set()
        for thread in self._threads:
            thread.join(CLOSE_TIMEOUT_S)

    def _probe_size(self) -> Size:
        try:
            with closing(self.connect(self.devices[0])) as device:
                return view_size(image_size(self._next(device, START_TIMEOUT_S).decode()), self.layout)
        except OSError as error:
            raise KerbsightError(
                f"{self.name}: {without_passwords(error.strerror or str(error))}; its calibration needs the "
                "image size, so add size=WxH to the address to start without the camera"
            ) from None

    def _next(self, device: Device, timeout_s: float) -> Capture:
        deadline = time.monotonic() + timeout_s
        while not self._closing.is_set() and time.monotonic() < deadline:
            if capture := device.read(POLL_S):
                return capture
        raise TimeoutError(f"no frame for {timeout_s:.3g} s")

    def _work(self, side: int) -> None:
        backoff_s = FIRST_BACKOFF_S
        while not self._closing.is_set():
            opened = time.monotonic()
            try:
                with closing(self.connect(self.devices[side])) as device:
                    self._stream(side, device)
            except Exception as error:
                if not self._closing.is_set():
                    self.fail(error)
            worked = time.monotonic() - opened > MAX_BACKOFF_S
            backoff_s = FIRST_BACKOFF_S if worked else min(2 * backoff_s, MAX_BACKOFF_S)
            self.status.reopened += not self._closing.wait(backoff_s)

    def _stream(self, side: int, device: Device) -> None:
        capture = self._next(device, START_TIMEOUT_S)
        self.status.modes[("left", "right")[side] if len(self.devices) == 2 else "camera"] = device.mode
        if isinstance(fps := device.mode.get("fps"), float) and fps > 0:
            self.period_ns = self._pairer.period_ns = round(NS_PER_S / fps)
        while True:
            self._accept(side, capture)
            capture = self._next(device, max(STALL_TIMEOUT_S, 5 * self.period_ns / NS_PER_S))

    def _accept(self, side: int, capture: Capture) -> None:
        with self._changed:
            captures = self._pairer.add(side, capture) if len(self.devices) == 2 else (capture,)
            newly_skewed, self.status.skewed_pairs = (
                self._pairer.skewed > self.status.skewed_pairs,
                self._pairer.skewed,
            )
            complaint = self._pairer.complaint if newly_skewed else None
        if captures:
            self.offer(captures)
        elif complaint:
            self.fail(KerbsightError(complaint), faults.SKEW)
