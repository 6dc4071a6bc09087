"""`oak://` with depthai's own frames, queues, settings and calibration.

Its device and the nodes that run on one cannot be made without a camera. Their stand-ins have only the
members of the real classes, and nothing here looks for a camera.
"""

import os
import threading
import time
from contextlib import closing
from datetime import timedelta
from unittest.mock import Mock

import cv2
import numpy as np
import pytest

from conftest import library
from doubles import MS, eventually, textured_pair
from kerbsight_runtime.base.clock import MonotonicClock
from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.rig import StereoRig
from kerbsight_runtime.sources import make_source, oak
from kerbsight_runtime.sources.request import SourceRequest

os.environ.update(oak.PRIVATE)
dai = library("depthai")

A, B, C = dai.CameraBoardSocket.CAM_A, dai.CameraBoardSocket.CAM_B, dai.CameraBoardSocket.CAM_C
COLOUR_LENS = [[520.0, 0, 321], [0, 520, 198], [0, 0, 1]]
AGE = timedelta(milliseconds=30)
PIPELINE, DEVICE = dai.Pipeline, dai.Device


def calibration():
    """The chain of extrinsics leads from the left camera through the colour one to the right one."""
    handler = dai.CalibrationHandler()
    for socket, focal_px in ((A, 1040), (B, 800), (C, 804)):
        handler.setCameraIntrinsics(socket, [[focal_px, 0, 642], [0, focal_px, 397], [0, 0, 1]], 1280, 800)
        handler.setDistortionCoefficients(socket, [-0.05, 0.01] + [0] * 12)
        handler.setCameraType(socket, dai.CameraModel.Perspective)
    for source, target, turn in ((B, A, (0, 0.01, 0.004)), (A, C, (0.003, -0.02, 0))):
        shift_cm = [-3.75, 0.02, 0.05]
        handler.setCameraExtrinsics(
            source, target, cv2.Rodrigues(np.array(turn))[0].tolist(), shift_cm, shift_cm
        )
    handler.setStereoLeft(B, np.eye(3).tolist())
    handler.setStereoRight(C, np.eye(3).tolist())
    return handler


class Camera:
    """Sends a frame into every queue that the last pipeline asked for."""

    def __init__(self):
        self.plugged, self.platform, self.right_late = True, dai.Platform.RVC2, timedelta()
        self.queues, self.nodes, self._ending = {}, {}, threading.Event()
        self._thread = threading.Thread(target=self._send)
        self._thread.start()

    def device(self, *info):
        if not self.plugged:
            raise RuntimeError("No available devices")
        device = Mock(spec_set=DEVICE)
        device.getDeviceId.return_value, device.readCalibration2.return_value = "14442C10", calibration()
        device.getConnectedCameras.return_value, device.getPlatform.return_value = [A, B, C], self.platform
        return device

    def pipeline(self, device):
        self.queues = {}
        return Mock(spec_set=PIPELINE, create=self._node)

    def _node(self, kind):
        node = self.nodes[kind.__name__] = Mock(spec_set=kind)
        if kind is dai.node.Camera:
            node.build = lambda socket: Mock(
                spec_set=kind, requestOutput=lambda *_, **__: self._output(socket)
            )
        elif kind is dai.node.StereoDepth:
            node.initialConfig, node.depth = dai.StereoDepthConfig(), self._output("depth")
            node.rectifiedLeft = self._output(B)
        else:
            node.outputAligned = self._output("depth")
        return node

    def _output(self, name):
        def make_queue(**options):
            self.queues = self.queues | {name: dai.MessageQueue(**options)}
            return self.queues[name]

        return Mock(spec_set=dai.Node.Output, createOutputQueue=make_queue)

    def _send(self):
        left, right = textured_pair(size=(640, 400))
        images = {
            "depth": (np.full((400, 640), 1500, np.uint16), dai.ImgFrame.Type.RAW16),
            A: (np.full((400, 640, 3), (0, 0, 200), np.uint8), dai.ImgFrame.Type.NV12),
            B: (left, dai.ImgFrame.Type.GRAY8),
            C: (right, dai.ImgFrame.Type.GRAY8),
        }
        while not self._ending.wait(1 / 30):
            exposed = dai.Clock.now() - AGE
            for name, queue in sorted(self.queues.items(), key=lambda item: item[0] in ("depth", B)):
                if not self.plugged:
                    queue.close()
                elif not queue.isClosed():
                    frame = dai.ImgFrame()
                    frame.setCvFrame(*images[name])
                    frame.setTimestamp(exposed)
                    frame.setTimestampDevice(exposed + (self.right_late if name == C else timedelta()))
                    frame.setTransformation(dai.ImgTransformation(640, 400, COLOUR_LENS))
                    queue.send(frame)

    def close(self):
        self._ending.set()
        self._thread.join()


@pytest.fixture
def camera(monkeypatch):
    with closing(Camera()) as made:
        monkeypatch.setattr(dai, "Device", made.device)
        monkeypatch.setattr(dai, "Pipeline", made.pipeline)
        yield made


def opened(address):
    source = make_source(SourceRequest(address))
    source.open(MonotonicClock())
    return closing(source)


def next_frame(source, wanted=lambda frame: True):
    return next(frame for _ in range(200) if wanted(frame := source.read(time.monotonic_ns() + 30_000 * MS)))


def test_the_stored_calibration_gives_the_lenses_and_pose_that_the_library_does(tmp_path):
    handler = calibration()
    handler.eepromToJsonFile(tmp_path / "calib.json")
    rig = StereoRig.load(tmp_path / "calib.json", (640, 400))
    pose = np.array(handler.getCameraExtrinsics(B, C, False))
    left, right = (np.reshape(lens.rotation, (3, 3)) for lens in (rig.optics.left, rig.optics.right))
    assert np.allclose(right.T @ left, pose[:3, :3], atol=1e-6)
    assert rig.baseline_m == pytest.approx(np.linalg.norm(pose[:3, 3]) / 100, rel=1e-5)
    # The library halves the principal point about the corner of the first pixel, and OpenCV about its centre.
    assert np.allclose(rig.optics.right.matrix, handler.getCameraIntrinsics(C, 640, 400), atol=0.26)


@pytest.mark.parametrize("platform", [dai.Platform.RVC2, dai.Platform.RVC4])
def test_depth_comes_unfilled_with_its_colour_image_lens_and_time(camera, platform):
    camera.platform = platform
    with opened("oak://") as source:
        frame = next_frame(source, lambda frame: frame.pictured)
        assert time.monotonic_ns() - frame.captured_ns >= 30 * MS
    assert (frame.depth == 1500).all() and frame.left[9, 9] == pytest.approx((0, 0, 200), abs=3)
    assert source.rig.depth and (source.rig.focal_px, source.rig.centre_px) == (520, (321, 198))
    assert source.rig.focal_px * source.rig.baseline_m == pytest.approx(400 * 0.075, rel=0.03)
    filters = camera.nodes["StereoDepth"].initialConfig.postProcessing
    assert not (filters.holeFilling.enable or filters.spatialFilter.enable or filters.temporalFilter.enable)
    assert ("ImageAlign" in camera.nodes) == (platform == dai.Platform.RVC4)


def test_without_colour_the_depth_is_the_left_cameras(camera):
    with opened("oak://?color=false") as source:
        assert next_frame(source, lambda frame: frame.pictured).left.ndim == 2


@pytest.mark.parametrize(("late_us", "skew_ns"), [(20, None), (4000, 4 * MS)])
def test_the_pair_comes_raw_with_any_skew(camera, late_us, skew_ns):
    camera.right_late = timedelta(microseconds=late_us)
    with opened("oak://?stream=pair") as source:
        frame = next_frame(source)
    np.testing.assert_array_equal([frame.left, frame.right], textured_pair(size=(640, 400)))
    assert source.rig.optics.left.focal_px == (400, 400) and (frame.skew and frame.skew.offset_ns) == skew_ns
    with pytest.raises(InputError, match="choose a size of that shape"):
        opened("oak://?stream=pair&size=1280x720")


def test_it_is_reopened_after_it_was_unplugged(camera):
    with opened("oak://") as source:
        next_frame(source)
        camera.plugged = False
        eventually(lambda: source.status.last_error == "No available devices")
        camera.plugged, back_ns = True, time.monotonic_ns()
        assert next_frame(source).captured_ns > back_ns - 60 * MS
