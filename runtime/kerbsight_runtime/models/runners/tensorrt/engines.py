"""The engine cache. No model runs on an engine before that has reproduced its probes."""

from __future__ import annotations

import hashlib
import logging
import time
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from pathlib import Path

import onnx
from pydantic import ValidationError

from kerbsight_runtime.base.cache import Entry, key_of
from kerbsight_runtime.base.errors import GateError, InputError
from kerbsight_runtime.cuda.gpu import the_gpu
from kerbsight_runtime.models.metadata import metadata_of
from kerbsight_runtime.models.model import Model
from kerbsight_runtime.models.preset import Record
from kerbsight_runtime.models.probes import check_probes
from kerbsight_runtime.models.runners import TensorSpec, tensor_spec
from kerbsight_runtime.models.runners.tensorrt.builder import Build, BuildOptions, Progress
from kerbsight_runtime.models.runners.tensorrt.library import TensorRtError, library
from kerbsight_runtime.models.runners.tensorrt.runner import TensorRtRunner

RECIPE = 2  # rises when the same options would give another engine
LOG_INTERVAL_S = 30

log = logging.getLogger("kerbsight")


@dataclass(frozen=True, eq=False)
class Engine:
    model: Model
    path: Path
    options: BuildOptions
    built: bool  # False if it came from the cache
    probe_distance: float


class Choice(Record):
    """What the last `kerbsight build` settled for a model on this machine."""

    options: BuildOptions = BuildOptions()
    refusal: str | None = None  # how its engine failed the gate


class Engines:
    """One model's engines, for this TensorRT and this GPU."""

    def __init__(self, graph: onnx.ModelProto, name: str) -> None:
        self._graph, self._name, self._metadata = graph, name, metadata_of(graph, name)
        if not self._metadata.probes:
            raise InputError(f"{name}: has no probes to check an engine with; export it again")
        self._library, self._gpu = library(), the_gpu().info
        self._machine, self._model = _machine_key(), _model_key(graph)
        self._choice = self._entry(f"{self._model}.json")

    def choice(self) -> Choice:
        try:
            return Choice.model_validate_json(self._choice.read() or "{}")
        except ValidationError:
            return Choice()

    def choose(self, choice: Choice) -> None:
        if choice != self.choice():
            self._choice.write(choice.model_dump_json().encode())

    def check_not_refused(self) -> None:
        if refusal := self.choice().refusal:
            raise GateError(
                f"{self._name}: its engine failed the gate on this GPU, with {refusal}; "
                "it is refused until kerbsight build --data passes"
            )

    def open(self, options: BuildOptions, rebuild: bool = False, progress: Progress | None = None) -> Engine:
        self._library.load_plugins(options.plugins)
        entry = self._entry(f"{self._model}-{key_of(options.model_dump())}.engine")
        tried = None if rebuild else entry.read()
        if tried and (engine := self._cached(tried, entry, options)):
            return engine
        with _building(self._name):
            plan = None if rebuild else entry.read()
            if plan and plan != tried and (engine := self._cached(plan, entry, options)):
                return engine
            log.warning("%s: building a TensorRT engine, which can take minutes", self._name)
            timings = self._entry(f"{key_of(options.model_dump())}.timings")
            known = b"" if rebuild or plan else timings.read() or b""
            build = Build(self._library, self._name, options, self._gpu.memory_bytes)
            plan, measured = build(self._graph, known, progress or _logged_progress(self._name))
            engine = self._checked(plan, entry, options, built=True)
            entry.write(plan)
            timings.write(measured)
            return engine

    def _entry(self, name: str) -> Entry:
        return Entry("engines", self._machine, name)

    def _cached(self, plan: bytes, entry: Entry, options: BuildOptions) -> Engine | None:
        try:
            return self._checked(plan, entry, options, built=False)
        except (TensorRtError, GateError) as error:
            log.warning("the cached engine is stale: %s", error)
            return None

    def _checked(self, plan: bytes, entry: Entry, options: BuildOptions, built: bool) -> Engine:
        runner = TensorRtRunner(self._library, plan, self._name, _declared(self._graph))
        model = Model(runner, self._metadata, self._name)
        return Engine(model, entry.path, options, built, check_probes(model))


def open_unchecked(graph: onnx.ModelProto, name: str, options: BuildOptions | None = None) -> TensorRtRunner:
    """For a graph without probes. Its engine is kept where `Engines` never looks."""
    options = options or BuildOptions()
    tensorrt = library()
    tensorrt.load_plugins(options.plugins)
    entry = Entry(
        "unchecked-engines", _machine_key(), f"{_model_key(graph)}-{key_of(options.model_dump())}.engine"
    )
    with suppress(TensorRtError):  # a stale one is built anew
        if plan := entry.read():
            return TensorRtRunner(tensorrt, plan, name, _declared(graph))
    with _building(name):
        build = Build(tensorrt, name, options, the_gpu().info.memory_bytes)
        log.warning("%s: building a TensorRT engine, which can take minutes", name)
        plan, _ = build(graph, b"", _logged_progress(name))
    runner = TensorRtRunner(tensorrt, plan, name, _declared(graph))
    entry.write(plan)
    return runner


def _machine_key() -> str:
    gpu = the_gpu().info
    return key_of(RECIPE, library().trt.__version__, (gpu.name, gpu.capability, gpu.multiprocessors))


def _model_key(graph: onnx.ModelProto) -> str:
    return hashlib.sha256(graph.SerializeToString(deterministic=True)).hexdigest()[:32]


def _declared(model: onnx.ModelProto) -> list[TensorSpec]:
    graph = model.graph
    stored = {tensor.name for tensor in graph.initializer}
    return [tensor_spec(value) for value in (*graph.input, *graph.output) if value.name not in stored]


def _building(name: str) -> AbstractContextManager[None]:
    """One build at a time: two would spoil each other's timings, and could exhaust a board's memory."""
    lock = Entry("engines", _machine_key(), "build")
    return lock.locked(lambda: log.warning("%s: waiting for another build", name))


def _logged_progress(name: str) -> Progress:
    started = said = time.monotonic()

    def progress(step: str, done: int, total: int) -> None:
        nonlocal said
        if time.monotonic() - said > LOG_INTERVAL_S:
            said = time.monotonic()
            log.warning("%s: %s, %d of %d, after %.0f s", name, step, done, total, said - started)

    return progress


def open_engine(graph: onnx.ModelProto, name: str) -> Engine:
    engines = Engines(graph, name)
    engines.check_not_refused()
    return engines.open(engines.choice().options)
