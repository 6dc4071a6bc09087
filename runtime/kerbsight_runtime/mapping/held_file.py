"""Keeps the held hazards on disk while the vehicle stands, so that a restart in that place finds them."""

from __future__ import annotations

import io
import logging
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from kerbsight_runtime.base.cache import Entry, key_of
from kerbsight_runtime.base.clock import NS_PER_S
from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.motion.ego_motion import EgoMotion
from kerbsight_runtime.motion.odometry import GroundView
from kerbsight_runtime.motion.stillness import Fingerprint

VERSION = 1
STANDING_MPS = 0.02
SAME_PLACE_M = 0.05
SAVE_PERIOD_NS = NS_PER_S  # a change in what is held waits this long, to spare a memory card

Views = Sequence[GroundView | None]


class HeldFile:
    """One vehicle's held hazards, with the fingerprints of the views that they were last placed by.

    `setup` is whatever tells this vehicle's cameras from another's. Files are written in the background.
    """

    def __init__(self, setup: object) -> None:
        self._entry = Entry("held", key_of(VERSION, repr(setup)))
        self._writer = ThreadPoolExecutor(1, "held")
        self._writing: Future[None] | None = None
        self._warned = False
        self._stored = self._read()  # until it is restored, or the vehicle has left
        self._saved = len(self._stored.get("hazards", ()))  # the count in the file
        self._saved_ns = 0
        self._travel_m = 0.0  # since it was saved
        self._latest: tuple[np.ndarray, Views] | None = None  # of the last cycle that had a view

    def restorable(self, views: Views) -> np.ndarray | None:
        """The last run's hazards, in the first cycle in which a view is the same as it was then."""
        for camera, view in enumerate(views):
            blocks = self._stored.get(str(camera))
            if view and blocks is not None and Fingerprint(blocks).matches(Fingerprint.of(view)):
                hazards = self._stored["hazards"]
                self._stored = {}
                return hazards
        return None

    def update(self, held: np.ndarray, views: Views, motion: EgoMotion) -> None:
        """Call once a cycle. A blind cycle leaves the file as it is."""
        step = motion.step.motion
        self._travel_m += abs(step.forward_m) + abs(step.left_m) + abs(step.yaw_rad) + abs(step.up_m)
        moved = self._travel_m > SAME_PLACE_M
        if moved:
            self._stored = {}
        if not any(views) or (self._stored and not len(held)):
            return
        self._latest = held, views
        if self._writing and not self._writing.done():
            return
        wanted = 0 if moved and motion.speed_mps > STANDING_MPS else len(held)
        due = moved or not (wanted and self._saved) or motion.time_ns - self._saved_ns >= SAVE_PERIOD_NS
        if due and (wanted != self._saved or (moved and wanted)):
            self._writing = self._writer.submit(self._write, held[:wanted], views)
            self._saved = wanted
            self._saved_ns = motion.time_ns
        if self._saved_ns == motion.time_ns and wanted:
            self._travel_m = 0.0

    def forget(self) -> None:
        """The operator has released what was held, so the last run's hazards must not come back."""
        self._stored = {}

    def close(self) -> None:
        self._writer.shutdown()
        if self._latest and (self._saved or len(self._latest[0])):
            self._write(*self._latest)

    def _read(self) -> dict[str, np.ndarray]:
        data = self._entry.read()
        return dict(np.load(io.BytesIO(data))) if data else {}

    def _write(self, held: np.ndarray, views: Views) -> None:
        try:
            if not len(held):
                self._entry.path.unlink(missing_ok=True)
                return
            prints = {str(camera): Fingerprint.of(view).blocks for camera, view in enumerate(views) if view}
            data = io.BytesIO()
            np.savez(data, hazards=held, **prints)  # type: ignore[arg-type]
            self._entry.write(data.getvalue())
        except (InputError, OSError) as error:
            if not self._warned:
                logging.getLogger("kerbsight").warning(
                    "held hazards will not survive a restart: %s; set KERBSIGHT_CACHE to another folder",
                    error,
                )
            self._warned = True
