"""A profile as it is stored. Times count from the end of the warm-up."""

from __future__ import annotations

import math
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, Field, model_validator

from kerbsight_runtime.base.trace import GPU
from kerbsight_runtime.profiling.statistics import percentile

VERSION = 1
PERCENTS = {"median": 50, "p95": 95, "p99": 99}
CPU_TIME = "CPU time"  # a figure of a comparison, beside those

Ms = Annotated[float, Field(ge=0, le=1e12)]
Moment = Annotated[float, Field(ge=-1e12, le=1e12)]
Role = Literal[
    "path",  # on the way from capture to wire
    "gpu",  # a stage's work on the GPU
    "part",  # inside the stage that `within` names, whose time includes its own
    "after",  # in the loop, once every controller has the scene
    "beside",  # on a thread that holds up no controller
    "total",  # from capture to some point
]


class Record(BaseModel, extra="forbid", allow_inf_nan=False):
    pass


def finite(value: float | None, digits: int = 4) -> float | None:
    return round(float(value), digits) if value is not None and math.isfinite(value) else None


class Figures(Record):
    """A figure is None if there are too few samples for it, or if it is among those that never ended."""

    count: int
    never: int
    median_ms: Ms | None
    p95_ms: Ms | None
    p99_ms: Ms | None
    max_ms: Ms | None
    jitter_ms: Ms | None  # the standard deviation


class Stage(Figures):
    name: str
    role: Role
    within: str | None = None
    warmup_ms: list[Ms | None]
    starts_ms: list[Moment]
    samples_ms: list[Ms | None]

    @classmethod
    def of(cls, name: str, role: Role, starts_ms: Any, samples_ms: Any, warmup_ms: Any = ()) -> Stage:
        ms = np.asarray(samples_ms, float)
        never = int(np.isinf(ms).sum())
        return cls(
            name=name,
            role=role,
            within=None,
            count=len(ms),
            never=never,
            **{f"{key}_ms": finite(percentile(ms, percent)) for key, percent in PERCENTS.items()},
            max_ms=finite(ms.max()) if len(ms) else None,
            jitter_ms=finite(ms.std(ddof=1)) if len(ms) > 1 and not never else None,
            warmup_ms=[finite(each) for each in warmup_ms],
            starts_ms=np.round(starts_ms, 4).tolist(),
            samples_ms=[finite(each) for each in ms],
        )

    @property
    def host(self) -> str:
        """The name of the stage that this is a part or the GPU's work of, or else its own."""
        return self.within or self.name.partition(GPU)[0]

    @property
    def values_ms(self) -> np.ndarray:
        return np.array([math.inf if each is None else each for each in self.samples_ms], float)

    @model_validator(mode="after")
    def _is_whole(self) -> Stage:
        if not self.count == len(self.samples_ms) == len(self.starts_ms):
            raise ValueError("its samples are not as many as its count")
        return self


class Layer(Record):
    model: str
    name: str
    operator: str
    median_ms: Ms


class ModelFacts(Record):
    name: str
    sha256: str | None
    backend: str
    precision: str | None = None
    threads: int | None = None
    inputs: dict[str, str] = {}


class Scope(Record):
    """What the total covers."""

    starts: str
    stops: str
    leaves_out: str
    copies: str


class Machine(Record):
    board: str
    cpu: str
    cores: int
    gpu: str | None
    power_mode: str | None
    versions: dict[str, str]


class Memory(Record):
    """Of the whole process, in units of 2**20 bytes."""

    before_mb: float
    peak_mb: float
    gpu_mb: float | None


class Sensors(Record):
    source: str
    power_w: float | None
    peak_power_w: float | None
    joules_per_frame: float | None
    rails_w: dict[str, float]
    peak_temperatures_c: dict[str, float]
    clocks_mhz: dict[str, tuple[float, float]]  # lowest and highest
    throttled: bool | None  # None where the board gives no way to tell
    signs: list[str]
    series: dict[str, list[tuple[Moment, float]]]


class CpuUse(Record):
    """The processor's use while it was measured."""

    cpu_ms: Ms  # of all this process's threads: the median for a call, and the mean for a scene
    waited_ms: Ms  # for a core, at most, for each call or scene
    other_cores: float  # in use by other programs, on average
    busy: bool


class Bottleneck(Record):
    stage: str
    ms: Ms  # for each scene
    tail_stage: str  # whose maximum is farthest above its median
    tail_ms: Ms


class Travel(Record):
    speed_mps: float
    worst_m: float | None
    period_m: float | None  # between two captures


class Budget(Record):
    ms: float
    outcome: Literal["met", "missed", "undecided"]
    over: int  # frames that took longer, or were lost
    reason: str


class Difference(Record):
    stage: str
    figure: str
    baseline_ms: Ms | None
    ms: Ms | None
    noise_ms: Ms | None
    verdict: Literal["faster", "slower", "within noise", "cannot tell"]


class LayerChange(Record):
    """A time is None where that run has no such layer."""

    name: str
    operator: str
    baseline_ms: Ms | None
    ms: Ms | None


class Comparison(Record):
    baseline: str
    other: str
    differences: list[Difference]
    unlike: list[str]  # how the two were set up differently
    layers: list[LayerChange] = []  # the largest changes first
    busy: bool = False  # whether either run met a busy machine


class ProfileRecord(Record):
    """The contents of profile.json."""

    version: int = VERSION
    kind: Literal["model", "module", "pipeline"]
    name: str
    created: str
    machine: Machine
    models: list[ModelFacts]
    settings: dict[str, str]
    scope: Scope
    startup_s: float  # until the first result
    scenes: int = Field(ge=1)  # or calls
    rate_hz: float = Field(gt=0)  # the camera's real one, or that of calls back to back
    fates: dict[str, int] = {}  # of the camera's frames
    lost: list[int] = []  # those of the total's samples that left the controller to stop
    faults: dict[str, int] = {}
    failures: list[str] = []  # each rules out meeting a budget
    notes: list[str] = []
    total: Stage
    stages: list[Stage]
    layers: list[Layer] = []
    bottleneck: Bottleneck | None
    memory: Memory
    sensors: Sensors | None
    cpu: CpuUse | None = None
    travel: Travel | None = None
    budget: Budget | None = None
    comparisons: list[Comparison] = []

    @model_validator(mode="after")
    def _has_samples(self) -> ProfileRecord:
        if not self.total.count or not all(0 <= index < self.total.count for index in self.lost):
            raise ValueError("samples of its total are missing")
        return self


class Point(Record):
    precision: str | None
    size: str | None
    threads: int | None
    refusal: str | None = None  # why the gate let no file through
    model: ModelFacts | None = None
    score: float | None = None
    latency: Figures | None = None
    throttled: bool | None = None
    cpu: CpuUse | None = None
    file: str | None = None  # the exported model, in the sweep's `models_folder`
    best: bool = False  # no other point is both quicker and as accurate
    budget: Budget | None = None


class SweepRecord(Record):
    """The contents of sweep.json."""

    version: int = VERSION
    kind: Literal["sweep"] = "sweep"
    name: str
    created: str
    machine: Machine
    scope: Scope
    metric: str | None
    higher_is_better: bool
    images: int
    points: list[Point]
    models_folder: str | None = None
    ranked_by_cpu_time: bool = False  # because the machine was busy
    chosen: int | None  # the most accurate point that meets the budget
