"""From FP32 to the INT8 or FP16 graphs that go before the gate, the quickest first."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

import onnx

from kerbsight_export.calibration_data import spread
from kerbsight_export.datasets.dataset import Sample
from kerbsight_export.graph.layers import multiply_adds
from kerbsight_export.precision import fp16, ranges
from kerbsight_export.precision.int8 import Quantiser, measured_tensors
from kerbsight_export.precision.placement import Placement
from kerbsight_export.precision.repairs import Repair, float_repairs, int8_repairs, named
from kerbsight_export.precision.search import Search
from kerbsight_export.precision.statistics import activations, collect
from kerbsight_export.precision.weights import find_layers
from kerbsight_runtime.base.errors import GateError
from kerbsight_runtime.base.progress import tracked
from kerbsight_runtime.models.agreement import feeds_for
from kerbsight_runtime.models.graphs import GraphView
from kerbsight_runtime.models.runners import Tensors

MIN_INT8_SHARE = 0.5
BIAS_IMAGES = 32


@dataclass(frozen=True, eq=False)
class Reduced:
    graph: onnx.ModelProto
    method: str
    float_layers: list[str]  # those kept for accuracy's sake
    trials: dict[str, float]  # what each step lost on the search's images
    equalised: list[str] = field(default_factory=list)  # the tensors that have a step of their own for it


def _check_int8_share(view: GraphView, layers: Collection[str], name: str) -> None:
    work = multiply_adds(view)
    share = sum(work[layer] for layer in layers) / max(sum(work.values()), 1)
    if share < MIN_INT8_SHARE:
        raise GateError(
            f"{name}: only {share:.0%} of its multiply-adds are in layers that INT8 can take; use fp16"
        )


def to_int8(view: GraphView, samples: Sequence[Sample], search: Search) -> Iterator[Reduced]:
    """The search's images join the calibration only afterwards, so that it sees what clipping costs."""
    _check_int8_share(view, find_layers(view), search.reference.name)
    calibration = [x for x in samples if x not in search.samples]
    # What FP16 cannot hold, INT8 cannot either. No verdict follows this search, so it keeps to its target.
    halved = next(to_fp16(view, calibration, search.without_labels()))
    wide = _in_fp32(view, search).union(halved.float_layers)
    layers = {name: layer for name, layer in find_layers(view).items() if name not in wide}
    _check_int8_share(view, layers, search.reference.name)
    placement = Placement(view, layers)
    early = measured_tensors(view, placement)
    collect(view.model, early, _feeds(calibration, search), search.threads)
    final = {tensor: stats.copy() for tensor, stats in early.items()}
    collect(view.model, final, _feeds(search.samples, search), search.threads)

    # Judged with every tensor equalised, since one uneven tensor would drown the estimators' differences.
    losses = {}
    for estimator in ranges.ESTIMATORS:
        trial = Quantiser(view, placement, early, estimator)
        losses[estimator] = search.loss(trial.write(layers, trial.unequalised), f"Trying {estimator} ranges")
        if losses[estimator] <= search.target:
            break
    best = min(losses, key=losses.__getitem__)
    trial, quantiser = (Quantiser(view, placement, stats, best) for stats in (early, final))
    work = multiply_adds(view)
    spare_work = sum(work[name] for name in layers) - MIN_INT8_SHARE * sum(work.values())

    def write(repairs: Collection[Repair]) -> onnx.ModelProto:
        return trial.write(set(layers) - set(named(repairs, "float")), named(repairs, "equalise"))

    def rank() -> list[Repair]:
        sensitivity = search.sensitivity({name: work[name] for name in layers}, trial.write)
        return int8_repairs(trial, placement, sensitivity, work, spare_work)

    for repairs, plain_loss in search.choices(write, rank):
        trials = {f"{name} ranges, all equalised": loss for name, loss in losses.items()}
        kept = halved.float_layers + named(repairs, "float")
        equalised = named(repairs, "equalise")
        inputs = [layer.data[0] for layer in layers.values()]
        values = activations(view.model, inputs, _feeds(spread(samples, BIAS_IMAGES), search), search.threads)
        graph = quantiser.write(set(layers) - set(kept), equalised, quantiser.mean_errors(values, equalised))
        graph = fp16.with_fp16_around(graph, wide)
        yield Reduced(graph, f"{best} ranges", kept, trials | {f"{best} ranges": plain_loss}, equalised)


def _in_fp32(view: GraphView, search: Search) -> set[str]:
    """The nodes after a detector's last layers. FP16 would round its boxes to half a pixel."""
    if search.reference.task != "detection" and search.reference.preset.decoder != "instance-masks":
        return set()
    layers, early = find_layers(view), set()
    for node in reversed(view.nodes):
        if node.name in layers or any(x.name in early for name in node.output for x in view.consumers[name]):
            early.add(node.name)
    return {node.name for node in view.nodes} - early


def _feeds(samples: Sequence[Sample], search: Search) -> Iterator[Tensors]:
    for sample in tracked(samples, "Calibrating", search.progress):
        yield feeds_for(search.reference, sample.images())


def to_fp16(view: GraphView, samples: Sequence[Sample], search: Search) -> Iterator[Reduced]:
    beyond = fp16.out_of_range(view, _feeds(samples, search), search.threads)
    all_work, wide = multiply_adds(view), _in_fp32(view, search).union(beyond)
    work = {name: all_work.get(name, 0) for name in fp16.convertible(view) if name not in wide}

    def simulated(chosen: Collection[str]) -> onnx.ModelProto:
        return fp16.as_on_a_gpu(fp16.to_half(view, chosen))

    for repairs, plain_loss in search.choices(
        lambda chosen: simulated(set(work) - set(named(chosen, "float"))),
        lambda: float_repairs(search.sensitivity(work, simulated), work) if work else [],
    ):
        kept = named(repairs, "float")
        yield Reduced(
            fp16.to_half(view, set(work) - set(kept)),
            f"{len(beyond)} layers are beyond FP16's range",
            beyond + kept,
            {"FP16 within its range": plain_loss},
        )
