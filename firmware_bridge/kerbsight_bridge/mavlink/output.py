"""Distances for each scene in the autopilot's own terms, limits for its script, and texts for the pilot."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from kerbsight_bridge.links.output import LinkOutput
from kerbsight_bridge.mavlink import messages, problems, script
from kerbsight_bridge.mavlink.address import parse
from kerbsight_bridge.mavlink.autopilot import LOST_NS, Autopilot
from kerbsight_bridge.mavlink.parameters import Setup
from kerbsight_bridge.mavlink.pilot_texts import PilotTexts
from kerbsight_bridge.mavlink.shaping import Shaped, Shaper
from kerbsight_runtime.base.clock import NS_PER_S, Clock
from kerbsight_runtime.mapping.ranges import means_stop, verdict_within
from kerbsight_runtime.types.scene import Scene, Sectors
from kerbsight_runtime.types.verdict import Problem, Verdict
from kerbsight_runtime.vehicle import Vehicle, VehicleState

REVIEW_PERIOD_NS = NS_PER_S // 2
MAX_VALID_MS = 400  # the sender is never silent for longer


class MavlinkOutput(LinkOutput[bytes]):
    ranges_only = True

    def __init__(self, address: str) -> None:
        link, self._options = parse(address)
        super().__init__(address, link)
        self._autopilot = Autopilot(self.link, self._options)
        self._shaper = Shaper(self._autopilot, self._options)
        self._texts = PilotTexts()
        self._verdict = Verdict(0.0)
        self._problems: list[Problem] = []  # of the set-up
        self._said: set[str] = set()
        self._mode_said: tuple[list[Problem], bool] = [], False

    def fit(self, vehicle: Vehicle) -> None:
        self._shaper.vehicle = vehicle

    def open(self, clock: Clock) -> None:
        self._clock = clock
        self._opened_ns = self._review_due_ns = clock.now_ns()
        self._autopilot.open(clock)

    def send(self, scene: Scene) -> None:
        self._autopilot.send(self._messages(scene))

    def state_at(self, time_ns: int) -> VehicleState | None:
        return self._autopilot.motion.history.nearest(time_ns)

    def take_release(self) -> bool:
        return self._autopilot.release.take()

    def verdict(self, scene: Scene) -> Verdict:
        return self._verdict

    def _messages(self, scene: Scene) -> Iterator[Any]:
        autopilot, now_ns = self._autopilot, self._clock.now_ns()
        refusal = problems.refusal(autopilot)
        told = _as_stop(scene) if refusal else scene
        shaped = self._shaper(told, now_ns)
        yield messages.ring(shaped.distances, scene.captured_ns, shaped.hidden_from_px4)
        if (autopilot.heard or autopilot.kind) != "px4":
            flags = script.BLIND * means_stop(told) | script.FENCED * shaped.fenced
            valid_ms = min(max((scene.expires_ns - now_ns) // 1_000_000, 0), MAX_VALID_MS)
            yield script.limits(autopilot.target, shaped.speeds, flags, valid_ms)
        if not (shaped.hidden_from_px4 or shaped.fenced):
            yield from self._optional(shaped, scene.captured_ns)
        yield from autopilot.chores()

        if now_ns >= self._review_due_ns:
            self._review_due_ns = now_ns + REVIEW_PERIOD_NS
            self._review(scene, now_ns)
        self._verdict = self._judged(scene, shaped, refusal)
        yield from self._texts.due(scene, self._verdict, now_ns)

    def _optional(self, shaped: Shaped, captured_ns: int) -> Iterator[Any]:
        ardupilot = self._autopilot.kind == "ardupilot"
        if self._options.distance_sensor:
            yield from messages.beams(shaped.distances, captured_ns, whole_face=ardupilot)
        if self._options.obstacle_3d and ardupilot:
            yield from messages.points(shaped.distances, captured_ns)

    def _judged(self, scene: Scene, shaped: Shaped, refusal: Problem | None) -> Verdict:
        autopilot = self._autopilot
        verdict = verdict_within(scene, shaped.limit_mps, self._shaper.vehicle or Vehicle())
        if refusal:
            verdict = Verdict(0.0, refusal)
        elif verdict.word != "STOP" and (report := autopilot.script) and report.holding:
            verdict = Verdict(0.0, problems.HELD)
        of_mode = problems.of_mode(autopilot)
        if (of_mode, autopilot.armed) != self._mode_said:  # on entering the mode, and again on arming
            self._mode_said = of_mode, autopilot.armed
            for problem in of_mode:
                self._texts.add(problem.word, urgent=True)
        return replace(verdict, problems=(*problems.of_link(autopilot), *of_mode, *self._problems))

    def _review(self, scene: Scene, now_ns: int) -> None:
        """Say once, here and to the pilot, each thing that is wrong with the link or the set-up."""
        autopilot, vehicle = self._autopilot, self._shaper.vehicle or Vehicle()
        setup = Setup(autopilot.values, vehicle, scene.sectors.max_range_m, self._options.go_unseen)
        self._problems = problems.of_setup(autopilot, setup)
        # An address that names its autopilot may be a one-way link on purpose.
        patient = autopilot.heard is None and (autopilot.kind or now_ns - self._opened_ns < LOST_NS)
        found = self._problems + ([] if patient else problems.of_link(autopilot))
        for problem in found:
            if problem.word not in self._said:
                logging.getLogger("kerbsight").warning("%s: %s; %s", self.name, problem.cause, problem.remedy)
                self._texts.add(problem.word)
        self._said = {problem.word for problem in found}


def _as_stop(scene: Scene) -> Scene:
    blind = Sectors.unknown(scene.sectors.in_view, scene.sectors.max_range_m)
    return Scene(scene.captured_ns, scene.expires_ns, blind)
