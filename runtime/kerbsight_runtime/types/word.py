"""The base of the enums that users compare with plain strings."""

from __future__ import annotations

from enum import Enum


class Word(str, Enum):
    """An enum whose members equal their words, in NumPy arrays too."""

    def __str__(self) -> str:
        return self.value
