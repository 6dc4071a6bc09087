"""What every live source shares: the newest frame only, pairing, and reopening for ever."""

from __future__ import annotations

import logging
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from typing import Protocol

from kerbsight_runtime.base.clock import NS_PER_S, Clock, MonotonicClock
from kerbsight_runtime.base.errors import InputError, KerbsightError
from kerbsight_runtime.base.images import image_size
from kerbsight_runtime.base.passwords import without_passwords
from kerbsight_runtime.calibration.file import UnknownSize
from kerbsight_runtime.rig import StereoRig
from kerbsight_runtime.sources.options import LiveOptions
from kerbsight_runtime.sources.pairing import Capture, Pairer
from kerbsight_runtime.sources.pixels import DamagedImage
from kerbsight_runtime.sources.request import SourceRequest
from kerbsight_runtime.sources.views import reduction_for, to_frame, view_size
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

    def read(self, timeout_s: float) -> Capture | Sequence[Capture] | None:
        """One image, or those that belong together. Times are on the machine's monotonic clock."""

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
    """Holds the newest frame. Any thread may `offer` one."""

    live = True

    def __init__(self, name: str, layout: Layout, fps: float | None) -> None:
        self.name, self.layout, self.status = name, layout, CaptureStatus()
        self.period_ns = round(NS_PER_S / (fps or DEFAULT_FPS))
        self.view_size: Size | None = None  # that stereo frames must have
        self._changed = threading.Condition()
        self._newest: Frame | None = None
        self._refusal: InputError | None = None
        self.offered_ns = 0  # when the last frame came, if any has
        self._said: set[str] = set()  # since the last good frame
        self._start_deadline_ns = 0

    def open(self, clock: Clock) -> None:
        self._clock = clock
        self._shift_ns = 0 if isinstance(clock, MonotonicClock) else clock.now_ns() - time.monotonic_ns()

    def offer(self, frame: Frame) -> None:
        with self._changed:
            self.offered_ns = time.monotonic_ns()
            self._newest = frame
            self.status.fault = None
            self._said.clear()
            self._changed.notify_all()

    def read(self, deadline_ns: int) -> Frame | None:
        frame = self._take(deadline_ns - self._shift_ns)
        return frame and replace(frame, captured_ns=frame.captured_ns + self._shift_ns)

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
            if refused and not self.offered_ns:
                self._refusal, news = InputError(cause), False
            self._changed.notify_all()
        if news:
            logging.getLogger("kerbsight").warning("%s", cause if refused else f"{self.name}: {cause}")

    def _take(self, deadline_ns: int) -> Frame | None:
        with self._changed:
            while True:
                if self._refusal:
                    raise self._refusal
                newest, self._newest, now_ns = self._newest, None, time.monotonic_ns()
                if newest and now_ns - self.offered_ns <= 2 * self.period_ns:
                    return newest
                starting = not self.offered_ns and self.status.fault is None
                patience_ns = max(deadline_ns, self._start_deadline_ns if starting else 0) - now_ns
                if patience_ns <= 0:
                    return None
                self._changed.wait(patience_ns / NS_PER_S)


class LiveSource(Mailbox, ABC):
    """One or two devices, each read by a thread of its own. One more thread decodes the newest frame."""

    def __init__(self, request: SourceRequest, devices: Sequence[str], options: LiveOptions) -> None:
        super().__init__(request.name, self.find_layout(request, options, len(devices)), options.fps)
        self.mount = request.mount
        self.devices = devices
        self._triggered = options.triggered
        self._pairer = Pairer(options.max_skew_ms, self.period_ns)
        self._undecoded: tuple[Sequence[Capture], int] | None = None  # with its index
        self._captured = threading.Condition()
        self._closing = threading.Event()
        self._threads: list[threading.Thread] = []
        self.reduction = 1  # how many times smaller the views may be decoded
        self.rig = self.find_rig(request, options)
        if not self.rig.single:
            self.view_size = self.rig.raw.size
            self.reduction = reduction_for(
                request.scale * self.rig.size[0] / self.view_size[0], self.view_size
            )

    def find_layout(self, request: SourceRequest, options: LiveOptions, devices: int) -> Layout:
        return request.layout(options.layout, devices)

    def find_rig(self, request: SourceRequest, options: LiveOptions) -> StereoRig:
        """From the request's calibration. A camera that brings its own overrides this."""
        stereo = len(self.devices) == 2 or self.layout != "mono"
        size = view_size(options.size, self.layout) if options.size else None
        if stereo and size is None and request.hints.resized_from:
            size = self._probe_size()
        try:
            return request.rig(size, stereo)
        except UnknownSize:
            return request.rig(self._probe_size(), stereo)

    def decode(self, captures: Sequence[Capture], index: int) -> Frame:
        return to_frame(
            captures,
            index,
            self.layout,
            self.name,
            self.view_size,
            reduction=self.reduction,
            triggered=self._triggered,
        )

    @abstractmethod
    def connect(self, device: str) -> Device: ...

    def open(self, clock: Clock) -> None:
        super().open(clock)
        self._start_deadline_ns = time.monotonic_ns() + round(START_TIMEOUT_S * NS_PER_S)
        self._threads = [
            threading.Thread(target=self._work, args=(side,), name="capture", daemon=True)
            for side in range(len(self.devices))
        ]
        self._threads.append(threading.Thread(target=self._decode_newest, name="decode", daemon=True))
        for thread in self._threads:
            thread.start()

    def close(self) -> None:
        self._closing.set()
        with self._captured:
            self._captured.notify()
        for thread in self._threads:
            thread.join(CLOSE_TIMEOUT_S)

    def _probe_size(self) -> Size:
        try:
            with closing(self.connect(self.devices[0])) as device:
                return view_size(image_size(self._next(device, START_TIMEOUT_S)[0].decode()), self.layout)
        except OSError as error:
            raise KerbsightError(
                f"{self.name}: {without_passwords(error.strerror or str(error))}; its calibration needs the "
                "image size, so add size=WxH to the address to start without the camera"
            ) from None

    def _next(self, device: Device, timeout_s: float) -> Sequence[Capture]:
        deadline = time.monotonic() + timeout_s
        while not self._closing.is_set() and time.monotonic() < deadline:
            if given := device.read(POLL_S):
                return [given] if isinstance(given, Capture) else given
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
        captures = self._next(device, START_TIMEOUT_S)
        self.status.modes[("left", "right")[side] if len(self.devices) == 2 else "camera"] = device.mode
        if isinstance(fps := device.mode.get("fps"), float) and fps > 0:
            self.period_ns = self._pairer.period_ns = round(NS_PER_S / fps)
        while True:
            self._accept(side, captures)
            captures = self._next(device, max(STALL_TIMEOUT_S, 5 * self.period_ns / NS_PER_S))

    def _accept(self, side: int, given: Sequence[Capture]) -> None:
        with self._captured:
            captures = self._pairer.add(side, given[0]) if len(self.devices) == 2 else given
            complaint = self._pairer.complaint if self._pairer.skewed > self.status.skewed_pairs else None
            self.status.skewed_pairs = self._pairer.skewed
            if captures:
                self._undecoded = (captures, self.status.frames)
                self.status.frames += 1
                self._captured.notify()
        if complaint and not captures:
            self.fail(KerbsightError(complaint), faults.SKEW)

    def _decode_newest(self) -> None:
        while True:
            with self._captured:
                self._captured.wait_for(lambda: self._undecoded or self._closing.is_set())
                newest = self._undecoded
                self._undecoded = None
            if newest is None or self._closing.is_set():
                return
            try:
                self.offer(self.decode(*newest))
            except DamagedImage:
                self.status.damaged_frames += 1
            except Exception as error:
                self.fail(error)
