"""Preprocessing and rectification, against OpenCV on the CPU."""

import platform
from itertools import islice

import cv2
import numpy as np
import pytest

import kerbsight as ks
from gpu_support import Foreign
from kerbsight_runtime.base.images import list_images, read_pair
from kerbsight_runtime.camera.cuda_remap import CudaRemap
from kerbsight_runtime.cuda.gpu import the_gpu
from kerbsight_runtime.cuda.stream import Stream
from kerbsight_runtime.cuda.transfer import adopted, to_host
from kerbsight_runtime.models.cuda_preprocess import preprocess
from kerbsight_runtime.models.preprocess import Preprocessor, as_uint8, input_shape
from kerbsight_runtime.models.preset import load_preset, preset_names
from kerbsight_runtime.models.runners import TensorSpec
from kerbsight_runtime.types.frame import Frame

RNG = np.random.default_rng(0)
LEVELS_OFF = 0 if platform.machine() == "x86_64" else 2  # on ARM, OpenCV's resize rounds in other places


def recipe_for(preset, dtype=np.float32):
    kinds = {"size": np.int64, "mask": np.int64}
    specs = [
        TensorSpec(role, input_shape(role, (64, 48), preset.image), np.dtype(kinds.get(role, dtype)))
        for role in preset.inputs
    ]
    return Preprocessor(preset, specs)


def assert_same_feeds(gpu, recipe, on_host, given):
    expected, placement = recipe(on_host)
    with Stream(gpu) as stream:
        tensors = {name: stream.empty(spec.shape, spec.dtype) for name, spec in recipe.inputs.items()}
        assert preprocess(stream, recipe, given, tensors) == placement
    for name, tensor in tensors.items():
        np.testing.assert_allclose(to_host(tensor), expected[name], 0, LEVELS_OFF * 1.1 * recipe.gain.max())


def test_every_preset_feeds_what_it_feeds_on_the_cpu(gpu):
    presets = [preset for preset in map(load_preset, preset_names()) if preset.inputs]
    assert len(presets) > 30
    for recipe in map(recipe_for, presets):
        for shape in [(75, 131, 3), (96, 128, 3), (48, 64), (31, 17, 3), (1, 1, 3), (120, 37)]:
            images = list(RNG.integers(0, 256, (recipe.image_count, *shape), np.uint8))
            assert_same_feeds(gpu, recipe, images, images)


@pytest.mark.parametrize(
    ("dtype", "inputs", "form"),
    [
        (np.float16, ["image", "mask"], {"resize": "letterbox", "mean": (0.4, 0.5, 0.6)}),
        (np.uint8, ["pair"], {"layout": "nhwc", "divide": 1, "resize": "pad", "fill": "edge"}),
        (np.int32, ["left", "half_right"], {"colour": "grey", "divide": 1, "resize": "letterbox"}),
    ],
)
def test_other_types_and_layouts(gpu, dtype, inputs, form):
    recipe = recipe_for(load_preset("raw").but(inputs=inputs, image=form), dtype)
    images = list(RNG.integers(0, 256, (recipe.image_count, 50, 101, 3), np.uint8))
    assert_same_feeds(gpu, recipe, images, images)


@pytest.mark.parametrize(
    ("shape", "dtype"), [((30, 41, 4), np.uint8), ((30, 41, 1), np.uint8), ((30, 41, 3), np.uint16)]
)
def test_device_images_with_alpha_or_16_bits(gpu, shape, dtype):
    image = RNG.integers(0, np.iinfo(dtype).max, shape, dtype)
    assert_same_feeds(
        gpu, recipe_for(load_preset("yolox")), [as_uint8(image)], [adopted(Foreign(image)).as_uint8()]
    )


@pytest.mark.parametrize("channels", [(), (3,)])
def test_the_remap_has_opencvs_bits_beyond_the_border_too(gpu, channels):
    view = RNG.integers(0, 256, (50, 140, *channels), np.uint8)[:, :70]
    maps = RNG.integers(-4, 75, (41, 133, 2), np.int16), RNG.integers(0, 1024, (41, 133), np.uint16)
    expected = cv2.remap(view, *maps, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    np.testing.assert_array_equal(CudaRemap()(view, maps), expected)


@pytest.fixture
def euroc(data):
    folder = data / "sequences/euroc/mav0"
    return ks.StereoRig.load(folder), read_pair(*(list_images(folder / f"cam{n}/data")[0] for n in (0, 1)))


def test_a_real_rig_is_rectified_as_on_the_cpu_when_it_drifts_too(gpu, euroc):
    rig, raw = euroc
    ours, theirs = (ks.Rectifier(rig.scaled(0.5), backend) for backend in ("cuda", "cpu"))
    for drift in [(0.0, 0.0, 0.0), (1.5, 0.3, -0.2), (0.0, 0.0, 0.0)]:
        np.testing.assert_array_equal(ours(*raw, drift), theirs(*raw, drift))


def test_a_frame_that_the_gpu_rectified_is_not_uploaded_again(simulated, euroc):
    rig, raw = euroc
    frame = Frame(*ks.Rectifier(rig.scaled(0.25))(*raw), 0, 0)
    uploaded = simulated("uploaded_bytes")
    views = frame.views(on_gpu=True)
    assert simulated("uploaded_bytes") == uploaded and not frame.left.flags.writeable
    with Stream(the_gpu()) as stream:
        right = stream.fetch(views[1])
    np.testing.assert_array_equal(right, frame.right)


def test_a_pipeline_with_lenses_gives_the_cpus_scenes(gpu, data):
    def scenes(backend):
        camera = {"source": str(data / "sequences/euroc/mav0"), "scale": 0.5}
        with ks.Pipeline(ks.Config(cameras=[camera], stereo={"backend": backend})) as pipeline:
            return [ks.scene_to_json(scene) for scene in islice(pipeline, 2)]

    ours = scenes("cuda")
    assert ours == scenes("cpu") and len(ours) == 2
