"""What Ultralytics and YOLOv5 write into an ONNX file. Its Python literals are only parsed."""

from __future__ import annotations

import ast
import math
from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import BaseModel, PositiveInt, ValidationError

from kerbsight_export.sources.source import Stated
from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.models.preset import class_names, first_problem

MAX_TEXT = 2**20
MASK_COEFFICIENTS = 32  # where the prototypes' shape is open
_LITERALS = ("names", "imgsz", "args", "end2end", "kpt_shape", "channels", "stride")
_ROTATED = "is an -obb model, whose boxes are rotated, and Kerbsight's detections are upright"


class YoloFacts(BaseModel):
    """Under Ultralytics' own names."""

    names: list[Any] | dict[Any, Any] = []
    task: str | None = None
    head: str = ""
    description: str = ""
    imgsz: tuple[PositiveInt, PositiveInt] | None = None  # height and width
    args: dict[str, Any] = {}
    end2end: bool = False
    kpt_shape: list[PositiveInt] = []
    channels: int = 3
    stride: Any = None


def read_facts(entries: Mapping[str, str], name: str) -> YoloFacts:
    """Other tools use some of these keys in their own ways, so without a class list none is read."""
    fields: dict[str, Any] = dict(entries) if "names" in entries else {}
    for key in fields.keys() & _LITERALS:
        try:
            fields[key] = ast.literal_eval(entries[key][:MAX_TEXT])
        except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError) as error:
            what = "class names" if key == "names" else key
            raise InputError(f"{name}: its metadata does not hold plain values as {what}") from error
    try:
        return YoloFacts(**fields)
    except ValidationError as error:
        raise InputError(f"{name}: in its metadata, {first_problem(error)}") from error


def stated_by(facts: YoloFacts, outputs: Sequence[tuple[int, ...]]) -> Stated:
    """`outputs` are shapes, with -1 for an open length."""
    classes = class_names(facts.names)
    image: dict[str, Any] = {"size": facts.imgsz[::-1]} if facts.imgsz else {}
    image |= {"colour": "grey"} if facts.channels == 1 else {}
    last = outputs[0][-1] if outputs[0] else -1
    if facts.task == "obb":
        return Stated(None, classes, image, unsupported=_ROTATED)
    if facts.task not in ("detect", "segment", "pose"):
        is_yolov5 = facts.task is None and facts.stride and last == 5 + len(classes)
        return Stated("yolov5" if is_yolov5 else None, classes, image)
    family = facts.description.lower().replace("-", "")
    if facts.head == "RTDETRDecoder" or "rtdetr" in family:
        chosen = last == 6 and (facts.head or len(classes) != 2)
        return Stated("rtdetr-ultralytics" if chosen else "rtdetr-ultralytics-scores", classes, image)
    extra = math.prod(facts.kpt_shape) if facts.kpt_shape else 0
    if facts.task == "segment":
        extra = outputs[-1][1] if len(outputs[-1]) == 4 and outputs[-1][1] > 0 else MASK_COEFFICIENTS
    is_final = facts.end2end or facts.args.get("nms") or last == 6 + extra
    if facts.task == "segment":
        return Stated("yolo-seg-end2end" if is_final else "yolo-seg", classes, image, extra)
    generation = next((name for name in ("yolo11", "yolo26") if name in family), "yolov8")
    return Stated("yolov10" if is_final else generation, classes, image, extra)
