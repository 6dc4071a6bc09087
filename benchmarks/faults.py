"""Faults against outputs: how soon the stop is on the wire, and whether all goes on afterwards.

python benchmarks/faults.py [--repeats 3]

The pipeline runs in a process of its own, in real time, and feeds all outputs at once.
"""

from __future__ import annotations

import argparse
import json
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import _test_support
from bridge_rig.bench import Station, stations

MS = 1_000_000
TARGET_MS = 250
WATCH_S = 1.2
STEADY_NS = 300 * MS
PATIENCE_S = 60

STOP, SILENCE, NOTHING = "stop", "silence", "nothing"  # what the receiver should get
FAULTS = {
    **dict.fromkeys((f"camera {how}" for how in ("stalled", "frozen", "covered", "unplugged")), STOP),
    **dict.fromkeys((f"depth {how}" for how in ("throws", "hangs", "gives NaN")), STOP),
    **dict.fromkeys((f"detector {how}" for how in ("throws", "hangs", "gives NaN")), NOTHING),
    "wall clock jumps": NOTHING,
    **dict.fromkeys(("link unplugged", "link full", "SIGSTOP", "SIGKILL"), SILENCE),
    **dict.fromkeys(("SIGTERM", "exception"), STOP),
}
FATAL = ("SIGKILL", "SIGTERM", "exception")


@dataclass(frozen=True)
class Cell:
    wire_ms: float | None  # from the fault to the first stop on the wire
    halted_ms: float | None  # and to when the receiver's model no longer drives
    last_word_is_stop: bool
    recovered: bool

    def meets(self, expected: str) -> bool:
        if expected == NOTHING:
            return self.recovered and self.wire_ms is None and self.halted_ms is None
        in_time = self.wire_ms is not None and self.wire_ms <= TARGET_MS and self.last_word_is_stop
        return self.recovered and self.halted_ms is not None and (in_time or expected == SILENCE)

    def text(self, expected: str) -> str:
        ms = self.halted_ms if expected == SILENCE else self.wire_ms
        figure = "drives" if ms is None else f"({ms:.0f})" if expected == SILENCE else f"{ms:.0f}"
        return figure if self.meets(expected) else f"**{figure}, {'missed' if self.recovered else 'stuck'}**"


class Robot:
    """The pipeline's process."""

    def __init__(self, bench: Sequence[Station], **settings: object) -> None:
        self._bench, self._arguments = bench, [json.dumps(settings), *(each.address for each in bench)]
        self.start()

    def start(self) -> None:
        self.process = subprocess.Popen(
            [sys.executable, "-m", "bridge_rig.robot", *self._arguments],
            stdin=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            cwd=_test_support.TESTS,
            bufsize=0,
        )

    def inflict(self, fault: str, on: bool) -> None:
        if fault.startswith("link"):
            for wire in (each.wire for each in self._bench if each.wire):
                wire.choke(on) if fault == "link full" else wire.plug(not on)
        elif fault in FATAL and not on:
            self.end()
            self.start()
        elif fault.startswith("SIG"):
            self.process.send_signal(getattr(signal, fault) if on else signal.SIGCONT)
        else:
            self.process.stdin.write(f"{fault if on else 'none'}\n".encode())

    def end(self) -> None:
        self.process.send_signal(signal.SIGCONT)
        self.process.stdin.close()
        try:
            self.process.wait(10)
        finally:
            self.process.kill()


def _until(condition: Callable[[], bool]) -> bool:
    deadline = time.monotonic() + PATIENCE_S
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.01)
    return time.monotonic() < deadline


def _going(station: Station, since_ns: int) -> bool:
    """It has heard nothing but fresh "go" for a while."""
    now_ns, words = time.monotonic_ns(), station.receiver.words[-200:]
    recent = [stop for time_ns, stop in words if time_ns > now_ns - STEADY_NS]
    fresh = bool(recent) and words[-1][0] > now_ns - 100 * MS and now_ns - since_ns > STEADY_NS
    return fresh and not any(recent) and station.receiver.drives(now_ns)


def trial(robot: Robot, bench: Sequence[Station], fault: str) -> dict[str, Cell]:
    judged = [each for each in bench if each.wire or not fault.startswith("link")]
    if not _until(lambda: all(_going(each, 0) for each in bench)):
        raise RuntimeError(f"not every receiver drives before the fault: {fault}")
    start_ns, halted_ms = time.monotonic_ns(), {}
    robot.inflict(fault, True)
    while (now_ns := time.monotonic_ns()) - start_ns < WATCH_S * 1000 * MS:
        for each in judged:
            if not each.receiver.drives(now_ns):
                halted_ms.setdefault(each.name, (now_ns - start_ns) / MS)
        time.sleep(0.005)
    heard = {
        each.name: [word for word in each.receiver.words[-2000:] if word[0] >= start_ns] for each in judged
    }
    robot.inflict(fault, False)
    _until(lambda: all(_going(each, now_ns) for each in bench))
    return {
        each.name: Cell(
            next(((time_ns - start_ns) / MS for time_ns, stop in heard[each.name] if stop), None),
            halted_ms.get(each.name),
            bool(heard[each.name]) and heard[each.name][-1][1],
            _until(lambda each=each: _going(each, now_ns)),
        )
        for each in judged
    }


def table(
    bench: Sequence[Station], faults: Sequence[str], repeats: int
) -> Iterator[tuple[str, dict[str, Cell]]]:
    """Each fault's worst cells. Where no stop is due, its best: a busy machine also lets scenes expire."""
    robot = Robot(bench)
    try:
        for fault in faults:
            trials, expected = [trial(robot, bench, fault) for _ in range(repeats)], FAULTS[fault]

            def badness(cell: Cell, expected: str = expected) -> tuple[bool, float]:
                return not cell.meets(expected), (
                    cell.halted_ms if expected == SILENCE else cell.wire_ms
                ) or 0

            pick = min if expected == NOTHING else max
            yield fault, {name: pick((each[name] for each in trials), key=badness) for name in trials[0]}
    finally:
        robot.end()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--faults", nargs="+", choices=FAULTS, default=list(FAULTS))
    options, met = parser.parse_args(), True
    with stations() as bench:
        print("Milliseconds to the stop on the wire or, in brackets, until the receiver stops by itself.\n")
        print(f"| Fault | {' | '.join(each.name for each in bench)} |\n|{'-|' * (len(bench) + 1)}")
        for fault, cells in table(bench, options.faults, options.repeats):
            texts = (cells[each.name].text(FAULTS[fault]) if each.name in cells else "" for each in bench)
            print(f"| {fault} | {' | '.join(texts)} |", flush=True)
            met &= all(cell.meets(FAULTS[fault]) for cell in cells.values())
        print("\n| Receiver | Its own delay after a stop | After silence |\n|-|-|-|")
        for each in bench:
            print(f"| {each.name} | {each.receiver.after_stop} | {each.receiver.after_silence} |")
    return 0 if met else 3


if __name__ == "__main__":
    raise SystemExit(main())
