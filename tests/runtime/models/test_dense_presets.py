"""Segmentation, stereo and embedding presets, on tensors with known answers."""

import cv2
import numpy as np
import pytest

from kerbsight_runtime.base.errors import InputError
from onnx_models import fixed_model, textured_pair

FRAME = np.zeros((90, 200, 3), np.uint8)
INPUT = {"input": (1, 3, 64, 128)}


def corner_logits(classes, height, width):
    """Class 1 in the lower left quarter, and class 0 elsewhere."""
    logits = np.zeros((1, classes, height, width), np.float32)
    logits[0, 0] = 0.5
    logits[0, 1, height // 2 :, : width // 2] = 1
    return logits


def noise(classes, height, width):
    return np.random.default_rng(0).normal(size=(1, classes, height, width)).astype(np.float32)


MASKS = {
    "segformer": ({"logits": corner_logits(150, 16, 32)}, "1"),
    "pidnet": ({"p": noise(19, 8, 16), "main": corner_logits(19, 8, 16), "d": noise(1, 8, 16)}, "sidewalk"),
    "deeplabv3": ({"out": corner_logits(21, 64, 128), "aux": noise(21, 64, 128)}, "aeroplane"),
    "lraspp": ({"out": corner_logits(21, 64, 128)}, "aeroplane"),
    "mmseg": ({"output": corner_logits(2, 64, 128).argmax(axis=1)[None]}, "1"),
    "mmseg-logits": ({"output": corner_logits(5, 64, 128)}, "1"),
    "twinlitenet": ({"da": corner_logits(2, 64, 128), "ll": noise(2, 64, 128)}, "road"),
    "twinlitenet-lanes": ({"da": noise(2, 64, 128), "ll": corner_logits(2, 64, 128)}, "lane"),
}


@pytest.mark.parametrize("preset", MASKS)
def test_the_known_mask_comes_back(preset):
    outputs, name = MASKS[preset]
    mask = fixed_model(preset, INPUT, outputs)(FRAME)
    expected = np.zeros((90, 200), int)
    expected[45:, :100] = 1
    assert mask.class_names[1] == name
    assert (mask.labels != expected).mean() < 0.002


def test_logits_are_resized_before_the_best_is_taken():
    logits = noise(7, 5, 9)
    logits[0, 3] = 0.6  # second at most points of the grid, and best between them
    logits[0, 5] = -9
    expected = np.argmax([cv2.resize(plane, (200, 90)) for plane in logits[0]], axis=0)
    np.testing.assert_array_equal(fixed_model("segformer", INPUT, {"logits": logits})(FRAME).labels, expected)


def test_ids_are_never_averaged_and_padding_is_cropped():
    ids = np.full((1, 1, 64, 128), 300)
    ids[..., 16:48, :64], ids[..., 16:48, 64:] = 0, 10
    model = fixed_model("mmseg", INPUT, {"output": ids}, image={"resize": "letterbox"})
    labels = model(np.zeros((50, 200), np.uint8)).labels
    assert (labels[:, :100] == 0).all() and (labels[:, 100:] == 10).all()


def test_one_logit_map():
    model = fixed_model(
        "segformer", INPUT, {"y": corner_logits(2, 16, 32)[:, 1:] - 0.5}, decoder="binary-logit"
    )
    assert model(FRAME).labels.mean() == pytest.approx(0.25, abs=0.002)


@pytest.mark.parametrize(
    ("preset", "other"), [("segformer", "mmseg"), ("mmseg", "segformer"), ("pidnet", "lraspp")]
)
def test_another_familys_map_is_refused(preset, other):
    with pytest.raises(InputError, match="does not fit"):
        fixed_model(preset, INPUT, MASKS[other][0])(FRAME)


def plane(value, *shape):
    return np.full((1, *shape), value, np.float32)


# The frames are 192x90 with a disparity of 8. Stretched to 96 wide, the network sees 4.
HALF, PADDED = (1, 3, 48, 96), (1, 3, 96, 224)
STEREO = {
    "hitnet": ({"input": (1, 6, 48, 96)}, {"out": plane(4, 48, 96, 1)}, 1),
    "hitnet-grey": ({"input": (1, 2, 48, 96)}, {"out": plane(4, 48, 96, 1)}, 1),
    "crestereo": ({"a": HALF, "b": HALF}, {"out": plane(4, 2, 48, 96) * [[[1]], [[0]]]}, 255),
    "crestereo-combined": (
        {"a": (1, 3, 24, 48), "b": (1, 3, 24, 48), "c": HALF, "d": HALF},
        {"out": plane(4, 2, 48, 96)},
        255,
    ),
    "raft-stereo": (
        {"a": PADDED, "b": PADDED},
        {"low": plane(0, 2, 12, 28), "flow": plane(-8, 1, 96, 224)},
        255,
    ),
    "lightstereo": (
        {"left_img": PADDED, "right_img": PADDED},
        {"disp_pred": plane(8, 1, 96, 224)},
        (1 - 0.485) / 0.229,
    ),
    "ess": (
        {"input_left": HALF, "input_right": HALF},
        {"output_left": plane(4, 48, 96), "output_conf": plane(1, 48, 96)},
        1,
    ),
}
LEFT, RIGHT = textured_pair(0, 8, (192, 90))


@pytest.mark.parametrize("preset", STEREO)
def test_disparity_is_in_the_frames_pixels(preset):
    inputs, outputs, white = STEREO[preset]
    model = fixed_model(preset, inputs, outputs)
    disparity = model(LEFT, RIGHT)
    np.testing.assert_allclose(disparity.pixels, np.full((90, 192), 8))
    assert disparity.valid[:, 12:].mean() > 0.95 and not disparity.valid[:, :8].any()
    feeds = list(model.prepare(np.full_like(LEFT, 255), np.zeros_like(LEFT))[0].values())
    assert feeds[0].flat[0] == pytest.approx(white, abs=1e-5) and feeds[-1].flat[-1] <= 0


@pytest.mark.parametrize(
    ("preset", "pads"), [("raft-stereo", ((3, 3), (16, 16))), ("lightstereo", ((6, 0), (0, 32)))]
)
def test_stereo_padding_repeats_the_edge_and_is_cropped(preset, pads):
    inputs, outputs, _ = STEREO[preset]
    model, rows = fixed_model(preset, inputs, outputs), np.tile(np.arange(90.0)[:, None], 192)
    fed = next(iter(model.prepare(LEFT, RIGHT)[0].values()))[0, 0]
    assert np.corrcoef(fed.ravel(), np.pad(LEFT[..., 2], pads, "edge").ravel())[0, 1] > 0.99999
    model.runner.answers[model.output_names[0]] = np.pad(rows, pads)[None, None] * model.preset.options.get(
        "scale", 1
    )
    np.testing.assert_allclose(model(LEFT, RIGHT).pixels, rows)


def test_named_inputs_win_over_their_order():
    model = fixed_model("ess", {"input_right": HALF, "input_left": HALF}, STEREO["ess"][1])
    feeds = model.prepare(np.full_like(LEFT, 255), np.zeros_like(LEFT))[0]
    assert (feeds["input_left"].mean(), feeds["input_right"].mean()) == pytest.approx((1, -1))


@pytest.mark.parametrize(("options", "units"), [({}, 38), ({"noise_px": 0.25}, 16), ({"noise_px": 9}, 255)])
def test_a_networks_disparity_states_its_noise(options, units):
    model = fixed_model("ess", *STEREO["ess"][:2])
    noise = model.but(options=model.preset.options | options)(LEFT, RIGHT).noise
    np.testing.assert_array_equal(noise, np.full((90, 192), units, np.uint8), strict=True)


def noisy_wall(seed):
    return np.random.default_rng(seed).normal(128, 2, (90, 192)).astype(np.uint8)


STRIPES = np.tile((np.arange(90)[:, None] // 3 % 2 * 200).astype(np.uint8), 192)


@pytest.mark.parametrize(
    ("left", "right", "answer", "confidence"),
    [
        (LEFT, RIGHT, 1, 1),
        (LEFT, RIGHT, 4, 0.3),
        (noisy_wall(1), noisy_wall(2), 4, 1),
        (STRIPES, STRIPES, 4, 1),
    ],
    ids=["a wrong answer", "low confidence", "a blank wall", "only horizontal edges"],
)
def test_what_the_images_do_not_confirm_is_not_valid(left, right, answer, confidence):
    outputs = {"output_left": plane(answer, 48, 96), "output_conf": plane(confidence, 48, 96)}
    assert fixed_model("ess", STEREO["ess"][0], outputs)(left, right).valid.mean() < 0.001


def test_the_wrong_sign_is_refused():
    with pytest.raises(InputError, match="sign"):
        fixed_model("raft-stereo", *STEREO["lightstereo"][:2])(LEFT, RIGHT)


def test_an_embedding_has_length_one():
    model = fixed_model("osnet", {"images": (1, 3, 256, 128)}, {"output": [[3.0, 4.0]]})
    np.testing.assert_allclose(model(FRAME), [0.6, 0.8])
