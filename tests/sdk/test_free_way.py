"""The answer to "may I go?" through the whole pipeline: restarts, releases, detections and real clips."""

import json
import math
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest

import kerbsight as ks
from doubles import MS, Collector, eventually
from kerbsight_runtime import sim
from kerbsight_runtime.base.cache import cache_folder
from kerbsight_runtime.camera.projection import Projection
from kerbsight_runtime.mapping.obstacles import ObstacleDetector
from kerbsight_runtime.sim.trials import RIG, ROVER_MOUNT
from kerbsight_runtime.types.scene import AHEAD

LEVEL = [sim.ground()]
LOW_BOX = [*LEVEL, sim.box(1.55, 0, 0.1, 0.3, 0.1)]  # its face is at 1.5 m


class Robot:
    """A live camera on a robot that the test moves, and that reports its speed."""

    name, live, period_ns, mount = "robot", True, 100 * MS, ROVER_MOUNT

    def __init__(self, solids, rig=RIG):
        self.solids, self.rig, self.x_m, self.speed_mps, self.index = solids, rig, 0.0, 0.0, 0

    def open(self, clock):
        self.clock = clock

    def close(self):
        pass

    def read(self, deadline_ns):
        self.clock.sleep_until(self.clock.now_ns() + self.period_ns)
        self.x_m, self.index = self.x_m + 0.1 * self.speed_mps, self.index + 1
        shot = sim.render(
            sim.World(self.solids), RIG, self.mount, sim.Pose((self.x_m, 0, 0)), seed=self.index
        )
        return ks.Frame(shot.left, shot.right, self.clock.now_ns(), self.index)

    def state_at(self, time_ns):
        return ks.VehicleState(time_ns, 0.0, 0.0, (self.speed_mps, 0.0, 0.0), 0.0)


@contextmanager
def running(robot, outputs=(), **settings):
    config = ks.Config(cameras=[{"source": "push"}], **settings)
    with ks.Pipeline(config, sources=[robot], outputs=outputs, clock=ks.SimulatedClock()) as pipeline:
        scenes = iter(pipeline)

        def go(speed_mps, frames):
            robot.speed_mps = speed_mps
            return [next(scenes) for _ in range(frames)][-1]

        yield go, pipeline


def before_a_hidden_box(go):
    go(1.5, 6)
    scene = go(0, 2)
    assert scene.stop_reason == "out_of_view" and scene.free_m == pytest.approx(0.2, abs=0.05)


def test_the_vehicle_creeps_until_it_is_past_what_it_never_saw():
    with running(Robot(LEVEL)) as (go, _):
        scene = go(0, 1)
        assert (scene.speed_limit_mps, scene.limit_reason, scene.stop_reason) == (0.3, "never_seen", None)
        assert scene.free_m > 3.5 and scene.free_behind_m < 0.05
        scene = go(1.5, 6)
        assert (scene.speed_limit_mps, scene.limit_reason) == (1.5, None)
        assert scene.free_behind_m == pytest.approx(0.9, abs=0.15)


@pytest.mark.parametrize(("moved_m", "held"), [(0, True), (-0.1, False)])
def test_a_held_hazard_survives_a_restart_in_the_same_place(moved_m, held):
    robot = Robot(LOW_BOX)
    with running(robot) as (go, _):
        before_a_hidden_box(go)
    robot.x_m += moved_m
    robot.solids = LEVEL
    with running(robot) as (go, _):
        scene = go(0, 1)
    assert (scene.stop_reason == "out_of_view") == held
    assert scene.speed_limit_mps == (0 if held else 0.3)


def test_it_is_on_disk_before_a_clean_exit_and_gone_once_the_vehicle_leaves():
    with running(Robot(LOW_BOX)) as (go, _):
        before_a_hidden_box(go)
        eventually(lambda: list(cache_folder().glob("held/[!.]*")))
        go(-1.5, 6)
        eventually(lambda: not list(cache_folder().glob("held/*")))


def test_a_cache_that_cannot_be_written_is_named_once(tmp_path, monkeypatch, caplog):
    (tmp_path / "file").touch()
    monkeypatch.setenv("KERBSIGHT_CACHE", str(tmp_path / "file"))
    with running(Robot(LOW_BOX)) as (go, _):
        before_a_hidden_box(go)
    assert caplog.text.count("will not survive a restart") == 1


class Button(Collector):
    pressed = False

    def take_release(self):
        pressed, self.pressed = self.pressed, False
        return pressed


@pytest.mark.parametrize("by", ["python", "controller"])
def test_the_operator_releases_it_for_good_and_a_replay_repeats_all_that(by, tmp_path):
    robot, button = Robot(LOW_BOX), Button()
    with running(robot) as (go, _):
        before_a_hidden_box(go)
    robot.solids = LEVEL
    with running(robot, [button], record=tmp_path / "drive.mcap") as (go, pipeline):
        assert go(0, 2).stop_reason == "out_of_view"
        pipeline.release() if by == "python" else setattr(button, "pressed", True)
        assert go(0, 1).speed_limit_mps == 0.3
    with running(robot) as (go, _):
        assert go(0, 1).stop_reason is None
    with ks.Pipeline(ks.Config(cameras=[{"source": str(tmp_path / "drive.mcap")}])) as replay:
        assert [scene.stop_reason for scene in replay] == ["out_of_view", "out_of_view", None]
    assert replay.report()["replay"]["differing"] == 0


def test_a_release_leaves_what_is_in_view():
    with running(Robot([*LEVEL, sim.wall(0.85, 0)])) as (go, pipeline):
        go(0, 1)
        pipeline.release()
        assert go(0, 1).speed_limit_mps == 0


@pytest.mark.parametrize("factor", [0.7, 1.4])
def test_ground_that_contradicts_the_mount_is_a_fault(factor):
    with running(Robot(LEVEL, replace(RIG, baseline_m=factor * RIG.baseline_m))) as (go, _):
        scene = go(0, 2)
    assert scene.faults == ("wrong_mount",) and scene.stop_reason == "wrong_mount"
    assert not scene.sectors.clear_m.any()


@pytest.mark.parametrize(
    ("name", "y_m", "free_m"),
    [("Person", 0, 1.6), ("car", 0.4, 1.6), ("person", 1, None), ("manhole", 0, None)],
)
def test_a_road_user_without_depth_ends_the_way_at_its_feet(name, y_m, free_m, monkeypatch):
    x, y, _ = Projection(RIG, ROVER_MOUNT).pixels(np.array([[2, y_m + 0.25, 0], [2, y_m - 0.25, 0]]))

    class Detector:
        task, backend, class_names = "detection", "cpu", (name,)

        def __call__(self, image):
            box = np.float32([[x[0], 0, x[1], y[0]]])
            return ks.Detections(box, np.float32([0.9]), np.int64([0]), (name,))

    monkeypatch.setattr(ks.Model, "load", lambda *_, **__: Detector())
    monkeypatch.setattr(ObstacleDetector, "locate", lambda *_: np.full((1, 3), np.nan, np.float32))
    with running(Robot(LEVEL), detector={"model": "stand-in"}) as (go, _):
        scene = go(0, 2)
    if free_m is None:
        assert scene.free_m > 3.5
    else:
        assert scene.free_m == pytest.approx(free_m, abs=0.05) and scene.corridor.free_m < 2.1
        assert scene.sectors.clear_m[AHEAD + round(math.degrees(y_m / 2) / 5)] < 2.1


def field_clip(data, clip):
    folder = (data / "field" / clip).parent
    config = ks.Config.load(data / f"field/{clip}.yaml")
    labels = json.loads((folder.parent / "labels.json").read_text())["clips"][clip]
    return labels, list(ks.Pipeline(config))


def test_a_real_7_cm_step_beside_the_way_is_not_clear(data):
    clips = json.loads((data / "field/labels.json").read_text())["clips"]
    (label,), (scene, *_) = field_clip(data, next(clip for clip in clips if clip.startswith("walker-kerb")))
    for kerb in label["beside"]:
        assert scene.sectors.clear_m[AHEAD + kerb["bearing_deg"] // 5] <= 1.1 * kerb["hazard_m"] + 0.1
    assert scene.sectors.clear_m[AHEAD] >= 0.9 * min(label["free_m"], 3)


def test_a_real_straight_lane_is_free_and_its_edges_do_not_jump(data):
    _, scenes = field_clip(data, "kitti-raw/drive0001")
    assert min(scene.sectors.clear_m[AHEAD] for scene in scenes) > 5
    sides_m = np.array([(scene.corridor.left_m, scene.corridor.right_m) for scene in scenes])
    assert np.isfinite(sides_m[:, 1]).sum() >= 10 and np.nanmax(np.abs(np.diff(sides_m, axis=0))) <= 0.3
