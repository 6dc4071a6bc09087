"""The changes that win accuracy back from low precision, in the order of what each wins for its cost."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

from kerbsight_export.precision.int8 import Quantiser
from kerbsight_export.precision.placement import Placement

Kind = Literal["float", "equalise"]
# Repairs are cheap until they take this share of the work, or of the layers' fused kernels.
CHEAP_WORK, CHEAP_FUSIONS = 0.2, 0.15


@dataclass(frozen=True)
class Repair:
    kind: Kind
    names: tuple[str, ...]  # the layers that stay in float, or the tensors that are equalised
    cost: float  # as a share of what is cheap


def named(repairs: Iterable[Repair], kind: Kind) -> list[str]:
    return [name for repair in repairs if repair.kind == kind for name in repair.names]


def float_repairs(sensitivity: Mapping[str, float], work: Mapping[str, int]) -> list[Repair]:
    """For FP16: layers to keep in FP32, up to half of the work."""
    total = max(sum(work.values()), 1)
    ranked = sorted(work, key=lambda name: -sensitivity[name] / (work[name] / total + 1 / len(work)))
    return _within([Repair("float", (x,), work[x] / total / CHEAP_WORK) for x in ranked], work, total / 2)


def int8_repairs(
    quantiser: Quantiser,
    placement: Placement,
    sensitivity: Mapping[str, float],
    work: Mapping[str, int],
    spare_work: float,
) -> list[Repair]:
    """Equalising a tensor parts one convolution from its quantiser. A float layer loses its own INT8, and
    those before it write FP16.
    """
    one_fusion = 1 / (CHEAP_FUSIONS * len(sensitivity))
    total = max(sum(work.values()), 1)
    benefits: dict[Repair, float] = {}
    for group in placement.groups:
        layers = [layer.node.name for layer in group.layers]
        origins = tuple(name for name in group.origins if name in quantiser.unequalised)
        removed = quantiser.equalisation_benefit(group, origins) if origins else 0
        if removed:
            skips = sum(placement.group_of[skip] is group for skip, _ in placement.skips.values())
            equalise = Repair("equalise", origins, (len(origins) + 2 * skips) * one_fusion)
            benefits[equalise] = removed * sum(sensitivity[name] for name in layers)
        for name in layers:
            cost = max((1 + len(group.origins) / 2) * one_fusion, work[name] / total / CHEAP_WORK)
            benefits[Repair("float", (name,), cost)] = (1 - removed * (removed > 0.5)) * sensitivity[name]
    return _within(sorted(benefits, key=lambda repair: -benefits[repair] / repair.cost), work, spare_work)


def _within(ranked: Iterable[Repair], work: Mapping[str, int], spare_work: float) -> list[Repair]:
    """The repairs in their order, without those that would overdraw the spare multiply-adds."""
    kept = []
    for repair in ranked:
        if (needed := sum(work[name] for name in named([repair], "float"))) <= spare_work:
            kept.append(repair)
            spare_work -= needed
    return kept
