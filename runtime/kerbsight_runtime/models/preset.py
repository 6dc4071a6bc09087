"""A preset says, as data, how to feed a model and how to read its outputs."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.base.files import PathLike, read_text
from kerbsight_runtime.base.yaml_file import read_yaml, validate

PRESETS = Path(__file__).with_name("presets")
CLASS_LISTS = Path(__file__).with_name("classes")
MAX_SIDE = 16384
MAX_CLASSES = 65536

Role = Literal["image", "left", "right", "pair", "half_left", "half_right", "size", "mask"]
Task = Literal["detection", "segmentation", "stereo", "embedding", "raw"]
Side = Annotated[int, Field(gt=0, le=MAX_SIDE)]
Positive = Annotated[float, Field(gt=0)]


class Record(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, protected_namespaces=())


class ImageFormat(Record):
    """Each value becomes (pixel / divide - mean) / std, after the resize and the padding."""

    resize: Literal["stretch", "letterbox", "pad"] = "stretch"  # pad shrinks only what does not fit
    align: Literal["centre", "top-left", "bottom-left"] = "centre"
    rounding: Literal["nearest", "down"] = "nearest"
    fill: Annotated[int, Field(ge=0, le=255)] | Literal["edge"] = 114
    colour: Literal["rgb", "bgr", "grey"] = "rgb"
    layout: Literal["nchw", "nhwc"] = "nchw"
    divide: Positive = 255
    mean: tuple[float, float, float] = (0, 0, 0)
    std: tuple[Positive, Positive, Positive] = (1, 1, 1)
    size: tuple[Side, Side] | None = None  # width and height for a source that leaves them open

    @property
    def channels(self) -> int:
        return 1 if self.colour == "grey" else 3


class Preset(Record):
    version: Literal[1] = 1
    name: str
    decoder: str
    task: Task | None = None  # only for a decoder that is a plain function, which does not say
    options: dict[str, Any] = {}  # the decoder's keyword arguments
    image: ImageFormat = ImageFormat()
    inputs: tuple[Role, ...] = ("image",)  # in the graph's order
    named_inputs: dict[str, Role] = {}  # an input with one of these names has that role, wherever it stands
    outputs: tuple[int | str, ...] = (0,)  # positions, names or "middle"
    classes: Annotated[tuple[str, ...], Field(max_length=MAX_CLASSES)] = ()
    walkable: tuple[str, ...] = ()  # the classes that a vehicle may drive on, of those that the model has
    min_score: Annotated[float, Field(ge=0, le=1)] = 0.25
    nms_iou: Annotated[float, Field(gt=0, le=1)] | None = None
    max_detections: Annotated[int, Field(gt=0)] = 300

    @field_validator("classes", mode="before")
    @classmethod
    def _names(cls, value: Any) -> Any:
        return class_names(value) if isinstance(value, str | list | dict) else value

    def but(self, **changes: Any) -> Preset:
        return validate({**self.model_dump(), **changes}, Preset, f"preset {self.name}")


def preset_names() -> list[str]:
    return sorted(path.stem for path in PRESETS.glob("*.yaml"))


def load_preset(source: PathLike | Preset) -> Preset:
    """A built-in preset by name, or a YAML file, which may start from a built-in one with `base`."""
    if isinstance(source, Preset):
        return source
    if str(source).lower() in preset_names():
        path = PRESETS / f"{str(source).lower()}.yaml"
    elif (path := Path(source)).suffix.lower() not in (".yaml", ".yml"):
        raise InputError(f"no preset {str(source)!r}; give a YAML file or one of {', '.join(preset_names())}")
    return validate({"name": path.stem, **_fields(path)}, Preset, str(path))


def written_keys(source: PathLike | Preset) -> frozenset[str]:
    """The keys that a user's own preset sets, with those under `image` as "image.mean" and so on."""
    if isinstance(source, Preset):
        fields = source.model_dump()
    else:
        fields = {} if str(source).lower() in preset_names() else read_yaml(source)
    return frozenset([*fields, *(f"image.{key}" for key in fields.get("image", {}))])


def _fields(path: Path) -> dict[str, Any]:
    fields = read_yaml(path)
    if not isinstance(fields, dict):
        raise InputError(f"{path}: a preset is a mapping with keys such as base, decoder and image")
    if (name := fields.pop("base", None)) is None:
        return fields
    if str(name).lower() not in preset_names():
        raise InputError(f"{path}: base {name!r} is not one of {', '.join(preset_names())}")
    base = _fields(PRESETS / f"{name.lower()}.yaml")
    if fields.get("decoder", base["decoder"]) != base["decoder"]:
        base.pop("options", None)
    for key in ("image", "options"):
        if isinstance(fields.get(key), dict):
            fields[key] = {**base.get(key, {}), **fields[key]}
    return {**base, **fields}


def first_problem(error: ValidationError) -> str:
    problem = error.errors()[0]
    return f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}".removeprefix(": ")


def class_lists() -> list[str]:
    return sorted(path.stem for path in CLASS_LISTS.glob("*.txt"))


def class_names(value: str | list[Any] | dict[Any, Any]) -> tuple[str, ...]:
    """Names from a built-in list's name, a list, or a mapping from id to name."""
    if isinstance(value, str):
        if value.lower() not in (known := class_lists()):
            raise InputError(f"no class list {value!r}; the built-in ones are {', '.join(known)}")
        return tuple(read_text(CLASS_LISTS / f"{value.lower()}.txt").splitlines())
    if isinstance(value, dict):
        if not all(str(key).isdecimal() and int(key) < MAX_CLASSES for key in value):
            raise InputError(f"class ids must be whole numbers from 0 to {MAX_CLASSES - 1}")
        by_id = {int(key): name for key, name in value.items()}
        value = [by_id.get(index, index) for index in range(max(by_id, default=-1) + 1)]
    if any(isinstance(name, bool) or not isinstance(name, str | int) for name in value):
        raise InputError("each class name must be text; put quotes around names such as yes, no and null")
    return tuple(map(str, value))
