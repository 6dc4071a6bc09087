"""The loop: frames in, one Scene out, for as long as it is iterated."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from functools import partial

from kerbsight_runtime.clock import Clock
from kerbsight_runtime.frame import Frame
from kerbsight_runtime.loop.camera import Camera, Sighting
from kerbsight_runtime.loop.counters import Counters
from kerbsight_runtime.loop.model_stage import Finding, ModelStage
from kerbsight_runtime.loop.objects import join_objects
from kerbsight_runtime.loop.outlet import Outlet, offer_to_all
from kerbsight_runtime.loop.turn import Cue, Shot, Turn
from kerbsight_runtime.loop.ways import Masked, Ways
from kerbsight_runtime.protocols import StateProvider
from kerbsight_runtime.scene.fusion import Fusion
from kerbsight_runtime.scene.types import Objects, Scene, View
from kerbsight_runtime.tracking.stage import TrackingStage
from kerbsight_runtime.vehicle import VehicleState

MAX_STATE_AGE_NS = 200_000_000
Found = list[Finding[Objects]]


@dataclass
class Loop:
    cameras: Sequence[Camera]
    fusion: Fusion
    clock: Clock
    counters: Counters
    motion: Sequence[StateProvider] = ()  # the first that has ever heard of the motion counts
    detector: ModelStage[Objects] | None = None
    segmenter: ModelStage[Masked] | None = None
    tracking: TrackingStage | None = None
    identities: Callable[[Found, Turn, dict[str, Cue]], Found] | None = None
    pool: Executor | None = None  # looks at all cameras but the first
    outlets: list[Outlet] = field(default_factory=list)
    script: Iterator[Turn] | None = None  # a recording's turns, in place of the cameras' sources
    witnesses: list[Callable[[Turn, Scene], None]] = field(default_factory=list)  # told after the outputs

    def __post_init__(self) -> None:
        self.ways = Ways(self.fusion)

    def __iter__(self) -> Iterator[Scene]:
        for turn in self.script or self._turns():
            sightings = self._look(turn.shots)
            with self.counters.timing("fusion"):
                surveys = [sighting.survey for sighting in sightings]
                sectors, kerbs = self.fusion(surveys, turn.captured_ns, turn.state)

            cues: dict[str, Cue] = {}
            found = self.detector(sightings, turn, cues) if self.detector else []
            if self.tracking:
                with self.counters.timing("tracking"):
                    found = self.tracking(found, turn)
            if self.identities:
                found = self.identities(found, turn, cues)
            masks = self.segmenter(sightings, turn, cues) if self.segmenter else []
            with self.counters.timing("corridor"):
                grid, corridor = self.ways(sightings, masks, turn.captured_ns)

            scene = Scene(
                turn.captured_ns,
                turn.expires_ns,
                sectors,
                faults=_camera_faults(sightings)
                + tuple(name for cue in cues.values() for name in cue.faults),
                objects=join_objects([finding.result for finding in found]),
                kerbs=kerbs,
                grid=grid,
                corridor=corridor,
                views=tuple(_views(sightings, masks)),
            )
            offer_to_all(self.outlets, scene)
            for stage in filter(None, [self.detector, self.segmenter]):
                stage.worker.release()  # only now, so that nothing competes with the send
            self._count(scene)
            for witness in self.witnesses:
                witness(self._as_played(turn, cues), scene)
            yield scene

    def _look(self, shots: Sequence[Shot]) -> list[Sighting]:
        """Cameras share nothing, so the order in which their threads run changes no result."""
        looks = [partial(x.look, shot, self.counters) for x, shot in zip(self.cameras, shots, strict=True)]
        if self.pool is None:
            return [look() for look in looks]
        others = [self.pool.submit(look) for look in looks[1:]]
        return [looks[0](), *(each.result() for each in others)]

    def _turns(self) -> Iterator[Turn]:
        while True:
            shots = self._read()
            if any(x.ended for x in self.cameras) and all(x.ended or x.source.live for x in self.cameras):
                return  # a file that is shorter than the others is a dead camera until then
            captured_ns, expires_ns = self._lifespan([shot.frame for shot in shots])
            shots = [
                replace(shot, state=self._state_at(shot.frame.captured_ns)) if shot.frame else shot
                for shot in shots
            ]
            yield Turn(
                self.counters.scenes, captured_ns, expires_ns, tuple(shots), self._state_at(captured_ns)
            )

    def _read(self) -> list[Shot]:
        """The slowest camera first, so that the others' frames do not age while it is awaited."""
        shots = {}
        for camera in sorted(self.cameras, key=lambda each: -each.source.period_ns):
            others_work = any(not other.stalled for other in self.cameras if other is not camera)
            shots[camera] = camera.read(self.clock, self.counters, others_work)
        return [shots[camera] for camera in self.cameras]

    def _as_played(self, turn: Turn, cues: dict[str, Cue]) -> Turn:
        pairs = zip(self.cameras, turn.shots, strict=True)
        shots = tuple(replace(shot, alignment=camera.aligner.alignment) for camera, shot in pairs)
        return replace(turn, shots=shots, cues=cues)

    def _lifespan(self, frames: Sequence[Frame | None]) -> tuple[int, int]:
        """A scene is as old as its oldest frame, and expires with the first of them."""
        spans = [
            (frame.captured_ns, frame.captured_ns + camera.lifetime_ns)
            for camera, frame in zip(self.cameras, frames, strict=True)
            if frame
        ]
        if not spans:
            now_ns = self.clock.now_ns()
            return now_ns, now_ns + self.cameras[0].lifetime_ns
        return min(start for start, _ in spans), min(end for _, end in spans)

    def _state_at(self, time_ns: int) -> VehicleState | None:
        state = next(filter(None, (each.state_at(time_ns) for each in self.motion)), None)
        return state if state and abs(state.measured_ns - time_ns) <= MAX_STATE_AGE_NS else None

    def _count(self, scene: Scene) -> None:
        now_ns = self.clock.now_ns()
        self.counters.scenes += 1
        self.counters.late_scenes += now_ns >= scene.expires_ns
        self.counters.faults.update(scene.faults)
        if now_ns > scene.captured_ns:  # a simulated clock stands still, and measures no latency
            self.counters.record("capture_to_scene", now_ns - scene.captured_ns)


def _camera_faults(sightings: Sequence[Sighting]) -> tuple[str, ...]:
    """Each name once and, where there are several cameras, again with the camera that has it."""
    names = [name for sighting in sightings for name in sighting.survey.faults]
    if len(sightings) > 1:
        names += [f"camera{each.camera.index}:{name}" for each in sightings for name in each.survey.faults]
    return tuple(dict.fromkeys(names))


def _views(sightings: Sequence[Sighting], masks: Sequence[Finding[Masked]]) -> Iterator[View]:
    by_camera = {mask.camera: (mask.result.mask, mask.captured_ns) for mask in masks}
    for sighting in sightings:
        if sighting.frame:
            mask, mask_captured_ns = by_camera.get(sighting.camera.index, (None, None))
            camera, seen = sighting.camera, (sighting.frame, sighting.disparity, mask, mask_captured_ns)
            yield View(camera.index, *seen, camera.surveyor.rig, sighting.survey.pose)
