"""From a config's `embedder`, `database` and single cameras to their parts of the loop."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack

from kerbsight.config import Config, EmbedderConfig
from kerbsight_runtime.clock import Clock
from kerbsight_runtime.errors import InputError
from kerbsight_runtime.identity.identifier import Identifier
from kerbsight_runtime.identity.keeper import Keeper
from kerbsight_runtime.identity.looks import Embedder, kind_of
from kerbsight_runtime.identity.places import DRIVING_MPS, WALKING_MPS
from kerbsight_runtime.identity.stage import IdentityStage, Recognition
from kerbsight_runtime.loop.counters import Counters
from kerbsight_runtime.models.metadata import Thresholds
from kerbsight_runtime.models.model import Model
from kerbsight_runtime.protocols import Source


class Identities:
    """Making it checks and warms up the model. Only `open` touches the database."""

    def __init__(
        self, config: Config, model: Model, class_names: Sequence[str], sources: Sequence[Source]
    ) -> None:
        assert config.embedder
        self._config, self._database = config.embedder, config.database
        self._cameras = [
            each.name or source.name for each, source in zip(config.cameras, sources, strict=True)
        ]
        thresholds = _thresholds(config.embedder, model, class_names)
        self._embedder = Embedder(model, thresholds.keys())
        # A stereo pair is taken to be on a vehicle, past which even a person who stands still may rush.
        fixed, given_mps = all(source.rig.single for source in sources), config.embedder.max_speed_mps
        self._identifier = Identifier(
            self._embedder.length,
            thresholds.get,
            lambda kind: given_mps or (WALKING_MPS if fixed and kind == "person" else DRIVING_MPS),
            config.embedder.max_identities,
        )

    def open(self, clock: Clock, counters: Counters, wait: bool, resources: ExitStack) -> IdentityStage:
        config, keeper = self._config, None
        if self._database:
            keeper = Keeper(self._database, self._identifier, counters, wait, config.keep_crops)
            keeper.open(str(config.model.absolute()), self._embedder.signature, self._cameras)
            resources.callback(keeper.close)
        work = Recognition(self._embedder, self._identifier, keeper, clock, counters, config.geometry)
        stage = IdentityStage(work, config.rate_hz, wait, counters, stored=keeper is not None)
        resources.callback(stage.worker.close)
        return stage


def kinds_of(config: EmbedderConfig, class_names: Sequence[str]) -> set[str]:
    """The kinds of object that are asked for, of those that the detector finds."""
    known = set(map(kind_of, class_names))
    for name in config.classes or ():
        if kind_of(name) not in known:
            raise InputError(f"embedder.classes: the detector has no class {name!r}")
    return set(map(kind_of, config.classes)) if config.classes else known


def _thresholds(config: EmbedderConfig, model: Model, class_names: Sequence[str]) -> dict[str, Thresholds]:
    kinds, stored = kinds_of(config, class_names), model.metadata.thresholds
    if config.thresholds:
        return dict.fromkeys(kinds, Thresholds(match=config.thresholds[0], new=config.thresholds[1]))
    missing = kinds - stored.keys()
    if missing == kinds or (missing and config.classes):
        which = f" for {', '.join(sorted(missing)[:5])}" if stored else ""
        raise InputError(
            f"{config.model}: has no thresholds{which}, and another model's could make everybody one "
            "identity; derive them with: kerbsight thresholds robot.yaml"
        )
    return {kind: stored[kind] for kind in kinds - missing}
