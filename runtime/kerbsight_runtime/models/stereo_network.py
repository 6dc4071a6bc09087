"""A stereo network in the matcher's place."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.base.files import PathLike
from kerbsight_runtime.stereo.matcher import StereoMatcher
from kerbsight_runtime.types.optics import Size
from kerbsight_runtime.types.results import Disparity

if TYPE_CHECKING:
    from kerbsight_runtime.models.model import Model


def open_matcher(
    network: PathLike | None, max_disparity: int, threads: int, backend: str, preset: str | None = None
) -> StereoMatcher | Model:
    """The stereo network in this file or, without one, the matcher, ready to be timed."""
    if network is None:
        matcher = StereoMatcher(max_disparity, threads, backend=backend)
        matcher.warm_up()
        return matcher
    from kerbsight_runtime.models.model import Model

    model = Model.load(network, backend, threads, preset=preset)
    if model.task != "stereo":
        raise InputError(f"{network}: a {model.task} model, where one for stereo is needed")
    return model


class NetworkMatcher:
    """The model loads on first use, so that controllers hear stop meanwhile.

    `max_disparity` is what the scene relies on for views of this `size`, so the network must reach that far.
    """

    def __init__(self, load: Callable[[], Model], size: Size, max_disparity: int) -> None:
        self._load = load
        self._size = size
        self.max_disparity = max_disparity

    @cached_property
    def _model(self) -> Model:
        return self._load()

    @property
    def backend(self) -> str:
        return self._model.backend

    def warm_up(self) -> None:
        blank = np.zeros(self._size[::-1], np.uint8)
        if (reach := self(blank, blank).max_disparity) < self.max_disparity:
            raise InputError(
                f"{self._model.name}: reaches a disparity of {reach} px in these views, not "
                f"{self.max_disparity}; set stereo.max_disparity to {reach} or less"
            )

    def __call__(self, left: Any, right: Any) -> Disparity:
        return self._model(left, right)
