"""An Ultralytics checkpoint, such as best.pt, as a source.

The file is a pickle of the network itself, which could run any code. So it is read with an inert record in
the place of every class and function that it names. Only the records of layers then become layers, and their
constructors do not run.
"""

from __future__ import annotations

import importlib
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

import cv2
import numpy as np
import torch

from kerbsight_export.sources.torch_module import TorchModule, first_line, quiet
from kerbsight_export.sources.ultralytics_metadata import YoloFacts, stated_by
from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.models.runners import TensorSpec

_LAYER_MODULES = ("torch.nn.modules.", "ultralytics.nn.modules.", "ultralytics.nn.tasks.")
_TASKS = {"OBB": "obb", "Pose": "pose", "Segment": "segment", "Detect": "detect", "RTDETRDecoder": "detect"}
_DATA = (bool, int, float, str, type(None), torch.Tensor)


class _Record:
    """Stands for whatever the pickle asks to be made or called."""

    path = ""
    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        self.state = state


def open_checkpoint(path: Path) -> TorchModule | None:
    """None if it holds no network of Ultralytics'."""
    try:
        named = torch.serialization.get_unsafe_globals_in_checkpoint(path)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except Exception:  # not one of torch's archives
        return None
    if any(name.startswith("models.yolo.") for name in named):
        raise InputError(
            f"{path}: needs the code of YOLOv5 or YOLOv7; run its export.py, and export that ONNX"
        )
    if not any(name.startswith("ultralytics.") for name in named):
        return None
    with _ultralytics(path), quiet():
        try:
            with torch.serialization.safe_globals(
                [(type("Record", (_Record,), {"path": x}), x) for x in named]
            ):
                content = torch.load(path, map_location="cpu", weights_only=True)
            network = _revived(content.get("ema") or content["model"]).float().eval()
            return _for_export(network, content.get("train_args") or {}, str(path))
        except Exception as error:  # torch's and Ultralytics' have many kinds
            raise InputError(
                f"{path}: cannot be read as an Ultralytics model: {first_line(error)}"
            ) from error


@contextmanager
def _ultralytics(path: Path) -> Iterator[None]:
    """Its import would look for the internet, store a machine id and change OpenCV's and NumPy's settings."""
    threads = cv2.getNumThreads()
    with tempfile.TemporaryDirectory() as folder, np.printoptions():
        offline = {
            "YOLO_OFFLINE": "1",
            "YOLO_AUTOINSTALL": "0",
            "YOLO_VERBOSE": "0",
            "YOLO_CONFIG_DIR": folder,
        }
        with mock.patch.dict(os.environ, offline):
            try:
                with quiet():
                    importlib.import_module("ultralytics.nn.tasks")
            except ModuleNotFoundError as error:
                raise InputError(
                    f"{path}: is Ultralytics' own format, which needs pip install ultralytics (AGPL-3.0); "
                    "or export the ONNX file that Ultralytics makes of it"
                ) from error
            cv2.setNumThreads(threads)
            yield


def _revived(value: Any) -> Any:
    """Layers, tensors and plain data. Anything else becomes None."""
    if isinstance(value, dict):
        return {key: _revived(each) for key, each in value.items()}
    if isinstance(value, list | tuple) and not isinstance(value, torch.Size):
        return (list if isinstance(value, list) else tuple)(map(_revived, value))
    if not (isinstance(value, _Record) and isinstance(value.state, dict) and "_modules" in value.state):
        return value if isinstance(value, _DATA) else None
    if "layer" not in vars(value):  # a layer may stand in several places
        kind = _layer_class(value.path)
        layer = vars(value)["layer"] = kind.__new__(kind)
        torch.nn.Module.__init__(layer)
        value.state["_modules"].pop("criterion", None)
        for key, each in value.state.items():
            is_own = key in ("_parameters", "_buffers", "_modules") or key not in vars(layer)
            if is_own and not callable(getattr(kind, key, None)):  # a method is never replaced
                vars(layer)[key] = _revived(each)
    return vars(value)["layer"]


def _layer_class(path: str) -> type[torch.nn.Module]:
    module, _, name = path.rpartition(".")
    kind = getattr(sys.modules.get(module), name, None) if f"{module}.".startswith(_LAYER_MODULES) else None
    if not (
        isinstance(kind, type)
        and issubclass(kind, torch.nn.Module)
        and f"{kind.__module__}.".startswith(_LAYER_MODULES)
    ):
        raise ValueError(f"{path} is not a layer of torch or of this ultralytics")
    return kind


def _for_export(network: Any, arguments: dict[str, Any], name: str) -> TorchModule:
    """In the state that Ultralytics' own exporter gives it."""
    for layer in network.modules():
        if isinstance(layer, torch.nn.Upsample):
            vars(layer).setdefault("recompute_scale_factor", None)
        elif hasattr(layer, "forward_fuse") and hasattr(layer, "conv") and not hasattr(layer, "bn"):
            layer.forward = layer.forward_fuse  # it was saved after its batch norm had been folded
    network.requires_grad_(False).fuse(verbose=False)
    head = network.model[-1]
    vars(head).update(export=True, format="onnx", dynamic=False, shape=None)
    kinds = [kind.__name__ for kind in type(head).__mro__]
    size = arguments.get("imgsz", 640)
    facts = YoloFacts(
        names=network.names,
        task=next((task for kind, task in _TASKS.items() if kind in kinds), "other"),
        head=kinds[0],
        description=str(network.yaml.get("yaml_file", "")),
        imgsz=tuple((size if isinstance(size, list | tuple) else [size]) * 2)[:2],
        end2end=getattr(head, "end2end", False),
        kpt_shape=getattr(head, "kpt_shape", []),
        channels=network.yaml.get("channels", 3),
    )
    side = 8 * int(network.stride.max())
    with torch.no_grad():
        outputs = network(torch.zeros(1, facts.channels, side, side))
    flat = (
        [outputs]
        if isinstance(outputs, torch.Tensor)
        else [x for x in outputs if isinstance(x, torch.Tensor)]
    )
    pixels = TensorSpec("images", (), np.dtype(np.float32))
    return TorchModule(network, name, [pixels], stated_by(facts, [tuple(x.shape) for x in flat]))
