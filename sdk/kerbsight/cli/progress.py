"""Progress of long work, on stderr."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from kerbsight.cli.report import stderr

LOG_INTERVAL_S = 5


@contextmanager
def show_progress() -> Iterator[Callable[[str, int, int], None]]:
    """Yields `progress(step, done, total)`: a bar in a terminal, and elsewhere a line every few seconds."""
    if not stderr.is_terminal:
        logged = time.monotonic()

        def log(step: str, done: int, total: int) -> None:
            nonlocal logged
            if done and time.monotonic() - logged > LOG_INTERVAL_S:
                stderr.print(f"{step}: {done} of {total}")
                logged = time.monotonic()

        yield log
        return
    from rich import progress

    text = progress.TextColumn("{task.description}", markup=False)
    columns = (text, progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeElapsedColumn())
    with progress.Progress(*columns, console=stderr, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("")
        yield lambda step, done, total: bar.update(task, description=step, completed=done, total=total)
