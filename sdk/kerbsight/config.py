"""robot.yaml: the vehicle, its cameras, its models and its outputs. Angles are in degrees here alone."""

from __future__ import annotations

import math
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Annotated, Any, Literal

import cv2
import numpy as np
from pydantic import Field, create_model, model_validator

from kerbsight.pipeline.sections import ModelConfig, Section, Threads
from kerbsight.pipeline.stages import MODEL_STAGES
from kerbsight_runtime.base.addresses import scheme_of
from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.base.files import PathLike
from kerbsight_runtime.base.images import image_size, read_image, to_grey
from kerbsight_runtime.base.yaml_file import read_model
from kerbsight_runtime.calibration.file import MAX_BASELINE_M, MIN_BASELINE_M, Hints
from kerbsight_runtime.sources import is_path
from kerbsight_runtime.sources.options import ImageSize
from kerbsight_runtime.sources.request import SourceRequest
from kerbsight_runtime.vehicle import Mount, Vehicle

MAX_CAMERAS = 16
MAX_OUTPUTS = 32

# The bounds are far above real use, and catch centimetres or millimetres given as metres.
Size = Annotated[float, Field(gt=0, le=20)]
Offset = Annotated[float, Field(ge=-20, le=20)]
Span = Annotated[float, Field(ge=-10_000, le=10_000)]  # fixed cameras stand all over a site
Pixel = Annotated[float, Field(ge=-32_000, le=32_000)]
Polygon = Annotated[list[tuple[Pixel, Pixel]], Field(min_length=3)]


class VehicleConfig(Section):
    kind: Literal["ground", "drone"] = Vehicle.kind
    width_m: Size = Vehicle.width_m
    length_m: Size = Vehicle.length_m
    height_m: Size = Vehicle.height_m
    max_step_m: float = Field(default=Vehicle.max_step_m, ge=0, le=1)
    max_slope_deg: float = Field(default=math.degrees(Vehicle.max_slope_rad), gt=0, le=45)
    max_speed_mps: float = Field(default=Vehicle.max_speed_mps, gt=0, le=100)
    braking_mps2: float = Field(default=Vehicle.braking_mps2, gt=0, le=50)
    margin_m: float = Field(default=Vehicle.margin_m, ge=0, le=50)

    def build(self) -> Vehicle:
        return Vehicle(
            max_slope_rad=math.radians(self.max_slope_deg), **self.model_dump(exclude={"max_slope_deg"})
        )


class MountConfig(Section):
    position_m: tuple[Span, Span, Offset]
    pitch_down_deg: float = Field(default=0, ge=-90, le=90)
    roll_deg: float = Field(default=0, ge=-180, le=180)
    yaw_deg: float = Field(default=0, ge=-360, le=360)

    def build(self) -> Mount:
        return Mount(self.position_m, *map(math.radians, (self.pitch_down_deg, self.roll_deg, self.yaw_deg)))


class MaskConfig(Section):
    """The vehicle's own body in the left view: inside the polygons, and where the image is white."""

    polygons_px: list[Polygon] = Field(default=[])
    image: Path | None = None

    def build(self, size: tuple[int, int]) -> np.ndarray:
        mask = np.zeros(size[::-1], np.uint8)
        for polygon in self.polygons_px:
            cv2.fillPoly(mask, [np.rint(polygon).astype(np.int32)], (255,))
        if self.image:
            painted = to_grey(read_image(self.image))
            if image_size(painted) != size:
                sizes = "{}x{}, but the camera's images are {}x{}".format(*image_size(painted), *size)
                raise InputError(f"{self.image}: the mask is {sizes}")
            mask |= painted
        body = mask > 127
        if body.all() or not body.any():
            share = "all" if body.any() else "none"
            raise InputError(
                f"{self.image or 'mask.polygons_px'}: the mask covers {share} of the "
                "view; mark the vehicle's body alone, in white or in pixels"
            )
        return body


class CameraConfig(Section):
    source: str = Field(min_length=1, repr=False)  # it may hold a password
    name: str | None = Field(default=None, min_length=1, max_length=200, coerce_numbers_to_str=True)
    calibration: Path | None = None
    fov_deg: float | None = Field(default=None, ge=4, le=170)  # of a single camera, from side to side
    mount: MountConfig | None = None
    mask: MaskConfig | None = None
    baseline_m: float | None = Field(default=None, ge=MIN_BASELINE_M, le=MAX_BASELINE_M)
    resized_from: ImageSize | None = None
    rectified: bool = False
    scale: float = Field(default=1, ge=0.1, le=2)
    correct_drift: bool = True

    def request(self, vehicle: Vehicle) -> SourceRequest:
        hints = Hints(self.baseline_m, self.resized_from, self.rectified)
        return SourceRequest(
            self.source,
            self.calibration,
            self.mount.build() if self.mount else None,
            vehicle,
            hints,
            scale=self.scale,
        )


class StereoConfig(Section):
    max_disparity: int = Field(default=128, ge=16, le=512)
    threads: Threads | None = None
    smoothing: Literal["learned", "gradient"] = "learned"
    backend: str = "auto"
    model: Path | None = None  # a stereo network in the matcher's place
    preset: str | None = None  # only for a TensorRT plan that was built elsewhere


def section_class(stage: str) -> type[ModelConfig]:
    """The class of a model stage's section."""
    section: type[ModelConfig] = resolve_name(MODEL_STAGES[stage][0])
    return section


if TYPE_CHECKING:  # editors and type checkers cannot follow create_model
    from kerbsight.pipeline.detector import DetectorConfig
    from kerbsight.pipeline.embedder import EmbedderConfig
    from kerbsight.pipeline.segmenter import SegmenterConfig

    class _StageSections(Section):
        detector: DetectorConfig | None = None
        embedder: EmbedderConfig | None = None
        segmenter: SegmenterConfig | None = None

else:
    _StageSections = create_model(
        "_StageSections",
        __base__=Section,
        **{name: (section_class(name) | None, None) for name in MODEL_STAGES},
    )


class Config(_StageSections):
    """The settings of one pipeline: the keys of robot.yaml."""

    version: int = Field(default=1, ge=1, le=1)
    vehicle: VehicleConfig = Field(default_factory=VehicleConfig)
    cameras: list[CameraConfig] = Field(min_length=1, max_length=MAX_CAMERAS)
    stereo: StereoConfig = Field(default_factory=StereoConfig)
    max_range_m: float | None = Field(default=None, ge=0.5, le=200)
    expiry_ms: float | None = Field(default=None, ge=10, le=10_000)
    tracking: bool = True
    database: Path | None = None
    outputs: list[str] = Field(default=[], max_length=MAX_OUTPUTS)
    record: Path | None = None
    paced: bool = False
    allow_replay: bool = False
    video: Path | None = None
    view: bool = False
    view_address: str | int | None = None

    if TYPE_CHECKING:

        def __init__(self, **keys: Any) -> None:
            """A section may be given as a dict."""

    def stages(self) -> dict[str, ModelConfig]:
        """The model stages that are set, by name, in the order in which they run."""
        return {name: section for name in MODEL_STAGES if (section := getattr(self, name))}

    def model_sections(self) -> dict[str, ModelConfig | StereoConfig]:
        """Every section that names a model: the stages, and `stereo` if it has a network."""
        return {**self.stages(), **({"stereo": self.stereo} if self.stereo.model else {})}

    def set_model(self, name: str, model: Path | None) -> None:
        """Replace the model of a stage or of `stereo`, if one is given. The section's other keys stay."""
        if model:
            section = getattr(self, name) or section_class(name)(model=model)
            setattr(self, name, section.model_copy(update={"model": model}))

    @property
    def viewed(self) -> bool:
        """Whether the live view is served. An address turns it on, unless `view` says no."""
        return self.view or (self.view_address is not None and "view" not in self.model_fields_set)

    @model_validator(mode="after")
    def _mounts_make_sense(self) -> Config:
        for index, camera in enumerate(self.cameras):
            if camera.mount is None and len(self.cameras) > 1:
                raise ValueError(f"cameras[{index}].mount: missing; with several cameras, each needs one")
            if camera.mount and self.vehicle.kind == "ground" and camera.mount.position_m[2] <= 0:
                raise ValueError(
                    f"cameras[{index}].mount.position_m: z is the height above the ground, so above 0"
                )
        return self

    @classmethod
    def load(cls, path: PathLike) -> Config:
        """Read a robot.yaml. Paths in it are relative to the file."""
        config = read_model(path, cls)
        folder = Path(path).absolute().parent

        def anchor(relative: PathLike) -> Path:
            return folder / Path(relative).expanduser()

        for camera in config.cameras:
            if is_path(camera.source):
                camera.source = "|".join(str(anchor(each)) for each in camera.source.split("|"))
            if camera.calibration:
                camera.calibration = anchor(camera.calibration)
            if camera.mask and camera.mask.image:
                camera.mask.image = anchor(camera.mask.image)
        config.record = config.record and anchor(config.record)
        config.video = config.video and anchor(config.video)
        config.database = config.database and anchor(config.database)
        for model in config.model_sections().values():
            if model.model:
                model.model = anchor(model.model)
            if model.preset and Path(model.preset).suffix:
                model.preset = str(anchor(model.preset))
        for index, address in enumerate(config.outputs):
            if scheme_of(address) == "jsonl" and (file := address.partition(":")[2]):
                config.outputs[index] = f"jsonl:{anchor(file)}"
        return config
