"""The compiled loops around a network, against OpenCV and NumPy."""

import cv2
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from kerbsight_runtime import _tensors
from kerbsight_runtime.models.decoders.resample import best_classes
from kerbsight_runtime.models.preprocess import place
from kerbsight_runtime.models.preset import ImageFormat

sides = st.integers(1, 40)


@given(
    st.integers(0, 999), st.sampled_from([2, 5, 300]), sides, sides, st.integers(1, 200), st.integers(1, 90)
)
def test_best_classes_is_the_argmax_of_the_resized_maps(seed, classes, width, height, to_width, to_height):
    coarse = np.random.default_rng(seed).normal(size=(classes, 3, 4)).astype(np.float32)
    logits = np.stack([cv2.resize(plane, (width, height), interpolation=cv2.INTER_CUBIC) for plane in coarse])
    labels = best_classes(logits, place((to_width, to_height), (4 * width, 4 * height), ImageFormat()))
    resized = np.stack([cv2.resize(plane, (to_width, to_height)) for plane in logits])
    np.testing.assert_allclose(
        np.take_along_axis(resized, labels[None], 0)[0], resized.max(axis=0), atol=1e-4
    )


def test_of_equal_classes_the_first_wins():
    assert not best_classes(np.ones((3, 4, 4)), place((9, 9), (8, 8), ImageFormat())).any()


@given(st.integers(0, 999), st.floats(0.1, 0.9))
def test_suppression_is_opencvs_within_each_class(seed, iou):
    rng = np.random.default_rng(seed)
    xywh, ids = rng.uniform(5, 40, (60, 4)), rng.integers(0, 3, 60)
    apart = xywh + ids[:, None] * [1000, 0, 0, 0]
    expected = np.ravel(cv2.dnn.NMSBoxes(apart.tolist(), list(range(60, 0, -1)), 0, iou)).tolist()
    xyxy = np.hstack([xywh[:, :2], xywh[:, :2] + xywh[:, 2:]])
    assert _tensors.suppress(xyxy, ids, iou, 100) == expected
    assert _tensors.suppress(xyxy, ids, iou, 3) == expected[:3]


@given(st.integers(0, 99), st.sampled_from([np.nan, np.inf, -np.inf, 3e38, -3e38, 1e-45]))
def test_one_value_that_is_not_finite_is_found(index, value):
    values = np.zeros(100, np.float32)
    values[index] = value
    assert _tensors.all_finite(values.reshape(10, 10).T) == np.isfinite(value)
