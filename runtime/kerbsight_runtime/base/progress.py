"""How long work tells its caller where it stands."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

Progress = Callable[[str, int, int], None]  # the step, how much of it is done, and of how much
T = TypeVar("T")


def silent(step: str, done: int, total: int) -> None:
    """Reports nothing."""


def tracked(items: Sequence[T], step: str, progress: Progress) -> Iterator[T]:
    for done, item in enumerate(items):
        progress(step, done, len(items))
        yield item
    progress(step, len(items), len(items))
