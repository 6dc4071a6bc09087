"""Profiles a PyTorch module as torch runs it, or any other function."""

from __future__ import annotations

import hashlib
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import pairwise
from typing import Any

from kerbsight.profiling.job import CONFIG_OPTIONS, MODEL_OPTIONS, Job
from kerbsight.profiling.records import Layer, ModelFacts, Scope
from kerbsight.profiling.reports import Profile
from kerbsight.profiling.session import BACK_TO_BACK, COPIES, MB, Session
from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.base.metrics import Metrics
from kerbsight_runtime.base.trace import GPU
from kerbsight_runtime.profiling.layers import RUNS, WARM_UP, Timed, medians

STAGE = "call"


def profile_callable(target: Callable[..., Any], example_inputs: Any, job: Job) -> Profile:
    """A tuple or list is the call's arguments, a mapping its keywords, and anything else its one argument."""
    name = getattr(target, "__name__", type(target).__name__)
    if isinstance(example_inputs, Mapping):
        call = partial(target, **example_inputs)
    elif isinstance(example_inputs, tuple | list):
        call = partial(target, *example_inputs)
    else:
        call = partial(target) if example_inputs is None else partial(target, example_inputs)
    torch = sys.modules.get("torch")
    if torch and isinstance(target, torch.nn.Module):
        job.refuse(name, "a module", *CONFIG_OPTIONS, *(x for x in MODEL_OPTIONS if x != "threads"))
        if example_inputs is None:
            raise InputError(f"{name}: give its example inputs too, as in ks.profile(module, tensor)")
        with _for_inference(torch, target, job.threads):
            return _profile_module(torch, target, call, name, job)
    job.refuse(name, "a function", *CONFIG_OPTIONS, *MODEL_OPTIONS)
    with Session(job) as session:
        session.repeat(partial(_timed, call))
    on_gpu = any(GPU in stage for stage in session.trace.spans())
    scope = _scope("when it returns", "those that the call makes count")
    return session.profile_of_calls(on_gpu, kind="module", name=name, models=[], settings={}, scope=scope)


def _timed(call: Callable[[], object], number: int, metrics: Metrics) -> None:
    with metrics.timing(STAGE):
        call()


def _scope(stops: str, copies: str) -> Scope:
    return Scope(starts="when it is called", stops=stops, leaves_out=BACK_TO_BACK, copies=copies)


@contextmanager
def _for_inference(torch: Any, module: Any, threads: int | None) -> Iterator[None]:
    """In training mode, the runs would change a batch norm's statistics."""
    modes, old_threads = (
        {part: part.training for part in module.modules() if hasattr(part, "training")},
        torch.get_num_threads(),
    )
    try:
        for part in modes:
            part.training = False
        torch.set_num_threads(threads or old_threads)
        with torch.no_grad():
            yield
    finally:
        torch.set_num_threads(old_threads)
        for part, training in modes.items():
            part.training = training


class _HostClock:
    def stamp(self) -> Any:
        return time.monotonic_ns()

    def wait(self) -> None:
        pass

    def between_ms(self, start: Any, end: Any) -> float:
        return (end - start) / 1e6


class _CudaClock:
    def __init__(self, torch: Any, device: Any) -> None:
        self._cuda, self._device = torch.cuda, device

    def stamp(self) -> Any:
        event = self._cuda.Event(enable_timing=True)
        event.record(self._cuda.current_stream(self._device))
        return event

    def wait(self) -> None:
        self._cuda.synchronize(self._device)

    def between_ms(self, start: Any, end: Any) -> float:
        return start.elapsed_time(end)


def _profile_module(torch: Any, module: Any, call: partial[Any], name: str, job: Job) -> Profile:
    given = {str(key): x for key, x in (*enumerate(call.args), *call.keywords.items()) if torch.is_tensor(x)}
    weights = [x for x in module.state_dict().values() if torch.is_tensor(x)]
    devices = {x.device for x in (*given.values(), *weights) if x.device.type != "cpu"}
    if len(devices) > 1 or any(each.type != "cuda" for each in devices):
        raise InputError(
            f"{name}: is on {', '.join(map(str, devices))}; the CPU or one CUDA GPU can be timed"
        )
    device = next(iter(devices), None)
    clock = _CudaClock(torch, device) if device else _HostClock()

    def step(number: int, metrics: Metrics) -> None:
        start_ns = time.monotonic_ns()
        with metrics.timing(STAGE):
            start = clock.stamp()
            call()
            end = clock.stamp()
            clock.wait()
        if device:
            session.trace.add(f"{STAGE}{GPU}compute", start_ns, round(clock.between_ms(start, end) * 1e6))

    if device:
        torch.cuda.reset_peak_memory_stats(device)
    with Session(job) as session:
        session.repeat(step)
    facts = ModelFacts(
        name=name,
        sha256=_weights_hash(torch, weights),
        backend=f"torch on {device or 'cpu'}",
        precision=next((_type_of(x) for x in weights if x.is_floating_point()), None),
        threads=None if device else torch.get_num_threads(),
        inputs={key: f"{'x'.join(map(str, x.shape))} {_type_of(x)}".strip() for key, x in given.items()},
    )
    scope = (
        _scope("when the GPU has finished", "none count: inputs and outputs stay on the GPU")
        if device
        else _scope("when it returns", COPIES[False])
    )
    profile = session.profile_of_calls(
        False, kind="module", name=name, models=[facts], settings={}, scope=scope
    )
    if device:
        profile.machine.gpu = torch.cuda.get_device_name(device)
        profile.memory.gpu_mb = round(torch.cuda.max_memory_allocated(device) / MB, 1)
    compiled = any(isinstance(x, torch.jit.ScriptModule) or hasattr(x, "_orig_mod") for x in module.modules())
    if job.layers and compiled:
        profile.notes.append("A scripted or compiled module cannot be timed by layer.")
    elif job.layers:
        timed = medians([_layers(module, call, clock) for _ in range(WARM_UP + RUNS)])
        profile.layers = [
            Layer(model=name, name=x, operator=op, median_ms=round(ms, 4)) for x, op, ms in timed
        ]
    return profile


def _layers(module: Any, call: Callable[[], object], clock: _HostClock | _CudaClock) -> list[Timed]:
    """Each module's own time, without its children's."""
    inside: list[tuple[str, str]] = []
    marks: list[tuple[Any, tuple[str, str] | None]] = []  # each with the module that runs from then on

    def mark(entered: tuple[str, str] | None, *_: object) -> None:
        if entered:
            inside.append(entered)
        else:
            inside.pop()
        marks.append((clock.stamp(), inside[-1] if inside else None))

    with ExitStack() as hooks:
        for path, part in module.named_modules():
            hooks.enter_context(
                part.register_forward_pre_hook(partial(mark, (path or "(itself)", type(part).__name__)))
            )
            hooks.enter_context(part.register_forward_hook(partial(mark, None), always_call=True))
        call()
    clock.wait()

    return [(*owner, clock.between_ms(start, end)) for (start, owner), (end, _) in pairwise(marks) if owner]


def _type_of(tensor: Any) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def _weights_hash(torch: Any, weights: list[Any]) -> str:
    digest = hashlib.sha256()
    for weight in weights:
        plain = weight.dequantize() if weight.is_quantized else weight.to_dense()
        digest.update(plain.cpu().contiguous().reshape(-1).view(torch.uint8).numpy())
    return digest.hexdigest()
