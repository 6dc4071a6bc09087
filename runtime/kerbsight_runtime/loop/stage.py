"""The contract of every stage, and the state of one cycle that the stages fill in."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Generic, TypeVar

from kerbsight_runtime.base.clock import NS_PER_S
from kerbsight_runtime.loop.camera import CameraResult
from kerbsight_runtime.loop.cycle import CycleInput, InferenceRecord
from kerbsight_runtime.mapping.local_map import MapReading
from kerbsight_runtime.mapping.overlay import GroundMask
from kerbsight_runtime.motion.ego_motion import EgoMotion
from kerbsight_runtime.types.faults import Fault
from kerbsight_runtime.types.frame import Frame
from kerbsight_runtime.types.reasons import Reason
from kerbsight_runtime.types.scene import Corridor, Grid, Objects, Scene, View

ValueT = TypeVar("ValueT", covariant=True)
OtherT = TypeVar("OtherT")


@dataclass(frozen=True, eq=False)
class Stamped(Generic[ValueT]):
    """A value, with the frame that it is about. A model's result may be several cycles old."""

    value: ValueT
    frame: Frame  # rectified
    origin: CameraResult  # what was measured in that frame

    @property
    def camera(self) -> int:
        return self.origin.camera.index

    @property
    def captured_ns(self) -> int:
        return self.frame.captured_ns

    def with_value(self, value: OtherT) -> Stamped[OtherT]:
        return Stamped(value, self.frame, self.origin)


@dataclass(eq=False)
class Cycle:
    """One pass of the loop: its input, what the cameras measured, and what the stages have added so far."""

    input: CycleInput
    cameras: Sequence[CameraResult]
    motion: EgoMotion
    map: MapReading = field(init=False)  # set by the first stage
    objects: list[Stamped[Objects]] = field(default_factory=list)  # at most one entry for each camera
    masks: list[Stamped[GroundMask]] = field(default_factory=list)  # likewise
    masks_decide: bool = False  # only ground that a mask calls walkable may be driven on
    grid: Grid | None = None
    corridor: Corridor | None = None
    speed_limit_mps: float = 0.0
    limit_reason: Fault | Reason | None = None
    faults: list[Fault] = field(default_factory=list)  # the stages' own
    inferences: dict[str, InferenceRecord] = field(default_factory=dict)

    @property
    def lifetime_s(self) -> float:
        """How long from its capture the scene counts, and so how long a vehicle may act on it."""
        return (self.input.expires_ns - self.input.captured_ns) / NS_PER_S

    def scene(self) -> Scene:
        return Scene(
            self.input.captured_ns,
            self.input.expires_ns,
            self.map.sectors,
            faults=(*self._camera_faults(), *self.faults),
            objects=Objects.concatenate([each.value for each in self.objects]),
            kerbs=self.map.kerbs,
            grid=self.grid,
            corridor=self.corridor,
            views=tuple(self._views()),
            free_m=self.map.way.free_m,
            speed_limit_mps=self.speed_limit_mps,
            limit_reason=self.limit_reason,
            free_behind_m=self.map.way.behind_m,
        )

    def as_played(self) -> CycleInput:
        """The input, with the alignments and the models' timing that a replay needs to repeat this scene."""
        cameras = tuple(
            replace(given, alignment=result.camera.front_end.alignment)
            for given, result in zip(self.input.cameras, self.cameras, strict=True)
        )
        return replace(self.input, cameras=cameras, inferences=self.inferences)

    def _camera_faults(self) -> list[Fault]:
        """Each fault once and, where there are several cameras, again with the camera that has it."""
        faults = [fault for own in self.map.faults for fault in own]
        if len(self.cameras) > 1:
            faults += [fault.on_camera(camera) for camera, own in enumerate(self.map.faults) for fault in own]
        return list(dict.fromkeys(faults))

    def _views(self) -> Iterator[View]:
        masks = {each.camera: each for each in self.masks}
        for result in self.cameras:
            if result.frame:
                mask = masks.get(result.camera.index)
                yield View(
                    result.camera.index,
                    result.frame,
                    result.disparity,
                    mask=mask.value.mask if mask else None,
                    mask_captured_ns=mask.captured_ns if mask else None,
                    rig=result.camera.rig,
                    pose=result.scan.pose,
                )


class Stage(ABC):
    """One step of a cycle. All its methods are called in the loop's thread."""

    urgent = True  # distances and the speed limit depend on it. The others run once those are sent

    def open(self) -> None:  # noqa: B027
        """Acquire threads and files. Every model has loaded and every source is open by now."""

    @abstractmethod
    def process(self, cycle: Cycle) -> None:
        """Read what the earlier stages left in the cycle, and add to it. The scene waits for this."""

    def after_send(self) -> None:  # noqa: B027
        """Start any background work, which then no longer competes with the outputs."""

    def close(self) -> None:  # noqa: B027
        """Release what `open` acquired."""
