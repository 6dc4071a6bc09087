"""The options that follow the '?' in a source's address."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, Field

from kerbsight_runtime.base.addresses import options_of
from kerbsight_runtime.base.yaml_file import ModelT
from kerbsight_runtime.types.frame import Layout

MAX_SIDE_PX = 16384


def _width_and_height(value: Any) -> Any:
    if isinstance(value, str):
        if not (match := re.fullmatch(r"\s*(\d+)\s*[xX×]\s*(\d+)\s*", value)):
            raise ValueError(f"expected a width and height such as 1280x720, not {value!r:.40}")
        return match.groups()
    return value


def _layout(word: Any) -> Any:
    return str(word).lower().replace("_", "-").replace("-and-", "-")


Side = Annotated[int, Field(ge=16, le=MAX_SIDE_PX)]
ImageSize = Annotated[tuple[Side, Side], BeforeValidator(_width_and_height)]


class ViewOptions(BaseModel, extra="forbid", allow_inf_nan=False):
    layout: Annotated[Layout, BeforeValidator(_layout)] | None = None


class FileOptions(ViewOptions):
    fps: float | None = Field(default=None, ge=0.1, le=1000)


class PairOptions(ViewOptions):
    max_skew_ms: float | None = Field(default=None, gt=0, le=1000)
    triggered: bool = False  # both sensors expose together, whatever their time stamps say


class LiveOptions(PairOptions):
    size: ImageSize | None = None  # of each device's whole image
    fps: float | None = Field(default=None, ge=0.1, le=1000)


class SensorOptions(LiveOptions):
    exposure_ms: float | None = Field(default=None, gt=0, le=1000)
    gain: float | None = Field(default=None, ge=0, le=65535)


def paths_of(address: str) -> list[Path]:
    """One path, or two with '|' between. A file may have these characters in its name."""
    return [Path(each) for each in ([address] if _exists(address) else address.partition("?")[0].split("|"))]


def path_options(address: str, model: type[ModelT]) -> ModelT:
    return model() if _exists(address) else options_of(address, model)


def _exists(address: str) -> bool:
    try:
        return Path(address).exists()
    except OSError:
        return False


def take_options(address: str, model: type[ModelT]) -> tuple[str, ModelT]:
    """For an address that may have a query of its own, which keeps what the model does not name."""
    match = re.fullmatch(r"(.*)\?([^?!@|\s]*)", address, re.DOTALL)
    if not match:
        return address, model()
    items = match[2].split("&")
    ours = [item for item in items if item.partition("=")[0].lower() in model.model_fields]
    rest = "?".join(filter(None, (match[1], "&".join(item for item in items if item not in ours))))
    return rest, options_of(f"{address.partition(':')[0]}?{'&'.join(ours)}", model)
