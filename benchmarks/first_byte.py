"""From a finished scene to its first bytes having been written, when a send is due.

python benchmarks/first_byte.py [--scenes 300]

Each output runs alone in the real pipeline at 30 frames/s, whose caller spends 5 ms in Python a scene.
"""

from __future__ import annotations

import argparse
import threading
import time
from collections.abc import Callable
from itertools import islice
from unittest.mock import patch

import numpy as np

import _test_support  # noqa: F401
from bridge_rig.bench import Station, stations
from bridge_rig.robot import Faults, running
from kerbsight_bridge.links.link import Link
from kerbsight_bridge.outputs import make_output
from kerbsight_runtime.base.ros import ros
from kerbsight_runtime.loop import loop

TARGET_MS = 2.0
WARM_UP = 15
CALLER_NS = 5_000_000


def measure(station: Station, scenes: int) -> np.ndarray:
    """Rows of the time that passed, and the sending thread's CPU time, which ignores a busy machine."""
    output, offer = make_output(station.address), loop.offer_to_all
    send, began = output.send, [0]
    started: list[int] = []
    delays_ms: list[tuple[float, float]] = []

    def timed_offer(workers: list, scene: object) -> None:
        if workers:
            now_ns = time.monotonic_ns()
            started[:] = [now_ns] if getattr(output, "due_ns", 0) <= now_ns else []
        offer(workers, scene)

    def timed_send(scene: object) -> None:
        began[0] = time.thread_time_ns()
        send(scene)

    def timed(write: Callable) -> Callable:
        def timed_write(*arguments: object) -> None:
            write(*arguments)
            if started and threading.current_thread().name == output.name:
                passed_ns, cpu_ns = time.monotonic_ns() - started.pop(), time.thread_time_ns() - began[0]
                delays_ms.append((passed_ns / 1e6, cpu_ns / 1e6))

        return timed_write

    owner, name = (Link, "write") if station.wire else (ros("rclpy.publisher").Publisher, "publish")
    with (
        patch.object(output, "send", timed_send),
        patch.object(loop, "offer_to_all", timed_offer),
        patch.object(owner, name, timed(getattr(owner, name))),
        running([output], Faults()) as pipeline,
    ):
        for _ in islice(pipeline, 10 * scenes):
            end_ns = time.monotonic_ns() + CALLER_NS
            while time.monotonic_ns() < end_ns:
                pass
            if len(delays_ms) >= scenes + WARM_UP:
                break
    return np.array(delays_ms[WARM_UP:])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scenes", type=int, default=300)
    scenes, met = parser.parse_args().scenes, True
    with stations(baud=921600) as bench:  # a slow wire is never idle, so no send is due on arrival
        for station in bench:
            if station.wire:
                station.wire.receive = lambda *_: None  # the models would take this process's time
            ms = measure(station, scenes)
            (median, cpu_median), (worst, cpu_worst) = np.percentile(ms, (50, 99), axis=0)
            print(
                f"{station.name:<16}{median:6.2f} ms median {worst:6.2f} ms p99; "
                f"CPU time {cpu_median:.2f} and {cpu_worst:.2f} ms",
                flush=True,
            )
            met &= worst <= TARGET_MS
    return 0 if met else 3


if __name__ == "__main__":
    raise SystemExit(main())
