"""Plays a recording's turns back into the loop."""

from __future__ import annotations

import json
from collections.abc import Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

from kerbsight_runtime.clock import NS_PER_S, Clock, SimulatedClock
from kerbsight_runtime.errors import InputError
from kerbsight_runtime.frame import Frame
from kerbsight_runtime.loop.turn import Shot, Turn
from kerbsight_runtime.protocols import EndOfSource, Source
from kerbsight_runtime.recording.format import SCENE, SETUP, TURN, Setup, ShotNote, TurnNote
from kerbsight_runtime.recording.reader import Entry, read_entries, warn
from kerbsight_runtime.rig import StereoRig
from kerbsight_runtime.scene.json_form import scene_to_json
from kerbsight_runtime.scene.types import Scene
from kerbsight_runtime.sources.pixels import decode_message
from kerbsight_runtime.sources.playback import Pacer
from kerbsight_runtime.sources.views import to_views
from kerbsight_runtime.vehicle import Mount, VehicleState
from kerbsight_runtime.yaml_file import ModelT, validate

Noted = tuple[TurnNote, Mapping[str, Entry]]  # with the turn's other messages, by topic


@dataclass
class RecordedCamera:
    """What the loop asks of a source. The frames themselves come with the turns."""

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
    def __init__(self, path: Path, setup: Setup, cameras: Sequence[RecordedCamera]) -> None:
        self.setup, self.outcome = setup, Outcome()
        self.sources: list[Source] = list(cameras)
        self._path, self._cameras = path, cameras
        self._recorded_scene: Entry | None = None

    def turns(self, clock: Clock) -> Generator[Turn, None, None]:
        """On a simulated clock, every turn at its recorded time. On a real one, the newest that is due."""
        if isinstance(clock, SimulatedClock):
            for captured_ns, noted in self._noted():
                clock.sleep_until(captured_ns)
                self._recorded_scene = noted[1].get(SCENE)
                yield self._turn(noted, 0)
            return
        with closing(Pacer(self._noted(), clock)) as pacer:
            while True:
                try:
                    captured_ns, noted = pacer.next()
                except EndOfSource:
                    return
                yield self._turn(noted, captured_ns - noted[0].captured_ns)

    def compare(self, turn: Turn, scene: Scene) -> None:
        if self._recorded_scene:
            text = json.dumps(scene_to_json(scene), separators=(",", ":"))
            self.outcome.differing += text != self._recorded_scene.message.data

    def _noted(self) -> Generator[tuple[int, Noted], None, None]:
        entries: dict[str, Entry] = {}

        def complain(cause: str) -> None:
            self.outcome.whole = False
            entries.clear()  # or a turn could get an earlier turn's image
            warn(self._path, cause)

        expected, start_ns = 0, None
        for entry in read_entries(self._path, complain):
            entries[entry.topic] = entry
            if entry.topic != TURN:
                continue
            note, messages = _parse(entry, TurnNote), entries.copy()
            entries.clear()
            if len(note.shots) != len(self._cameras):
                raise InputError(f"{self._path}: scene {note.number} does not have every camera")
            if any(topic not in messages for shot in note.shots if shot.frame for topic in shot.frame.topics):
                continue
            start_ns = note.captured_ns if start_ns is None else start_ns
            if note.number > expected:
                self.outcome.gaps += 1
                self.outcome.missing += note.number - expected
                seconds = (note.captured_ns - start_ns) / NS_PER_S
                warn(self._path, f"a gap of {note.number - expected} scenes ends at {seconds:.2f} s")
            expected = note.number + 1
            yield note.captured_ns, (note, messages)

    def _turn(self, noted: Noted, shift_ns: int) -> Turn:
        note, messages = noted
        pairs = zip(self._cameras, note.shots, strict=True)
        shots = tuple(_shot(camera, shot, messages, shift_ns) for camera, shot in pairs)
        times = note.captured_ns + shift_ns, note.expires_ns + shift_ns
        return Turn(note.number, *times, shots, _shifted(note.state, shift_ns), note.cues)


def _shot(camera: RecordedCamera, shot: ShotNote, messages: Mapping[str, Entry], shift_ns: int) -> Shot:
    if (note := shot.frame) is None:
        return Shot(None, shot.faults)
    stored = [messages[topic].message for topic in note.topics]
    views = to_views([decode_message(each) for each in stored], note.layout, camera.name, camera.rig.raw.size)
    jpegs = tuple(bytes(each.data) for each in stored if hasattr(each, "format"))
    frame = Frame(*views, note.captured_ns + shift_ns, note.index, jpegs, note.layout)
    return Shot(frame, (), _shifted(shot.state, shift_ns), shot.alignment if camera.as_recorded else None)


def _shifted(state: VehicleState | None, shift_ns: int) -> VehicleState | None:
    return state and replace(state, measured_ns=state.measured_ns + shift_ns)
