"""The preset for a source: the user's word first, then the model's own, then the built-in preset's."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from kerbsight_export.sources.source import Source
from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.base.files import PathLike
from kerbsight_runtime.models.decoders.registry import bind_decoder, import_decoder
from kerbsight_runtime.models.preset import Preset, load_preset, written_keys

_TAKE_EXTRA = ("class-scores", "final-boxes")


@dataclass(frozen=True)
class Choice:
    preset: Preset
    taken: dict[str, Any]  # from the model, for the report
    written: frozenset[str]  # the keys that the user set, such as "outputs" and "image.mean"


def choose_preset(
    source: Source, given: PathLike | Preset | None, classes: Sequence[str], decoder: str | None
) -> Choice:
    stated, taken = source.stated, dict[str, Any]()
    if not (
        named := given or stated.preset or (decoder and Preset(name=decoder, decoder=decoder, outputs=()))
    ):
        raise InputError(
            f"{source.name}: {stated.unsupported}; --preset raw exports its tensors"
            if stated.unsupported
            else f"{source.name}: does not say how it is fed and decoded; give a --preset, such as yolox"
        )
    preset, written = load_preset(named), written_keys(given) if given else frozenset[str]()
    if not given and stated.preset:
        taken["preset"] = preset.name
    if decoder:
        preset = _with_decoder(preset, decoder)
    elif stated.unsupported and preset.decoder in (*_TAKE_EXTRA, "objectness-rows"):
        raise InputError(f"{source.name}: {stated.unsupported}; --preset raw exports its tensors")
    image = {key: value for key, value in stated.image.items() if f"image.{key}" not in written}
    changes: dict[str, Any] = {"image": preset.image.model_dump() | image}
    if stated.extra and preset.decoder in _TAKE_EXTRA:
        changes["options"] = {"extra": stated.extra} | preset.options
    if stated.nms_iou and "nms_iou" not in written:
        changes["nms_iou"] = taken["nms_iou"] = stated.nms_iou
    names = tuple(classes or stated.classes or preset.classes)
    if stated.classes and not classes:
        taken["classes"] = len(names)
    if preset.decoder == "instance-masks" and names and names[0] != "background":
        names = ("background", *names)
    return Choice(preset.but(classes=names, **changes), taken | image, written)


def _with_decoder(preset: Preset, target: str) -> Preset:
    """The preset still says how the model is fed. A function that names no task has that of the preset."""
    task = import_decoder(target) or preset.task
    if preset.decoder != target:
        own_task, own = bind_decoder(preset)
        same = own.func is bind_decoder(preset.but(decoder=target, options={}, task=own_task))[1].func
        preset = preset.but(decoder=target, options=preset.options if same else {})
        task = task or own_task
    if not task:
        raise InputError(
            f"decoder {target}: its task is unknown; annotate what it returns, such as -> ks.Detections"
        )
    return preset.but(task=task)
