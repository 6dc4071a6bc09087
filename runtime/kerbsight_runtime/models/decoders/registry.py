"""Decoders turn a model's output tensors into a result in the image's pixels."""

from __future__ import annotations

import functools
import inspect
import os
import pkgutil
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any, TypeVar, get_args, get_type_hints

import numpy as np
from pydantic import TypeAdapter, ValidationError

from kerbsight_runtime import _tensors
from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.models.preprocess import Placement
from kerbsight_runtime.models.preset import Preset, Task, first_problem
from kerbsight_runtime.types.results import Detections, Disparity, Segmentation

Function = TypeVar("Function", bound=Callable[..., Any])

MAX_NMS_CANDIDATES = 3000
ENTRY_POINTS = "kerbsight.decoders"
TRUSTED = "KERBSIGHT_DECODERS"  # the variable that names functions to import, with commas between
_RESULTS: dict[Any, Task] = {Detections: "detection", Segmentation: "segmentation", Disparity: "stereo"}
_DECODERS: dict[str, tuple[Task | None, Callable[..., Any]]] = {}


@dataclass(frozen=True, eq=False)
class DecodeContext:
    """What a decoder knows besides the tensors."""

    preset: Preset
    placement: Placement
    images: Sequence[np.ndarray]

    def names(self, count: int) -> tuple[str, ...]:
        """The names of a model that has `count` classes. Without a list they are the ids."""
        known = self.preset.classes
        if known and len(known) != count:
            raise InputError(
                f"the output has {count} classes, but there are {len(known)} class names; "
                "check the preset, or name the classes with --classes"
            )
        return known or _numbers(count)

    def best_boxes(self, xyxy: np.ndarray, scores: np.ndarray, class_ids: np.ndarray) -> np.ndarray:
        """The indices of the boxes that are left after the threshold and suppression, best first."""
        preset = self.preset
        order = np.flatnonzero(scores >= preset.min_score)
        order = order[np.argsort(-scores[order], kind="stable")]
        if len(order) and scores[order[0]] > 1.01:
            raise InputError(f"a score of {scores[order[0]]:.3g} is not a probability")
        if preset.nms_iou is not None and len(order) > 1:
            order = order[:MAX_NMS_CANDIDATES]
            boxes, ids = np.ascontiguousarray(xyxy[order], np.float64), class_ids[order].astype(np.int64)
            order = order[_tensors.suppress(boxes, ids, preset.nms_iou, preset.max_detections)]
        return order[: preset.max_detections]

    def detections(self, xyxy: np.ndarray, scores: np.ndarray, class_ids: np.ndarray) -> Detections:
        """Threshold, suppress, sort and name boxes that are given as corners in the network's pixels."""
        preset, placement = self.preset, self.placement
        order = self.best_boxes(xyxy, scores, class_ids)
        boxes = (xyxy[order] - placement.offset * 2) / (placement.scale * 2)
        boxes = np.minimum(np.maximum(boxes, 0), placement.image * 2).astype(np.float32)
        inside = (boxes[:, 2] > boxes[:, 0]) & (boxes[:, 3] > boxes[:, 1])
        order = order[inside]
        ids = class_ids[order].astype(np.int64)
        if len(ids) and (ids.min() < 0 or (preset.classes and ids.max() >= len(preset.classes))):
            raise InputError(f"class ids run from {ids.min()} to {ids.max()}, beyond the class names")
        names = tuple(preset.classes[i] if preset.classes else str(i) for i in ids.tolist())
        return Detections(boxes[inside], scores[order].astype(np.float32), ids, names)


@functools.lru_cache(maxsize=8)
def _numbers(count: int) -> tuple[str, ...]:
    return tuple(map(str, range(count)))


def decoder(name: str, task: Task) -> Callable[[Function], Function]:
    """Register `function(outputs, context, *, option=default, ...)` for presets to name."""
    if task not in get_args(Task):
        raise InputError(f"decoder {name!r}: the task must be one of {', '.join(get_args(Task))}")

    def register(function: Function) -> Function:
        if name in _DECODERS and _DECODERS[name][1].__module__ != function.__module__:
            raise InputError(f"decoder {name!r} is already registered by {_DECODERS[name][1].__module__}")
        _DECODERS[name] = (task, function)
        return function

    return register


def import_decoder(target: str) -> Task | None:
    """Register "package.module:function", also from the working folder. Returns its task, if it says."""
    sys.path.insert(0, here := str(Path.cwd()))
    try:
        function = pkgutil.resolve_name(target)
        if not inspect.isfunction(function):
            raise TypeError("expected package.module:function")
        returned = get_type_hints(function).get("return")
    except Exception as error:  # the user's own code
        raise InputError(f"decoder {target}: {type(error).__name__}: {error}") from error
    finally:
        sys.path.remove(here)
    name = next((name for name, (_, each) in _DECODERS.items() if each is function), target)
    _DECODERS[target] = _DECODERS.get(name, (_RESULTS.get(returned), function))
    return _DECODERS[target][0]


def bind_decoder(preset: Preset) -> tuple[Task, functools.partial[Any]]:
    """The preset's decoder with its options checked. A file alone never has a module imported."""
    if preset.decoder not in _DECODERS:
        for entry in entry_points(group=ENTRY_POINTS, name=preset.decoder):
            entry.load()
        for target in os.environ.get(TRUSTED, "").replace(",", " ").split():
            import_decoder(target)
    if preset.decoder not in _DECODERS:
        remedy = (
            f"if you trust that code, give --decoder {preset.decoder} or set {TRUSTED} to it"
            if ":" in preset.decoder
            else f"there are {', '.join(sorted(_DECODERS))}, and --decoder module:function adds your own"
        )
        raise InputError(f"no decoder {preset.decoder!r} is registered; {remedy}")
    task, function = _DECODERS[preset.decoder]
    if not (task := task or preset.task):
        raise InputError(f"decoder {preset.decoder} names no task; annotate what it returns, or set task")
    known, hints = (
        list(inspect.signature(function).parameters)[2:],
        get_type_hints(function, include_extras=True),
    )
    options = {}
    for key, value in preset.options.items():
        if key not in known:
            raise InputError(
                f"decoder {preset.decoder} has no option {key!r}; it has {', '.join(known) or 'none'}"
            )
        try:
            options[key] = TypeAdapter(hints.get(key, Any)).validate_python(value)
        except ValidationError as error:
            raise InputError(f"options.{key}: {first_problem(error)}") from error
    return task, functools.partial(function, **options)


def expect(outputs: Sequence[np.ndarray], *shapes: tuple[int | str, ...]) -> None:
    """Check the outputs' shapes. A word stands for any length, the same wherever it appears."""
    lengths: dict[int | str, int] = {}
    fits = len(outputs) == len(shapes) and all(
        output.ndim == len(shape)
        and all(
            got == (want if isinstance(want, int) else lengths.setdefault(want, got))
            for got, want in zip(output.shape, shape, strict=True)
        )
        for output, shape in zip(outputs, shapes, strict=True)
    )
    if not fits:
        wanted = " and ".join(f"[{', '.join(map(str, shape))}]" for shape in shapes)
        raise InputError(
            f"it reads {wanted}, but the model gives {' and '.join(str(list(o.shape)) for o in outputs)}"
        )
