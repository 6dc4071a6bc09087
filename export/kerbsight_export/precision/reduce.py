"""From FP32 to the INT8 or FP16 graph that goes before the gate."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass

import onnx

from kerbsight_export.graph.layers import multiply_adds
from kerbsight_export.precision import fp16, statistics
from kerbsight_export.precision.int8 import Quantiser, Recipe
from kerbsight_export.precision.search import Search
from kerbsight_export.precision.weights import find_layers
from kerbsight_runtime.errors import GateError
from kerbsight_runtime.models.graphs import GraphView
from kerbsight_runtime.models.integer_kernels import with_integer_kernels
from kerbsight_runtime.models.runners import Tensors

MIN_INT8_SHARE = 0.5
GOOD_INT8_SHARE = 0.8  # the search goes below this only if it must
# The first that reaches the target is taken. Balancing comes last, because it adds work to the graph.
RECIPES = (
    Recipe("largest value"),
    Recipe("percentile", correct_weights=True),
    Recipe("least error", correct_weights=True),
    Recipe("least error", correct_weights=True, balance_channels=True),
    Recipe("largest value", correct_weights=True, balance_channels=True),
)


@dataclass(frozen=True, eq=False)
class Reduced:
    graph: onnx.ModelProto
    method: str
    float_layers: list[str]  # those kept for accuracy's sake
    trials: dict[str, float]  # what each step lost on the search's images


def check_int8_share(view: GraphView, name: str) -> None:
    work = multiply_adds(view)
    share = sum(work[layer] for layer in find_layers(view)) / max(sum(work.values()), 1)
    if share < MIN_INT8_SHARE:
        raise GateError(
            f"{name}: only {share:.0%} of its multiply-adds have stored weights that INT8 can take; use fp16"
        )


def to_int8(view: GraphView, inputs: Iterable[Tensors], search: Search) -> Reduced:
    layers, all_work = find_layers(view), multiply_adds(view)
    stats = statistics.collect(view.model, (layer.data for layer in layers.values()), inputs, search.threads)
    losses = {}
    for recipe in RECIPES:
        graph = Quantiser(view, stats, recipe).write(layers)
        losses[recipe] = search.loss(with_integer_kernels(graph), f"Trying {recipe}")
        trials = {str(recipe): loss for recipe, loss in losses.items()}
        if losses[recipe] <= search.target:
            return Reduced(graph, str(recipe), [], trials)
    best = min(losses, key=losses.__getitem__)
    quantiser, work = Quantiser(view, stats, best), {name: all_work[name] for name in layers}
    possible, total = sum(work.values()), sum(all_work.values())
    spare_work = possible - GOOD_INT8_SHARE * total, possible - MIN_INT8_SHARE * total
    kept = search.fewest_in_float(
        lambda chosen: with_integer_kernels(quantiser.write(chosen)), work, spare_work
    )
    return Reduced(quantiser.write(set(layers) - set(kept)), str(best), kept, trials)


def to_fp16(view: GraphView, inputs: Iterable[Tensors], search: Search) -> Reduced:
    kept, all_work = fp16.out_of_range(view, inputs, search.threads), multiply_adds(view)
    work = {name: all_work.get(name, 0) for name in fp16.convertible(view) if name not in kept}
    method = f"{len(kept)} layers are beyond FP16's range"

    def simulated(chosen: Collection[str]) -> onnx.ModelProto:
        return fp16.as_on_a_gpu(fp16.to_half(view, chosen))

    loss = search.loss(simulated(work), "Trying FP16")
    if loss > search.target and work:
        kept += search.fewest_in_float(simulated, work, (sum(work.values()) / 5, sum(work.values()) / 2))
    return Reduced(fp16.to_half(view, set(work) - set(kept)), method, kept, {"FP16 within its range": loss})
