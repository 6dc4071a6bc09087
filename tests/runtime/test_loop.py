import json
import math
import threading
from itertools import islice

import numpy as np
import pytest

from doubles import MS, eventually, textured_pair
from kerbsight_runtime.base.clock import SimulatedClock
from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.base.metrics import Metrics
from kerbsight_runtime.camera.front_end import FrontEnd
from kerbsight_runtime.loop.async_stage import AsyncStage, FrameInference
from kerbsight_runtime.loop.camera import Camera
from kerbsight_runtime.loop.inference_worker import InferenceWorker
from kerbsight_runtime.loop.live_inputs import LiveInputs
from kerbsight_runtime.loop.loop import Loop
from kerbsight_runtime.loop.stages.detection import ObjectDetection
from kerbsight_runtime.loop.stages.mapping import MappingStage
from kerbsight_runtime.mapping.obstacles import ObstacleDetector
from kerbsight_runtime.rig import StereoRig
from kerbsight_runtime.stereo.matcher import StereoMatcher
from kerbsight_runtime.types.frame import Frame
from kerbsight_runtime.types.results import Detections
from kerbsight_runtime.types.scene import AHEAD
from kerbsight_runtime.types.scene_json import scene_to_json
from kerbsight_runtime.vehicle import Mount, Vehicle, VehicleState

DRONE = Vehicle("drone")
CAR = Detections(np.float32([[100, 30, 160, 60]]), np.float32([0.9]), np.int64([2]), ("car",))


class LiveCamera:
    """Faces a wall 2.5 m away, on the simulated clock. `mode` makes it fail."""

    name, live, mode = "live", True, "working"
    rig = StereoRig(200, 0.1, (256, 96), (127.5, 47.5))

    def __init__(self, period_ms=50, yaw_rad=0.0):
        self.period_ns, self.mount, self._last = period_ms * MS, Mount(yaw_rad=yaw_rad), None

    def open(self, clock):
        self._clock = clock

    def read(self, deadline_ns):
        if self.mode == "repeating":
            return self._last
        index = max(self._clock.now_ns() // self.period_ns, self._last.index + 1 if self._last else 0)
        if self.mode == "unplugged" or index * self.period_ns > max(deadline_ns, self._clock.now_ns()):
            self._clock.sleep_until(deadline_ns)
            return None
        self._clock.sleep_until(index * self.period_ns)
        views = [view * (self.mode != "black") for view in textured_pair(index)]
        self._last = Frame(*views, index * self.period_ns, index)
        return self._last


class Attitude:
    age_ns = 0

    def state_at(self, time_ns):
        return VehicleState(time_ns - self.age_ns, 0.0, 0.0, (0.0, 0.0, 0.0), 0.0)


class Bench:
    """A loop on a simulated clock, and the parts that a test reaches for."""

    def __init__(self, *sources, detector=None, rate_hz=None, wait=False, after=()):
        self.clock, self.metrics, self.attitude = SimulatedClock(), Metrics(), Attitude()
        cameras = []
        for index, source in enumerate(sources):
            source.open(self.clock)
            obstacles = ObstacleDetector(source.rig, DRONE, source.mount, max_disparity=32)
            cameras.append(
                Camera(index, source, FrontEnd(source.rig, 32), StereoMatcher(32), obstacles, self.metrics)
            )
        self.stages = [MappingStage(DRONE, cameras, self.metrics, persist=False)]
        if detector:
            self.stages.append(AsyncStage("detector", ObjectDetection(detector), rate_hz, wait, self.metrics))
        self.stages += [AsyncStage("extra", each, None, wait, self.metrics) for each in after]
        for stage in self.stages:
            stage.open()
        inputs = LiveInputs(sources, [self.attitude], self.clock, self.metrics)
        self._loop = Loop(inputs, cameras, self.stages, vehicle=DRONE, clock=self.clock, metrics=self.metrics)

    def __iter__(self):
        return iter(self._loop)

    def close(self):
        for stage in self.stages:
            stage.close()


@pytest.mark.parametrize(("period_ms", "lifetime_ms"), [(33, 150), (100, 200)])
def test_a_scene_expires_after_150_ms_or_two_periods(period_ms, lifetime_ms):
    scene = next(iter(Bench(LiveCamera(period_ms))))
    assert scene.expires_ns - scene.captured_ns == lifetime_ms * MS


@pytest.mark.parametrize(
    ("mode", "fault"), [("unplugged", "stalled"), ("repeating", "stalled"), ("black", "black")]
)
def test_a_camera_fault_is_named_by_expiry_leaves_nothing_clear_and_recovers(mode, fault):
    source = LiveCamera()
    scenes = iter(Bench(source))
    good = next(scenes)
    source.mode = mode
    bad = next(scenes)
    assert bad.faults == (fault,) and bad.captured_ns <= good.expires_ns
    assert not (bad.sectors.state == "clear").any() and not bad.sectors.clear_m.any()
    source.mode = "working"
    assert next(scenes).faults == ()


def test_frames_that_a_slow_consumer_misses_are_counted():
    loop = Bench(LiveCamera())
    scenes = iter(loop)
    next(scenes)
    loop.clock.sleep_until(500 * MS)
    assert (next(scenes).captured_ns, loop.metrics.dropped_frames) == (500 * MS, 9)


def test_two_cameras_merge_and_a_stalled_one_does_not_slow_the_other():
    side = LiveCamera(yaw_rad=math.pi / 2)
    scenes = iter(Bench(LiveCamera(), side))
    both = next(scenes)
    assert both.sectors.range_m[[AHEAD, AHEAD + 18]] == pytest.approx(2.5, rel=0.1)
    side.mode = "unplugged"
    later = list(islice(scenes, 6))[2:]
    assert {scene.faults for scene in later} == {("stalled", "camera1:stalled")}
    assert set(np.diff([scene.captured_ns for scene in later])) == {50 * MS}
    assert later[-1].sectors.clear_m[AHEAD + 18] == 0 < later[-1].sectors.clear_m[AHEAD]


def test_an_old_attitude_is_no_attitude():
    loop = Bench(LiveCamera())
    loop.attitude.age_ns = 300 * MS
    assert next(iter(loop)).faults == ("no_attitude",)


def test_a_hung_model_holds_nothing_up_and_its_late_result_is_not_used():
    release = threading.Event()
    loop = Bench(LiveCamera(), detector=lambda image: release.wait() and CAR)
    scenes = iter(loop)
    hung = list(islice(scenes, 13))
    assert (hung[0].faults, hung[-1].faults) == ((), ("detector_stale",))
    release.set()
    eventually(lambda: len(next(scenes).objects))
    scene = next(scenes)
    assert all(hung[-1].captured_ns < time_ns <= scene.captured_ns for time_ns in scene.objects.captured_ns)
    loop.close()


def test_a_model_that_throws_is_a_fault_and_the_sectors_stand():
    loop = Bench(LiveCamera(), detector=lambda image: 1 / 0)
    scenes = iter(loop)
    eventually(lambda: next(scenes).faults == ("detector_failed",))
    assert next(scenes).sectors.state[AHEAD] == "obstacle"
    loop.close()


def test_results_keep_their_own_capture_time_and_go_stale():
    source = LiveCamera()
    loop = Bench(source, detector=lambda image: CAR, rate_hz=10, wait=True)
    scenes = iter(loop)
    assert [scene.objects.captured_ns[0] // MS for scene in islice(scenes, 5)] == [0, 0, 100, 100, 200]
    source.mode = "black"
    assert [len(scene.objects) for scene in islice(scenes, 11)] == 10 * [1] + [0]


def test_the_json_form_has_words_and_nulls():
    loop = Bench(LiveCamera(), LiveCamera(yaw_rad=math.pi / 2), detector=lambda image: CAR, wait=True)
    scene = next(iter(loop))
    scene.objects.position_m[1, 2] = np.nan
    line = json.loads(json.dumps(scene_to_json(scene), allow_nan=False))
    assert (line["version"], line["sectors"]["state"][18], line["sectors"]["range_m"][18]) == (
        1,
        "unknown",
        None,
    )
    assert line["objects"]["position_m"] == [pytest.approx([2.5, 0, 0], abs=0.3), None]
    assert (line["objects"]["cameras"], line["objects"]["track_ids"]) == ([0, 1], [None, None])


def test_a_result_that_stays_right_is_kept_while_its_model_hangs_or_fails():
    class Lasting(FrameInference):
        keeps_results, mode, release = True, "working", threading.Event()

        def infer(self, given):
            if self.mode != "working":
                self.release.wait()
                raise OSError("broken")
            return "known"

        def apply(self, cycle, results):
            self.applied = [each.value for each in results]

    model = Lasting()
    loop = Bench(LiveCamera(), after=[model])
    scenes = iter(loop)
    eventually(lambda: next(scenes) and model.applied)
    model.mode = "hanging"
    eventually(lambda: next(scenes).faults == ("extra_stale",))
    assert model.applied == ["known"]
    model.release.set()
    eventually(lambda: next(scenes).faults == ("extra_failed",))
    assert model.applied == ["known"]
    loop.close()


def test_the_rig_alone_says_whether_a_camera_is_a_single_one():
    source = LiveCamera()
    source.read = lambda deadline_ns: Frame(textured_pair()[0], None, 0, 0)
    with pytest.raises(InputError, match="gave one view, but its rig is a stereo pair's"):
        next(iter(Bench(source)))
    source.rig = StereoRig.single_camera((256, 96))
    scene = next(iter(Bench(source)))
    assert scene.faults == () and set(scene.sectors.state) == {"unknown"}


def test_a_models_job_starts_only_after_the_scene_is_sent(monkeypatch):
    events = []
    monkeypatch.setattr("kerbsight_runtime.loop.loop.offer_to_all", lambda *_: events.append("sent"))
    monkeypatch.setattr(InferenceWorker, "submit", lambda *_: events.append("started"))
    loop = Bench(LiveCamera(), detector=lambda image: CAR)
    next(iter(loop))
    assert events == ["sent", "started"]
    loop.close()
