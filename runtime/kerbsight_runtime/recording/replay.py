"""Plays a recording's cycles back into the loop."""

from __future__ import annotations

import json
from collections.abc import Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from kerbsight_runtime.base.clock import NS_PER_S, Clock, SimulatedClock
from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.base.yaml_file import ModelT, validate
from kerbsight_runtime.loop.cycle import CameraInput, CycleInput
from kerbsight_runtime.recording.format import CYCLE, SCENE, SETUP, CameraRecord, CycleRecord, Setup
from kerbsight_runtime.rig import StereoRig
from kerbsight_runtime.sources.mcap_reader import Entry, read_entries, warn
from kerbsight_runtime.sources.pairing import Capture
from kerbsight_runtime.sources.pixels import decode_depth_message, decode_message
from kerbsight_runtime.sources.playback import Pacer
from kerbsight_runtime.sources.views import to_frame
from kerbsight_runtime.types.faults import Fault
from kerbsight_runtime.types.frame import Frame
from kerbsight_runtime.types.protocols import EndOfSource, Source
from kerbsight_runtime.types.scene import Scene
from kerbsight_runtime.types.scene_json import scene_to_json
from kerbsight_runtime.vehicle import Mount, VehicleState

StoredCycle = tuple[CycleRecord, Mapping[str, Entry]]  # with the cycle's other messages, by topic


@dataclass
class RecordedCamera:
    """A recorded camera's rig and mount, in a source's place. The frames themselves come with the cycles."""

    name: str
    period_ns: int
    rig: StereoRig
    mount: Mount | None
    as_recorded: bool  # so the recorded drift correction applies
    live: bool = False

    def open(self, clock: Clock) -> None:
        pass

    def read(self, deadline_ns: int) -> Frame:
        raise EndOfSource

    def close(self) -> None:
        pass


@dataclass
class Outcome:
    """How a replay went."""

    gaps: int = 0
    missing: int = 0  # scenes in those gaps
    whole: bool = True  # False if the file is cut short or damaged
    differing: int = 0  # scenes unlike the recorded ones; counted only where the replay is not paced


def read_setup(path: Path) -> Setup | None:
    """None for an MCAP file that Kerbsight did not write."""
    with closing(read_entries(path, complain=lambda cause: None)) as entries:
        first = next(entries, None)
    return _parse(first, Setup) if first and first.topic == SETUP else None


def _parse(entry: Entry, model: type[ModelT]) -> ModelT:
    try:
        values = json.loads(entry.message.data)
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f"{entry.path}: {entry.topic} holds no valid JSON") from error
    return validate(values, model, f"{entry.path}: {entry.topic}")


class Replay:
    """A recording as the loop's input, and the count of what differs from the recorded run."""

    def __init__(self, path: Path, setup: Setup, cameras: Sequence[RecordedCamera]) -> None:
        self.setup, self.outcome = setup, Outcome()
        self.sources: list[Source] = list(cameras)
        self._path, self._cameras = path, cameras
        self._recorded_scene: Entry | None = None

    def cycles(self, clock: Clock) -> Generator[CycleInput, None, None]:
        """On a simulated clock, every cycle at its recorded time. On a real one, the newest that is due."""
        if isinstance(clock, SimulatedClock):
            for captured_ns, stored in self._stored_cycles():
                clock.sleep_until(captured_ns)
                self._recorded_scene = stored[1].get(SCENE)
                yield self._cycle(stored, 0)
            return
        with closing(Pacer(self._stored_cycles(), clock)) as pacer:
            while True:
                try:
                    captured_ns, stored = pacer.next()
                except EndOfSource:
                    return
                yield self._cycle(stored, captured_ns - stored[0].captured_ns)

    def compare(self, cycle: CycleInput, scene: Scene) -> None:
        if self._recorded_scene:
            text = json.dumps(scene_to_json(scene), separators=(",", ":"))
            self.outcome.differing += text != self._recorded_scene.message.data

    def _stored_cycles(self) -> Generator[tuple[int, StoredCycle], None, None]:
        entries: dict[str, Entry] = {}

        def complain(cause: str) -> None:
            self.outcome.whole = False
            entries.clear()  # or a cycle could get an earlier cycle's image
            warn(self._path, cause)

        expected, start_ns = 0, None
        for entry in read_entries(self._path, complain):
            entries[entry.topic] = entry
            if entry.topic != CYCLE:
                continue
            record, messages = _parse(entry, CycleRecord), entries.copy()
            entries.clear()
            if len(record.cameras) != len(self._cameras):
                raise InputError(f"{self._path}: scene {record.number} does not have every camera")
            if any(
                topic not in messages
                for given in record.cameras
                if given.frame
                for topic in given.frame.topics
            ):
                continue
            start_ns = record.captured_ns if start_ns is None else start_ns
            if record.number > expected:
                self.outcome.gaps += 1
                self.outcome.missing += record.number - expected
                seconds = (record.captured_ns - start_ns) / NS_PER_S
                warn(self._path, f"a gap of {record.number - expected} scenes ends at {seconds:.2f} s")
            expected = record.number + 1
            yield record.captured_ns, (record, messages)

    def _cycle(self, stored: StoredCycle, shift_ns: int) -> CycleInput:
        record, messages = stored
        pairs = zip(self._cameras, record.cameras, strict=True)
        cameras = tuple(_camera_input(camera, given, messages, shift_ns) for camera, given in pairs)
        times = record.captured_ns + shift_ns, record.expires_ns + shift_ns
        state = _shifted(record.state, shift_ns)
        return CycleInput(
            record.number, *times, cameras, state, record.inferences, record.release, record.restored
        )


def _camera_input(
    camera: RecordedCamera, given: CameraRecord, messages: Mapping[str, Entry], shift_ns: int
) -> CameraInput:
    faults = tuple(map(Fault.of, given.faults))
    if (record := given.frame) is None:
        return CameraInput(None, faults)
    captures: list[Capture] = []
    for message in (messages[topic].message for topic in record.topics):
        depth = record.depth and not captures
        decode = partial(decode_depth_message if depth else decode_message, message)
        jpeg = bytes(message.data) if hasattr(message, "format") else None
        captures.append(Capture(record.captured_ns + shift_ns, decode, jpeg, depth, record.reduction))
    reduction = record.reduction if camera.as_recorded else 1  # another scale may want all of a JPEG's detail
    frame = to_frame(
        captures, record.index, record.layout, camera.name, camera.rig.raw.size, reduction=reduction
    )
    alignment = given.alignment if camera.as_recorded else None
    return CameraInput(replace(frame, skew=record.skew), faults, _shifted(given.state, shift_ns), alignment)


def _shifted(state: VehicleState | None, shift_ns: int) -> VehicleState | None:
    return state and replace(state, measured_ns=state.measured_ns + shift_ns)
