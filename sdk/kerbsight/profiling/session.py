"""What every kind of profile shares: the monitor, the trace, and turning both into a Profile."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Collection, Sequence
from datetime import datetime, timezone
from typing import Any

import numpy as np

from kerbsight.profiling.job import Job
from kerbsight.profiling.machine import describe_machine, summarise_sensors
from kerbsight.profiling.records import Bottleneck, CpuUse, Memory, Role, Stage
from kerbsight.profiling.reports import Profile
from kerbsight_runtime.base.board import usable_cores
from kerbsight_runtime.base.metrics import Metrics
from kerbsight_runtime.base.trace import GPU, Trace
from kerbsight_runtime.cuda import gpu
from kerbsight_runtime.profiling.monitor import Monitor
from kerbsight_runtime.profiling.usage import contention

TOTAL = "total"
WAITS = ("wait", "queue")  # stages that grow when another is slow
MOSTLY = 0.8  # a part that takes this share of its stage is named in its place
MB = 2**20
COPIES = {False: "none: it ran on the CPU", True: "those to and from the GPU count"}
BACK_TO_BACK = "the camera and the outputs. Calls run back to back, so clocks and caches stay warm"


class Session:
    """Entered before anything is loaded. The measured frames lie between `start_ns` and `end_ns`."""

    def __init__(self, job: Job) -> None:
        self.job, self.trace = job, Trace()
        self._monitor = Monitor(self.trace)
        self.start_ns = self.end_ns = self.first_ns = 0
        self.cpu_ns: list[int] = []  # for each measured call or scene

    def __enter__(self) -> Session:
        self._opened_ns = time.monotonic_ns()
        self._monitor.__enter__()
        return self

    def __exit__(self, *error: object) -> None:
        self._monitor.__exit__(*error)

    def repeat(self, call: Callable[[int, Metrics], object]) -> None:
        """Time calls back to back. Each gets its number, and the counters for its stages."""
        job, metrics = self.job, Metrics(trace=self.trace)
        for number in range(job.warmup + job.frames):
            if number == job.warmup:
                self.start_ns = time.monotonic_ns()
            cpu_ns = time.process_time_ns()
            with metrics.timing(TOTAL):
                call(number, metrics)
            if number >= job.warmup:
                self.cpu_ns.append(time.process_time_ns() - cpu_ns)
            self.end_ns = time.monotonic_ns()
            self.first_ns = self.first_ns or self.end_ns
            job.progress("Measuring", number + 1, job.warmup + job.frames)

    def stage(self, name: str, role: Role, spans_ns: Any, warmup_ns: Any) -> Stage:
        starts_ns, durations_ns = np.reshape(spans_ns, (-1, 2)).T
        return Stage.of(
            name, role, (starts_ns - self.start_ns) / 1e6, durations_ns / 1e6, np.divide(warmup_ns, 1e6)
        )

    def stages(self, side_threads: Collection[str] = ()) -> list[Stage]:
        """In the order in which they first ran, each before its parts and its work on the GPU."""
        stages = []
        for name, spans in self.trace.spans().items():
            ends_ns, beside = spans.sum(axis=1), self.trace.threads[name] in side_threads
            warm = ends_ns <= self.start_ns
            warm[0] |= beside and self.job.warmup > 0  # a model's first run may outlast the warm-up
            role: Role = "gpu" if GPU in name else "beside" if beside else "path"
            if name == TOTAL or name.startswith("capture_to_"):
                role = "total"
            stage = self.stage(name, role, spans[~warm & (ends_ns <= self.end_ns)], spans[warm, 1])
            if role != "total" and (within := self.trace.within(name)) not in (None, TOTAL):
                stage.role, stage.within = "part", within
            stages.append(stage)
        hosts = {stage.name: index for index, stage in enumerate(stages)}
        return sorted(stages, key=lambda x: (hosts.get(x.host, 0), x.host != x.name))

    def profile_of_calls(self, on_gpu: bool, **fields: Any) -> Profile:
        stages = self.stages()
        total = next(stage for stage in stages if stage.name == TOTAL)
        rate_hz = total.count * 1e9 / (self.end_ns - self.start_ns)
        stages.remove(total)
        return self.profile(total, stages, total.count, rate_hz, on_gpu, **fields)

    def profile(
        self, total: Stage, stages: list[Stage], scenes: int, rate_hz: float, on_gpu: bool, **fields: Any
    ) -> Profile:
        """Call it while what was measured is still loaded, so that its memory on the GPU counts."""
        monitor, on_gpu = self._monitor, on_gpu and not gpu.missing()
        memory = Memory(
            before_mb=round(monitor.before_bytes / MB, 1),
            peak_mb=round(monitor.peak_bytes / MB, 1),
            gpu_mb=round(gpu.the_gpu().used_bytes() / MB, 1) if on_gpu else None,
        )
        return Profile(
            created=datetime.now(timezone.utc).isoformat(timespec="seconds"),
            machine=describe_machine(on_gpu),
            startup_s=round((self.first_ns - self._opened_ns) / 1e9, 3),
            scenes=scenes,
            rate_hz=rate_hz,
            total=total,
            stages=stages,
            bottleneck=bottleneck_of(stages, scenes, 1000 / rate_hz),
            memory=memory,
            sensors=summarise_sensors(monitor, self.start_ns, self.end_ns, scenes),
            cpu=self._cpu_use(total, mean=fields["kind"] == "pipeline"),
            **fields,
        )

    def _cpu_use(self, total: Stage, mean: bool) -> CpuUse:
        """Models run beside a loop at their own rates, so a scene's share of the CPU time is a mean."""
        found = contention(self._monitor.usage, self.start_ns, self.end_ns)
        cpu_ms = float((np.mean if mean else np.median)(self.cpu_ns)) / 1e6
        # A pool's idle threads wait too, but no frame was held up for longer than it had to spare.
        spare_ms = max((total.median_ms or math.inf) - cpu_ms / usable_cores(), 0)
        return CpuUse(
            cpu_ms=round(cpu_ms, 4),
            waited_ms=round(min(found.waiting * cpu_ms, spare_ms), 4),
            other_cores=round(found.other_cores, 2),
            busy=found.busy,
        )


def bottleneck_of(stages: Sequence[Stage], scenes: int, period_ms: float) -> Bottleneck | None:
    """A stage runs once for each camera.

    Waiting is the bottleneck only if the work keeps up, and what follows the sending only if it does not.
    """
    timed = [(x, x.median_ms, x.max_ms or 0) for x in stages if x.median_ms]
    usual = {x.name: ms * (1 if x.name == "wait" else x.count / scenes) for x, ms, _ in timed}
    tails = {x.name: max(most - ms, 0) for x, ms, most in timed}
    path = [x.name for x, _, _ in timed if x.role == "path"]
    if not path:
        return None
    work = [x.name for x, _, _ in timed if x.role in ("path", "after") and not x.name.startswith(WAITS)]
    behind = sum(usual[name] for name in work) >= period_ms

    def largest(names: Sequence[str], times_ms: dict[str, float]) -> str:
        name = max(names, key=times_ms.__getitem__)
        parts = (x.name for x, _, _ in timed if x.within == name)
        return next((part for part in parts if times_ms[part] > MOSTLY * times_ms[name]), name)

    slowest, spiky = largest(work if behind else path, usual), largest(path, tails)
    return Bottleneck(
        stage=slowest, ms=round(usual[slowest], 4), tail_stage=spiky, tail_ms=round(tails[spiky], 4)
    )
