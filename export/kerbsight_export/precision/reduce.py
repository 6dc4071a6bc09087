"""From FP32 to the INT8 or FP16 graph that goes before the gate."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import onnx

from kerbsight_export.datasets.dataset import Sample
from kerbsight_export.graph.layers import multiply_adds
from kerbsight_export.precision import fp16
from kerbsight_export.precision.int8 import Quantiser, Recipe
from kerbsight_export.precision.search import Search
from kerbsight_export.precision.statistics import Statistics, collect
from kerbsight_export.precision.weights import find_layers
from kerbsight_runtime.base.errors import GateError
from kerbsight_runtime.base.progress import tracked
from kerbsight_runtime.models.agreement import feeds_for
from kerbsight_runtime.models.graphs import GraphView
from kerbsight_runtime.models.integer_kernels import with_integer_kernels
from kerbsight_runtime.models.runners import Tensors

MIN_INT8_SHARE = 0.5
GOOD_INT8_SHARE = 0.8  # the search goes below this only if it must
# The first that reaches the target is taken. Balancing comes last, because it adds work to the graph.
RECIPES = (
    Recipe("min-max"),
    Recipe("percentile", correct_weights=True),
    Recipe("MSE", correct_weights=True),
    Recipe("MSE", correct_weights=True, equalise_channels=True),
    Recipe("min-max", correct_weights=True, equalise_channels=True),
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


def to_int8(view: GraphView, samples: Sequence[Sample], search: Search) -> Reduced:
    """The search's images join the calibration only afterwards, so that it sees what clipping costs."""
    layers = find_layers(view)
    stats = empty_statistics(view)
    collect(
        view.model, stats, _feeds([x for x in samples if x not in search.samples], search), search.threads
    )
    losses = {}
    for recipe in RECIPES:
        graph = with_integer_kernels(Quantiser(view, stats, recipe).write(layers))
        losses[recipe] = search.loss(graph, f"Trying {recipe}")
        if losses[recipe] <= search.target:
            break
    best = min(losses, key=losses.__getitem__)
    kept = [] if losses[best] <= search.target else _float_layers(view, Quantiser(view, stats, best), search)
    collect(view.model, stats, _feeds(search.samples, search), search.threads)
    graph = Quantiser(view, stats, best).write(set(layers) - set(kept))
    return Reduced(graph, str(best), kept, {str(recipe): loss for recipe, loss in losses.items()})


def empty_statistics(view: GraphView) -> dict[tuple[str, int], Statistics]:
    inputs = (layer.data for layer in find_layers(view).values())
    return {(name, axis): Statistics(view.specs[name].shape[axis]) for name, axis in inputs}


def _float_layers(view: GraphView, quantiser: Quantiser, search: Search) -> list[str]:
    all_work = multiply_adds(view)
    work = {name: all_work[name] for name in find_layers(view)}
    possible, total = sum(work.values()), sum(all_work.values())
    spare_work = possible - GOOD_INT8_SHARE * total, possible - MIN_INT8_SHARE * total
    return search.fewest_in_float(
        lambda chosen: with_integer_kernels(quantiser.write(chosen)), work, spare_work
    )


def _feeds(samples: Sequence[Sample], search: Search) -> Iterator[Tensors]:
    for sample in tracked(samples, "Calibrating", search.progress):
        yield feeds_for(search.reference, sample.images())


def to_fp16(view: GraphView, samples: Sequence[Sample], search: Search) -> Reduced:
    kept, all_work = fp16.out_of_range(view, _feeds(samples, search), search.threads), multiply_adds(view)
    work = {name: all_work.get(name, 0) for name in fp16.convertible(view) if name not in kept}
    method = f"{len(kept)} layers are beyond FP16's range"

    def simulated(chosen: Collection[str]) -> onnx.ModelProto:
        return fp16.as_on_a_gpu(fp16.to_half(view, chosen))

    loss = search.loss(simulated(work), "Trying FP16")
    if loss > search.target and work:
        kept += search.fewest_in_float(simulated, work, (sum(work.values()) / 5, sum(work.values()) / 2))
    return Reduced(fp16.to_half(view, set(work) - set(kept)), method, kept, {"FP16 within its range": loss})
