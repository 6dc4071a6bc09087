"""The three ways into and out of the loop. One object may be several of them, as an autopilot's link is."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Protocol, runtime_checkable

from kerbsight_runtime.base.clock import Clock
from kerbsight_runtime.rig import StereoRig
from kerbsight_runtime.types.faults import Fault
from kerbsight_runtime.types.frame import Frame
from kerbsight_runtime.types.scene import Scene
from kerbsight_runtime.types.verdict import Verdict
from kerbsight_runtime.vehicle import Mount, Vehicle, VehicleState


class EndOfSource(Exception):
    """Raised by `read` when a file has no more frames. A live source never ends: it stalls."""


class Source(Protocol):
    """Where one camera's frames come from."""

    name: str
    live: bool  # False for a file or a simulation, which shows what is not in front of the vehicle
    period_ns: int
    rig: StereoRig  # the loop rectifies the frames with it; `StereoRig.single_camera` where there is one view
    mount: Mount | None

    def open(self, clock: Clock) -> None:
        """Start. Capture times are on this clock."""

    def read(self, deadline_ns: int) -> Frame | None:
        """The newest unread frame. If there is none, wait for one until the deadline, then give None."""

    def close(self) -> None: ...


@dataclass
class CaptureStatus:
    """How a live source is doing."""

    fault: Fault | None = None  # why no frames come, if it is known
    last_error: str | None = None
    frames: int = 0
    reopened: int = 0
    skewed_pairs: int = 0
    damaged_frames: int = 0
    modes: dict[str, dict[str, object]] = field(default_factory=dict)  # of each device, as read back


@runtime_checkable
class Capturing(Protocol):
    """A source whose frames come in real time, whether or not anyone reads them."""

    status: CaptureStatus


class Output(Protocol):
    """Where scenes go. `send` runs on the output's own thread, so it may block or raise."""

    name: str
    # A controller gets only fresh scenes, and scenes with every sector unknown whenever there is none,
    # which it must put as its receiver's stop. Any other output is a log, and gets each scene once.
    controller: bool
    local: bool  # what it sends stays on this machine

    def open(self, clock: Clock) -> None:
        """Acquire what `send` needs, without blocking."""

    def send(self, scene: Scene) -> None: ...

    def close(self) -> None: ...


@runtime_checkable
class Fitted(Protocol):
    """An output whose messages depend on the vehicle's size, speed and brakes."""

    def fit(self, vehicle: Vehicle) -> None:
        """Called once, before `open`."""


@runtime_checkable
class Reporting(Protocol):
    """A controller's output whose wire may say something else than the scene's own speed limit."""

    def verdict(self, scene: Scene) -> Verdict:
        """What it told its controller with this scene, the last that it sent. Any thread may ask."""


@runtime_checkable
class Ranging(Protocol):
    """An output that carries no grid or corridor, and so gets each scene before those are built."""

    ranges_only: bool


@runtime_checkable
class Paced(Protocol):
    """An output on a slow wire. It gets the newest scene once that is due, and none before."""

    @property
    def due_ns(self) -> int: ...


@runtime_checkable
class Buffered(Protocol):
    """An output whose bytes are still on their way when `send` returns."""

    @property
    def drained_ns(self) -> int:
        """When the last byte that it has written leaves, by the wire's bit rate."""


@runtime_checkable
class Viewer(Protocol):
    """An output that also passes pictures on."""

    def show(self, scene: Scene) -> None:
        """The scene with its views, on the loop's own thread: keep it and return."""


@runtime_checkable
class StateProvider(Protocol):
    """Whatever knows the vehicle's attitude and speed, as a rule its controller."""

    def state_at(self, time_ns: int) -> VehicleState | None:
        """The measurement nearest to that time, without blocking."""


@runtime_checkable
class Releasing(Protocol):
    """An output whose controller can ask to release the hazards that are held out of view."""

    def take_release(self) -> bool:
        """Whether the operator has asked since the last call. The loop calls it, so it must not block."""
