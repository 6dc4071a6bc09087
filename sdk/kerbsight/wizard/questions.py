"""Asks for what the options left open. Questions go to stderr, so that stdout holds only results."""

from __future__ import annotations

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from kerbsight_runtime.base.errors import InputError

T = TypeVar("T")


@contextmanager
def each_warning_once() -> Iterator[None]:
    """The camera is opened several times, and would repeat its warnings."""
    said = set()

    def is_new(record: logging.LogRecord) -> bool:
        new = record.getMessage() not in said
        said.add(record.getMessage())
        return new

    logger = logging.getLogger("kerbsight")
    logger.addFilter(is_new)
    try:
        yield
    finally:
        logger.removeFilter(is_new)


class Questions:
    """One session's questions. Once the input has ended, each takes its default."""

    def __init__(self, asking: bool) -> None:
        self.asking = asking and sys.stdin is not None
        self.assumed: list[str] = []  # the options whose defaults nobody confirmed

    def tell(self, text: str) -> None:
        print(text, file=sys.stderr, flush=True)

    def ask(self, option: str, given: object, question: str, default: object, parse: Callable[[str], T]) -> T:
        """The option's value if it is `given`, or else the answer. `parse` refuses one with an InputError.

        Only a terminal is asked again: in piped answers, the next line belongs to the next question.
        """
        if given is not None:
            return _parsed(option, str(given), parse)
        while (answer := self._read(question, default)) is not None:
            if not answer and default is None and not sys.stdin.isatty():
                break
            try:
                if answer or default is not None:
                    return _parsed(option, answer or str(default), parse)
            except InputError as error:
                if not sys.stdin.isatty():
                    raise
                self.tell(str(error).removeprefix(f"{option}: "))
        if default is None:
            raise InputError(f"{question}: give it with {option}")
        self.assumed.append(f"{option}={default}")
        return _parsed(option, str(default), parse)

    def number(
        self, option: str, given: float | None, question: str, default: float | None, low: float, high: float
    ) -> float:
        def parse(text: str) -> float:
            try:
                value = float(text.replace(",", "."))
            except ValueError:
                raise InputError(f"expected a number with no unit, such as 0.5, not {text!r:.40}") from None
            if not low <= value <= high:
                raise InputError(f"expected {low:g} to {high:g}, not {value:g}")
            return value

        return self.ask(option, given, question, None if default is None else f"{default:g}", parse)

    def _read(self, question: str, default: object) -> str | None:
        if not self.asking:
            return None
        print(question + ("" if default is None else f" [{default}]"), end=": ", file=sys.stderr, flush=True)
        try:
            line = sys.stdin.buffer.readline().decode("utf-8-sig", "surrogateescape")
        except OSError:  # as under nohup
            line = ""
        if not (line and sys.stdin.isatty()):
            self.tell("")
        self.asking = bool(line)
        return line.strip() if line else None


def _parsed(option: str, text: str, parse: Callable[[str], T]) -> T:
    try:
        return parse(text)
    except InputError as error:
        raise InputError(f"{option}: {error}") from error
