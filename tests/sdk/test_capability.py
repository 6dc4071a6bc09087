"""What `init` and `doctor` say that a rig can do, against geometry and against whole runs."""

import math
from dataclasses import replace
from statistics import median

import numpy as np
import pytest

import kerbsight as ks
from kerbsight.doctor import cameras, trial
from kerbsight.doctor.capability import MountedCamera, capability
from kerbsight.doctor.result import Request
from kerbsight_runtime import sim
from kerbsight_runtime.mapping.obstacles import ObstacleDetector
from kerbsight_runtime.sim import source

VEHICLE = ks.Vehicle(max_speed_mps=20)
RIG = ks.StereoRig.ideal((480, 300), math.radians(90), 0.12)
MOUNT = ks.Mount((0.3, 0, 0.5), math.radians(15))


def camera(mount=MOUNT, vehicle=VEHICLE, mask=None, **more):
    return MountedCamera(ObstacleDetector(RIG, vehicle, mount, mask=mask), mount, **more)


@pytest.mark.parametrize(("height_m", "pitch_deg"), [(0.5, 15), (1, 5), (0.3, 0)])
def test_the_figures_are_those_of_a_run_over_empty_ground(monkeypatch, height_m, pitch_deg):
    monkeypatch.setattr(source, "RIG", RIG)
    monkeypatch.setattr(source, "ROUTE_M", 3.2)
    monkeypatch.setattr(source, "pavement", lambda seed: sim.World([sim.ground()], sim.OVERCAST_SKY, 7))
    mount = {"position_m": [0.3, 0, height_m], "pitch_down_deg": pitch_deg}
    config = ks.Config(vehicle={"max_speed_mps": 20}, cameras=[{"source": "sim?speed_mps=2", "mount": mount}])
    scenes = list(ks.Pipeline(config))
    said = capability(VEHICLE, [camera(config.cameras[0].mount.build())], 0.2)

    assert said.free_m == pytest.approx(median(scene.free_m for scene in scenes), rel=0.15)
    assert said.top_speed_mps == pytest.approx(median(x.speed_limit_mps for x in scenes[-5:]), rel=0.1)
    assert VEHICLE.stopping_distance_m(said.top_speed_mps, 0.2) == pytest.approx(said.free_m)
    slow = [index for index, scene in enumerate(scenes, 1) if scene.limit_reason == "never_seen"]
    assert said.slow_start_m == pytest.approx(0.2 * max(slow), abs=0.21)
    lowest_rad = math.radians(pitch_deg) + math.atan(149.5 / 240)
    assert said.blind_m == pytest.approx(height_m / math.tan(lowest_rad) - 0.1, abs=0.02)


def test_noise_and_a_small_step_shorten_the_way_and_a_mask_lengthens_the_blind_strip():
    plain = capability(VEHICLE, [camera()], 0.2)
    assert capability(VEHICLE, [camera(noise_px=0.5)], 0.2).free_m < 0.8 * plain.free_m
    fussy = replace(VEHICLE, max_step_m=0.02)
    assert capability(fussy, [camera(vehicle=fussy)], 0.2).free_m < 0.9 * plain.free_m
    body = np.zeros((300, 480), bool)
    body[200:] = True
    lowest_rad = MOUNT.pitch_down_rad + math.atan(50.5 / 240)
    assert capability(VEHICLE, [camera(mask=body)], 0.2).blind_m == pytest.approx(
        0.5 / math.tan(lowest_rad) - 0.1, abs=0.02
    )


def test_cameras_count_together_and_one_that_looks_back_allows_nothing():
    rear = camera(replace(MOUNT, position_m=(-0.3, 0, 0.5), yaw_rad=math.pi))
    alone = capability(VEHICLE, [rear], 0.2)
    assert (alone.blind_m, alone.top_speed_mps) == (None, 0)
    assert capability(VEHICLE, [rear, camera()], 0.2) == capability(VEHICLE, [camera()], 0.2)


def doctor(monkeypatch, **settings):
    monkeypatch.setattr(source, "RIG", RIG)
    monkeypatch.setattr(trial, "SCENES", 4)
    config = ks.Config(**{"cameras": [{"source": "sim"}]} | settings)
    return {each.check: each for each in cameras.check(Request(config))}


@pytest.mark.parametrize(
    ("vehicle", "words", "fix"),
    [
        ({}, "tells a step of 8 cm: up to", None),
        ({"kind": "drone"}, "sees obstacles: up to", None),
        ({"max_speed_mps": 8}, "m/s, braking at 1.5", "held under its 8 m/s"),
        ({"margin_m": 9}, "top safe speed: 0.0", "cannot drive"),
    ],
)
def test_doctor_says_what_the_rig_can_do(monkeypatch, vehicle, words, fix):
    found = doctor(monkeypatch, vehicle=vehicle)["what this rig can do"]
    assert words in found.detail and found.state == ("note" if fix else "ok")
    assert fix in found.fix if fix else found.fix is None


def test_doctor_keeps_the_configs_range_and_says_when_a_camera_never_sees_the_headroom(monkeypatch):
    steep = {"source": "sim", "mount": {"position_m": [0.3, 0, 0.5], "pitch_down_deg": 40}}
    found = doctor(monkeypatch, cameras=[steep], max_range_m=2.5)
    assert found["camera 0 mount"].state == "ok" and "only creep" in found["what this rig can do"].fix
