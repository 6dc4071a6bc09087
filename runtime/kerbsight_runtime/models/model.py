"""A model that takes images and gives results."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

import kerbsight_runtime.models.decoders  # noqa: F401  (registers the built-in decoders)
from kerbsight_runtime import _tensors
from kerbsight_runtime.base.errors import InputError, KerbsightError
from kerbsight_runtime.base.files import PathLike
from kerbsight_runtime.cuda.arrays import AnyArray, DeviceArray
from kerbsight_runtime.cuda.transfer import OnHost, adopted
from kerbsight_runtime.models.decoders.registry import DecodeContext, bind_decoder
from kerbsight_runtime.models.metadata import Metadata, read_exported
from kerbsight_runtime.models.preprocess import Placement, Preprocessor, as_uint8
from kerbsight_runtime.models.preset import Preset
from kerbsight_runtime.models.runners import ImageRunner, Runner, Tensors, open_runner
from kerbsight_runtime.types.frame import Frame

PLAN_SUFFIXES = (".engine", ".plan", ".trt")


class Model:
    """A runner and a preset. It holds no state between calls, so any thread may call it."""

    def __init__(self, runner: Runner, metadata: Metadata, name: str = "model") -> None:
        self.runner, self.metadata, self.name = runner, metadata, name
        self.preset = preset = metadata.preset
        with blaming(self.name, self.preset):
            self.task, self._decode = bind_decoder(preset)
            self.output_names = select_outputs(preset, [spec.name for spec in runner.outputs])
            self.preprocessor = Preprocessor(preset, runner.inputs) if preset.inputs else None
            if self.task != "raw" and self.image_count != (2 if self.task == "stereo" else 1):
                raise InputError(f"inputs {', '.join(preset.inputs)} do not suit a {self.task} decoder")
        self._on_gpu = runner if isinstance(runner, ImageRunner) and self.batch == 1 else None

    @classmethod
    def load(
        cls,
        path: PathLike,
        backend: str = "auto",
        threads: int | None = None,
        *,
        preset: PathLike | Preset | None = None,
        classes: Sequence[str] | str | None = None,
    ) -> Model:
        """Load a file that `export` wrote or, with a preset, a TensorRT plan that was built elsewhere."""
        if Path(path).suffix.lower() in PLAN_SUFFIXES:
            from kerbsight_runtime.models.runners.tensorrt.plans import load_plan

            return load_plan(path, backend, preset, classes)
        if preset or classes:
            raise InputError(
                f"{path}: only a plan ({', '.join(PLAN_SUFFIXES)}) takes a preset or classes here"
            )
        graph, metadata = read_exported(path)
        return cls(open_runner(graph, str(path), backend, threads), metadata, str(path))

    @property
    def backend(self) -> str:
        return self.runner.backend

    @property
    def class_names(self) -> tuple[str, ...]:
        return self.preset.classes

    @property
    def image_count(self) -> int:
        """How many images a call takes: none for a raw model that is fed tensors through `run`."""
        return self.preprocessor.image_count if self.preprocessor else 0

    @property
    def batch(self) -> int:
        """How many images one run of the network takes. Only an embedder has more than one."""
        return self.preprocessor.batch if self.preprocessor else 1

    def but(self, **changes: Any) -> Model:
        """The same network with other preset values, such as `model.but(min_score=0.5)`."""
        metadata = self.metadata.model_copy(update={"preset": self.preset.but(**changes)})
        return Model(self.runner, metadata, self.name)

    def __call__(self, *images: Any) -> Any:
        """Detections, Segmentation or an embedding for an image; Disparity for a rectified pair.

        An image is a NumPy array or has `__cuda_array_interface__`. A Frame stands for its views.
        """
        return self.decode(*self.infer(*images))

    def embed(self, images: Sequence[np.ndarray]) -> np.ndarray:
        """An embedder's vectors for images of any sizes, one in each row, computed a batch at a time."""
        if self.task != "embedding" or not self.preprocessor:
            raise InputError(f"{self.name}: a {self.task} model, where one for embedding is needed")
        if self.batch == 1:
            vectors = [self(image) for image in images]
        else:
            vectors = []
            for start in range(0, len(images), self.batch):
                part = [as_uint8(image) for image in images[start : start + self.batch]]
                feeds, placements = self.preprocessor.batched(part)
                outputs = self.runner.run(feeds)
                vectors += [self.decode(outputs, at, [part[row]], row) for row, at in enumerate(placements)]
        return np.array(vectors, np.float32) if vectors else np.empty((0, 0), np.float32)

    def infer(self, *images: Any) -> tuple[Tensors, Placement, Sequence[np.ndarray]]:
        """The network's outputs for these images, with the rest that `decode` takes."""
        checked = self._checked(images)
        assert self.preprocessor
        on_host = OnHost(checked)
        if self._on_gpu:
            return *self._on_gpu.run_images(self.preprocessor, checked), on_host
        feeds, placement = self.preprocessor(on_host)
        return self.runner.run(feeds), placement, on_host

    def run(self, feeds: Mapping[str, Any]) -> Tensors:
        """The bare network: tensors in and out, by name."""
        return self.runner.run(feeds)

    def prepare(self, *images: np.ndarray) -> tuple[Tensors, Placement]:
        """The tensors that a call with these images would feed."""
        checked = self._checked(images)
        assert self.preprocessor
        return self.preprocessor(OnHost(checked))

    def decode(
        self, outputs: Tensors, placement: Placement, images: Sequence[np.ndarray], row: int = 0
    ) -> Any:
        """`row` is the image's place in its batch."""
        chosen = [outputs[name] for name in self.output_names]
        if self.batch > 1:
            if any(x.shape[:1] != (self.batch,) for x in chosen):
                raise InputError(f"{self.name}: does not give one result for each of {self.batch} images")
            chosen = [x[row : row + 1] for x in chosen]
        if self.task != "raw":
            chosen = [x.astype(np.float32, copy=False) if x.dtype.kind == "f" else x for x in chosen]
            # NaN fails every threshold, so it would read as an empty street.
            if not all(_tensors.all_finite(x) for x in chosen if x.dtype.kind == "f" and x.size):
                raise NotFiniteError(f"{self.name}: the model's output holds NaN or infinity")
        with blaming(self.name, self.preset):
            return self._decode(chosen, DecodeContext(self.preset, placement, images))

    def _checked(self, images: Sequence[Any]) -> tuple[AnyArray, ...]:
        if len(images) == 1 and isinstance(images[0], Frame):
            images = images[0].views(self.image_count, on_gpu=self._on_gpu is not None)
        if not images or len(images) != self.image_count:
            takes = ["tensors, through model.run(feeds)", "one image", "a left and a right image"]
            raise InputError(f"{self.name}: this {self.task} model takes {takes[self.image_count]}")
        checked = tuple(
            x.as_uint8() if isinstance(x, DeviceArray) else as_uint8(x) for x in map(adopted, images)
        )
        if checked[0].shape[:2] != checked[-1].shape[:2]:
            sizes = " and ".join(f"{image.shape[1]}x{image.shape[0]}" for image in checked)
            raise InputError(f"the left and right images differ in size: {sizes}")
        return checked


@contextmanager
def blaming(name: str, preset: Preset) -> Iterator[None]:
    """Says of an InputError which model and preset do not fit each other."""
    try:
        yield
    except InputError as error:
        raise MisfitError(f"{name}: preset {preset.name} does not fit: {error}") from error


class MisfitError(InputError):
    """A preset does not fit its model."""


class NotFiniteError(KerbsightError):
    """A network gave NaN or infinity."""


def select_outputs(preset: Preset, names: Sequence[str]) -> list[str]:
    """The names of the outputs that the decoder reads. A preset that lists none reads them all."""
    chosen = []
    for wanted in preset.outputs or names:
        if isinstance(wanted, str) and wanted in names:
            chosen.append(wanted)
        elif wanted == "middle":
            chosen.append(names[len(names) // 2])
        elif isinstance(wanted, int) and -len(names) <= wanted < len(names):
            chosen.append(names[wanted])
        else:
            raise InputError(f"it reads output {wanted!r}, but the model gives {', '.join(names)}")
    return chosen
