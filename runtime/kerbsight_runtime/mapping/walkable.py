"""Which of a segmenter's classes, and which pixels of its mask, may be driven on."""

from __future__ import annotations

import re
from collections.abc import Sequence, Set

import numpy as np

from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.types.results import Segmentation

MAX_NAMES_SHOWN = 30


def walkable_classes(
    model: str, classes: Sequence[str], preset: Sequence[str], wanted: Sequence[str | int] | None
) -> frozenset[str]:
    """The walkable classes' names. Every one that the user names must exist; of the preset's, one must."""
    names = frozenset(str(name).strip().lower() for name in (preset if wanted is None else wanted))
    known = {word for name in classes for word in _words(name)} or set(filter(str.isdecimal, names))
    if (wanted is None and not names & known) or (wanted and names - known):
        problem = (
            f"has no class {min(names - known)!r}" if wanted else "does not say which classes are walkable"
        )
        listed = ", ".join(classes[:MAX_NAMES_SHOWN]) + ", ..." * (len(classes) > MAX_NAMES_SHOWN)
        raise InputError(
            f"{model}: {problem}; name them with --walkable or segmenter.walkable, "
            f"from {listed or 'its class ids'}"
        )
    return names & known


def walkable_pixels(mask: Segmentation, classes: Set[str]) -> np.ndarray:
    return np.array([bool(_words(name) & classes) for name in mask.class_names]).take(mask.labels)


def _words(name: str) -> set[str]:
    """A class's names. Some data sets give it several, as in "sidewalk, pavement"."""
    return {word.strip().lower() for word in (name, *re.split("[,;]", name))}
