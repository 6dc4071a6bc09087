"""`kerbsight profile` and `ks.profile`. A delay sets a floor, so no test needs an idle machine."""

import hashlib
import itertools
import json
import os
import re
import subprocess
import sys
import threading
import time
from pathlib import Path

import cv2
import numpy as np
import onnx
import pytest

import kerbsight as ks
from doubles import Collector, Listener, textured_pair, write_sequence
from gpu_support import exported
from kerbsight import __main__ as command_line
from kerbsight.profiling.job import Job
from kerbsight.profiling.looped import Looped
from kerbsight.profiling.profiled_pipeline import ProfiledPipeline
from kerbsight.profiling.records import CpuUse, Figures, Layer, Point, Stage
from kerbsight.profiling.session import bottleneck_of
from kerbsight.profiling.sweeping import rank_points
from kerbsight_runtime.base import board
from kerbsight_runtime.base.files import write_bytes
from kerbsight_runtime.camera.health import ViewHealth
from kerbsight_runtime.mapping.corridor_estimator import CorridorEstimator
from kerbsight_runtime.mapping.local_map import LocalMap
from kerbsight_runtime.mapping.obstacles import ObstacleDetector
from kerbsight_runtime.models.model import Model
from kerbsight_runtime.profiling import monitor
from kerbsight_runtime.profiling.usage import Contention, Usage, contention
from kerbsight_runtime.sources import make_source
from onnx_models import graph, node, picture, picture_folder, saved, segmenter
from tegra import fake_tegrastats, write_sysfs

FEW = {"frames": 8, "warmup": 2}


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("KERBSIGHT_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def command(monkeypatch, capsys):
    """`kerbsight profile` in this process, which has the delays."""

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["kerbsight", "profile", *map(str, words)])
        with pytest.raises(SystemExit) as ended:
            command_line.main()
        return ended.value.code or 0, *capsys.readouterr()

    return run


@pytest.fixture
def robot(tmp_path):
    """`robot(more)` is a config on a clip of four small frames, whose scenes do not expire."""
    clip = write_sequence(tmp_path / "clip")

    def write(more="", fps=25, expiry_ms=10_000):
        (clip / "times.txt").write_text("".join(f"{index / fps}\n" for index in range(4)))
        text = "cameras: [{source: clip, mount: {position_m: [0, 0, 0.5]}}]\nstereo: {max_disparity: 16}\n"
        (path := tmp_path / "robot.yaml").write_text(f"{text}expiry_ms: {expiry_ms}\n{more}")
        return path

    return write


@pytest.fixture(scope="module")
def quick():
    return ks.profile(lambda: None)


def delay(monkeypatch, owner, name, seconds):
    """`seconds(number)` is what that call gets."""
    original, calls = getattr(owner, name), itertools.count()

    def slow(*arguments, **keywords):
        time.sleep(seconds(next(calls)))
        return original(*arguments, **keywords)

    monkeypatch.setattr(owner, name, slow)


def stages(profile):
    return {stage.name: stage for stage in profile.stages}


def with_total(profile, samples_ms, **changes):
    total = Stage.of("total", "total", np.arange(len(samples_ms)), samples_ms)
    return profile.model_copy(update={"total": total, "stages": [], **changes})


def test_delays_are_found_in_their_stage_and_frame(robot, monkeypatch):
    delay(monkeypatch, ObstacleDetector, "__call__", lambda call: 0.1)
    delay(monkeypatch, ks.StereoMatcher, "__call__", lambda call: 0.9 * (call == 6))
    profile = ks.profile(robot(), speed_mps=10, **FEW)
    found, neck = stages(profile), profile.bottleneck
    assert min(found["survey"].samples_ms) >= 100 > found["stereo"].median_ms and found["survey"].count == 8
    assert np.argmax(found["stereo"].samples_ms) == 4 and found["stereo"].max_ms >= 900
    assert (neck.stage, neck.tail_stage) == ("survey", "stereo")
    assert profile.rate_hz == pytest.approx(25) and profile.travel.worst_m >= 10
    # 1.6 s pass between the first and the last scene, and each frame of them counts.
    assert profile.total.count >= 38 and profile.fates["dropped"] == profile.total.count - 8
    assert profile.total.median_ms > 300 and not profile.total.never


def test_a_stage_inside_another_counts_once_and_is_named_as_the_cause(robot, monkeypatch):
    delay(monkeypatch, ViewHealth, "__call__", lambda call: 0.3)
    profile = ks.profile(robot(fps=2), frames=5, warmup=2)
    found = stages(profile)
    assert (found["health"].role, found["health"].within) == ("part", "stereo")
    assert found["stereo"].median_ms >= found["health"].median_ms >= 300
    assert sum(x.median_ms for x in profile.stages if x.role == "path") < 1.5 * profile.total.median_ms
    assert "health (in stereo)" in str(profile) and "odometry (in survey)" in str(profile)
    found["stereo"].median_ms = 1.1 * found["health"].median_ms
    assert bottleneck_of([found["stereo"], found["health"]], 5, period_ms=500).stage == "health"


@pytest.mark.parametrize("ranges_only", [True, False])
def test_the_corridor_is_on_the_path_only_if_a_controller_waits_for_it(robot, monkeypatch, ranges_only):
    delay(monkeypatch, CorridorEstimator, "__call__", lambda call: 0.3)
    output = Collector()
    output.ranges_only = ranges_only
    profile = ks.profile(robot(fps=2), outputs=[output], frames=5, warmup=1)
    roles = {name: stage.role for name, stage in stages(profile).items()}
    assert (roles["wait"], roles["fusion"], roles["prepare"]) == ("path", "path", "after")
    assert roles["corridor"] == ("after" if ranges_only else "path")
    # Only a loop that falls behind is held up by what follows the sending.
    assert (bottleneck_of(profile.stages, 5, period_ms=1e6).stage == "corridor") != ranges_only
    assert bottleneck_of(profile.stages, 5, period_ms=100).stage == "corridor"


def test_the_total_is_what_a_receiver_sees(robot):
    heard = {}

    def slow_wire(scene):
        time.sleep(0.03)
        heard[scene.captured_ns] = time.monotonic_ns()

    profile = ks.profile(robot(), outputs=[ks.Callback(slow_wire, name="wire")], **FEW)
    assert min(stages(profile)["send wire"].samples_ms) >= 30
    ages_ms = np.array([at - captured for captured, at in heard.items()]) / 1e6
    excess_ms = [min(ms - ages_ms[ages_ms <= ms + 1e-3]) for ms in sorted(profile.total.samples_ms)[:5]]
    assert np.median(excess_ms) < 5 and min(profile.total.samples_ms) >= 30


def test_a_uart_counts_until_its_last_byte_and_mavlink_arrives(robot):
    ends = os.openpty()
    serial = f"serial://{os.ttyname(ends[1])}?baud=57600"
    with Listener() as listener:
        profile = ks.profile(
            robot(f"outputs: ['{serial}', '{listener.address('px4')}']"), frames=20, warmup=2
        )
    for end in ends:
        os.close(end)
    found = stages(profile)
    frame_ms = (15 + 239) * 10 / 57.6  # the speed limit and the scene
    assert 0.8 * frame_ms < found[f"wire {serial}"].max_ms <= frame_ms + 0.01
    assert min(profile.total.samples_ms) > frame_ms and listener.of()
    assert profile.total.max_ms >= found[f"capture_to_wire {serial}"].max_ms


@pytest.mark.parametrize("fate", ["failed", "late", "blind"])
def test_lost_scenes_miss_any_budget(robot, monkeypatch, fate):
    output, path = Collector(), robot(expiry_ms=20 if fate == "late" else 10_000)
    output.broken = fate == "failed"
    monkeypatch.setattr("kerbsight.profiling.config_run.GRACE_NS", 0)
    delay(monkeypatch, LocalMap, "update", lambda call: 0.021 * (fate == "late"))
    for image in path.parent.glob("clip/*/*.png") if fate == "blind" else ():
        cv2.imwrite(str(image), np.zeros((96, 256), np.uint8))
    profile = ks.profile(ks.profile(path, outputs=[output], **FEW), budget_ms=1e6)
    assert profile.fates[fate] >= 7 and profile.fates["sent"] == 0
    assert profile.budget.outcome == "missed" and profile.total.median_ms is profile.travel.worst_m is None
    assert "never" in str(profile) and len(profile.save(path.parent / "out")) == 3


def test_a_live_camera_that_dies_misses_the_budget(tmp_path):
    camera, output = ks.PushedCamera(ks.StereoRig.ideal((256, 96), 1.2, 0.1), fps=50), Collector()

    def film():
        for seed in itertools.takewhile(lambda _: not output.closed, itertools.count()):
            if sum("starting" not in faults for faults in output.faults) < 4:
                camera.push(*textured_pair(seed))
            time.sleep(0.02)

    (thread := threading.Thread(target=film)).start()
    config = ks.Config(
        cameras=[{"source": "push", "mount": {"position_m": [0, 0, 0.5]}}], stereo={"max_disparity": 16}
    )
    try:
        profile = ks.profile(config, sources=[camera], outputs=[output], frames=40, warmup=0)
    finally:
        output.closed = True
        thread.join()
    assert profile.faults["stalled"] >= 30 and profile.total.never and "pushed" in profile.scope.starts
    assert ks.profile(profile, budget_ms=1e6).budget.outcome == "missed"


def test_a_model_runs_beside_the_path_and_its_failure_misses_the_budget(robot, tmp_path, monkeypatch):
    path = exported(segmenter(), tmp_path / "model.onnx")
    profile = ks.profile(
        config := robot("segmenter: {model: model.onnx, walkable: [0]}"), frames=12, warmup=2
    )
    assert stages(profile)["segmenter"].role == "beside" and profile.layers and not profile.failures
    assert profile.models[0].sha256 == hashlib.sha256(path.read_bytes()).hexdigest()
    monkeypatch.setattr(Model, "decode", lambda *_: 1 / 0)
    budget = ks.profile(ks.profile(config, frames=12, warmup=0), budget_ms=1e6).budget
    assert budget.outcome == "missed" and "segmenter failed" in budget.reason


def test_a_file_reaches_a_vehicle_only_when_the_user_says_so(robot, command, tmp_path):
    output = Collector(local=False)
    for config in (robot(), ks.Config(cameras=[{"source": "sim"}])):
        with pytest.raises(ks.InputError, match="may reach a real vehicle"):
            ks.profile(config, outputs=[output], **FEW)
    assert not output.scenes
    assert ks.profile(robot(), outputs=[output], allow_replay=True, **FEW).fates["sent"]
    config = robot(f"outputs: ['serial://{tmp_path}/unplugged']")
    status, _, error = command(config)
    assert status == 2 and "--allow-replay" in error
    status, out, _ = command(config, "--allow-replay", "--frames", 5, "--warmup", 0)
    assert status == 0 and "no such device" in out


def test_the_users_files_are_left_alone_unless_asked(robot, command, tmp_path):
    config = robot("outputs: [jsonl:scenes.jsonl]\nrecord: drive.mcap\nvideo: drive.mp4")
    for name in ("scenes.jsonl", "drive.mcap", "drive.mp4"):
        (tmp_path / name).write_text('{"version":1}\n')
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    status, out, _ = command(config, "--frames", 5, "--warmup", 0)
    assert status == 0 and "send jsonl:scenes.jsonl (beside)" in out
    assert before == {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    assert (
        command(robot("outputs: [jsonl:new.jsonl]\nrecord: new.mcap"), "--write-logs", "--warmup", 0)[0] == 0
    )
    assert 1 <= len((tmp_path / "new.jsonl").read_text().splitlines()) <= 4
    replay = ks.Config(cameras=[{"source": str(tmp_path / "new.mcap")}])
    assert ks.profile(replay, warmup=0, budget_ms=1e6).budget.outcome in ("undecided", "missed")
    assert not list(tmp_path.glob("new.1.*"))


def test_no_file_that_a_config_writes_is_forgotten(robot, tmp_path):
    """A new key with a path must be moved, or be named here as one that is only read."""
    config = ks.Config.load(robot("detector: {model: a.onnx}\nembedder: {model: b.onnx}"))
    keys = [key for key, field in ks.Config.model_fields.items() if "Path" in str(field.annotation)]
    names = {key: tmp_path / f"mine.{'mp4' if key == 'video' else 'mcap'}" for key in keys}
    moved = ProfiledPipeline(config.model_copy(update=names), Job(), tmp_path / "scratch").config
    assert "database" in keys and {getattr(moved, key).parent.name for key in keys} == {"scratch"}


@pytest.mark.parametrize("kind", ["folder", "video"])
def test_a_clip_plays_on_like_a_camera(robot, tmp_path, kind):
    config = ks.Config.load(robot())
    if kind == "video":
        config.cameras[0].source = str(tmp_path / "clip.avi")
        writer = cv2.VideoWriter(
            config.cameras[0].source, cv2.VideoWriter.fourcc(*"MJPG"), 25, (256, 96), False
        )
        for seed in range(4):
            writer.write(textured_pair(seed)[0])
        writer.release()
    source, clock = Looped(make_source(config.cameras[0].request(ks.Vehicle()))), ks.SimulatedClock(10**9)
    source.open(clock)
    indices = []
    for busy_ms in (0, 0, 0, 0, 0, 130, 0, 410, 170, 0):
        clock.sleep_until(clock.now_ns() + busy_ms * 10**6)
        indices.append((frame := source.read(0)).index)
        assert frame.captured_ns == pytest.approx(10**9 + frame.index * 4 * 10**7, abs=100)
    assert indices == [0, 1, 2, 3, 4, 7, 8, 18, 23, 24]  # 22 would repeat the picture of 18


def test_an_exported_model_in_its_stages_with_the_warm_up_apart(tmp_path, monkeypatch):
    path = exported(segmenter(), tmp_path / "model.onnx")
    delay(monkeypatch, Model, "decode", lambda call: 0.04 if call else 0.8)
    profile = ks.profile(path, threads=1, data=picture_folder(tmp_path / "images", 3), **FEW)
    found = stages(profile)
    assert list(found) == ["preprocess", "network", "decode"] and profile.bottleneck.stage == "decode"
    assert found["decode"].warmup_ms[0] >= 800 > profile.total.max_ms >= profile.total.median_ms >= 40
    assert (profile.total.p95_ms, profile.total.p99_ms) == (None, None) and "too few" in str(profile)


def heavy_and_light():
    nodes = [
        node("Neg", "x", "light"),
        node("MatMul", "light w", "<script>\x1b[2J"),
        node("Max", "<script>\x1b[2J floor", "y"),
    ]
    weights = {"w": np.ones((512, 512))}
    return graph(nodes, {"x": ("batch", "rows", 512), "floor": ()}, "y", weights)


def test_any_onnx_file_to_all_four_outputs(command, tmp_path):
    path, out = tmp_path / "<b>.onnx", tmp_path / "out"
    onnx.save(heavy_and_light(), str(path), save_as_external_data=True, location="weights")
    status, _, error = command(path)
    assert status == 2 and "--input x:" in error
    status, text, _ = command(path, "--input", "x:1x64x512", "--threads", 1, "--frames", 60, "--out", out)
    assert status == 0 and "\x1b" not in text and "Time by operator: MatMul" in text
    stored = json.loads((out / "profile.json").read_text())
    assert stored["models"][0]["inputs"] == {"x": "1x64x512 float32", "floor": "float32"}
    assert stored["total"]["p95_ms"] == sorted(stored["total"]["samples_ms"])[56]
    assert [layer["operator"] for layer in stored["layers"]] == ["Neg", "MatMul", "Max"]
    assert json.loads(command(out, "--json")[1]) == stored

    page = (out / "profile.html").read_text()
    assert page.count("<svg") == 3 and "&lt;script&gt;" in page
    assert not re.search("<script|<b>|https?:|src=", page)
    events = json.loads((out / "profile.trace.json").read_text())["traceEvents"]
    spans = [each for each in events if each["ph"] == "X"]
    assert [x["dur"] / 1000 for x in spans if x["name"] == "total"] == pytest.approx(
        stored["total"]["samples_ms"]
    )
    for first, second in itertools.pairwise(sorted(spans, key=lambda x: (x["tid"], x["ts"]))):
        assert first["tid"] != second["tid"] or 0 <= first["ts"] <= second["ts"] - first["dur"] + 0.2


def test_a_branchs_nodes_are_not_counted_twice(tmp_path):
    def branch(op):
        return graph([node(op, "x", f"inner_{op}")], {}, f"inner_{op}").graph

    nodes = [
        node("ReduceSum", "x", "sum", keepdims=0),
        node("Greater", "sum zero", "more"),
        node("If", "more", "y", then_branch=branch("Exp"), else_branch=branch("Neg")),
    ]
    path = saved(graph(nodes, {"x": (1, 5000)}, "y", {"zero": 0.0}), tmp_path / "if.onnx")
    assert [layer.operator for layer in ks.profile(path, **FEW).layers] == ["ReduceSum", "Greater", "If"]


@pytest.mark.parametrize(
    ("samples_ms", "lost", "status"),
    [
        ([5] * 297 + [50] * 3, [], 0),
        ([5] * 296 + [50] * 4, [], 3),
        ([5] * 297 + [50] * 3, [0], 3),
        ([5] * 296 + [np.inf] * 4, [], 3),
        ([5] * 298, [], 3),
    ],
)
def test_the_budget_is_for_the_99th_percentile(quick, command, tmp_path, samples_ms, lost, status):
    with_total(quick, samples_ms, lost=lost).save(tmp_path)
    found, out, error = command(tmp_path, "--budget-ms", 10, "--json")
    assert found == status == 3 * bool(error) == 3 * (json.loads(out)["budget"]["outcome"] != "met")


def test_compare(quick, command, tmp_path):
    rng = np.random.default_rng(0)
    for name, ms in {"old": 20, "same": 20, "slow": 24, "fast": 16}.items():
        machine = quick.machine.model_copy(update={"board": "Orin" if name == "fast" else "PC"})
        with_total(quick, rng.normal(ms, 1, 300), machine=machine, cpu=None).save(tmp_path / name)
    baselines = [
        word for name in ("old/profile.json", "same", "slow") for word in ("--compare", tmp_path / name)
    ]
    comparisons = json.loads(command(tmp_path / "fast", *baselines, "--json")[1])["comparisons"]
    verdicts = [{each["verdict"] for each in x["differences"]} for x in comparisons]
    assert verdicts == [{"within noise"}, {"slower"}, {"faster"}]
    assert [each["unlike"] for each in comparisons] == [[], [], ["board: PC, then Orin"]]
    before = (tmp_path / "old/profile.json").read_bytes()
    assert command(tmp_path / "fast", *baselines, "--out", tmp_path / "old")[0] == 0
    assert (tmp_path / "old/profile.1.json").read_bytes() == before
    assert len(list((tmp_path / "old").iterdir())) == 6

    differences = ks.profile(time.sleep, 0.05, compare=quick, **FEW).comparisons[0].differences
    assert [each.verdict for each in differences[:3]] == ["slower", "cannot tell", "cannot tell"]


def test_a_jetsons_power_and_throttling(tmp_path, monkeypatch):
    monkeypatch.setattr(board, "ROOT", tmp_path)
    monkeypatch.setattr(monitor, "INTERVAL_S", 0.01)
    monkeypatch.setattr("platform.release", lambda: "5.15.148-tegra")
    write_sysfs(tmp_path)
    calm = ks.profile(time.sleep, 0.05, **FEW)
    assert (calm.sensors.source, calm.sensors.power_w, calm.sensors.throttled) == ("sysfs", 7.5, False)
    assert calm.sensors.joules_per_frame == pytest.approx(7.5 / calm.rate_hz)
    assert (calm.machine.power_mode, calm.machine.versions["jetpack"]) == ("25W", "6.2")
    write_sysfs(tmp_path, capped=3)
    fake_tegrastats(tmp_path, monkeypatch)
    hot = ks.profile(time.sleep, 0.05, frames=12, warmup=4)
    assert (hot.sensors.power_w, hot.sensors.clocks_mhz["gpu"]) == (4.824, (918, 918))
    assert (
        "THROTTLED: devfreq-17000000.gpu" in str(hot) and "Board: power" in hot.save(tmp_path)[1].read_text()
    )


def labelled_pictures(folder, model):
    """The labels are the model's own answers."""
    for name in ("images", "masks"):
        (folder / name).mkdir(parents=True)
    for seed in range(4):
        cv2.imwrite(str(folder / f"images/{seed}.png"), image := picture(seed))
        cv2.imwrite(str(folder / f"masks/{seed}.png"), model(image).labels.astype(np.uint8))
    return folder


def test_a_sweep_scores_each_point_as_evaluate_does(command, tmp_path):
    source = saved(segmenter(shape=(1, 3, "height", "width")), tmp_path / "open.onnx")
    ks.export(source, tmp_path / "full.onnx", preset="segformer", size=(64, 48), threads=1)
    ks.export(source, tmp_path / "small.onnx", preset="segformer", size=(16, 12), threads=1)
    data = labelled_pictures(tmp_path / "data", ks.Model.load(tmp_path / "full.onnx"))
    axes = ["--sweep", "Size=16x12, 64x48", "--sweep", "threads=1,2", "--sweep", "precision=FP32"]
    words = [source, "--preset", "segformer", "--data", data, *axes, "--out", tmp_path]
    status, out, error = command(*words, "--budget-ms", 1e5, "--json")
    assert status == 0, error
    sweep, small = json.loads(out), ks.evaluate(tmp_path / "small.onnx", data)["score"]
    found = [(x["size"], x["threads"], x["score"]) for x in sweep["points"]]
    assert found == [("16x12", 1, small), ("16x12", 2, small), ("64x48", 1, 100), ("64x48", 2, 100)]
    assert (
        small < 100
        and sweep["chosen"] in (2, 3)
        and (tmp_path / "sweep.html").read_text().count("<circle") == 4
    )
    kept = tmp_path / "sweep.models"
    assert sweep["models_folder"] == str(kept) and not list((tmp_path / "cache/sweeps").iterdir())
    assert ks.evaluate(kept / sweep["points"][0]["file"], data)["score"] == small
    assert command(tmp_path / "full.onnx", "--sweep", "threads=1", "--budget-ms", 1e-6)[0] == 3


def test_a_point_that_the_gate_refuses_is_listed(tmp_path, monkeypatch):
    path = exported(segmenter(), tmp_path / "model.onnx")

    def export(source, out, precision, **options):
        if precision == "int8":
            raise ks.GateError("3 points lost")
        write_bytes(out, Path(source).read_bytes())

    monkeypatch.setattr("kerbsight.profiling.sweeping.export", export)
    data = labelled_pictures(tmp_path / "data", ks.Model.load(path))
    sweep = ks.sweep(path, {"precision": ["int8", "fp32"]}, data=data, **FEW)
    assert [(x.refusal, x.best) for x in sweep.points] == [("3 points lost", False), (None, True)]
    assert "int8 was refused" in str(sweep) and len(sweep.save(tmp_path)) == 2


def test_the_best_points_for_an_error_rate():
    blank = dict.fromkeys(Figures.model_fields) | {"count": 5, "never": 0}
    points = [
        Point(precision=None, size=None, threads=1, score=score, latency=blank | {"median_ms": ms})
        for score, ms in [(5, 10), (3, 20), (6, 15), (3, 25)]
    ]
    rank_points(points, higher_is_better=False)
    assert [point.best for point in points] == [True, True, False, False]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("absent.onnx", "absent.onnx: No such file"),
        ("junk.onnx", "not an ONNX model"),
        ("model.onnx --budget-ms 5 --frames 100", "at least 299"),
        ("model.onnx --budget-ms nan", "budget_ms"),
        ("model.onnx --frames 0", "frames"),
        ("model.onnx --frames 100001", "100000"),
        ("model.onnx --input other:1x2", "has no input 'other'"),
        ("model.onnx --backend quick", "no back end"),
        ("model.onnx --allow-replay", "does not apply"),
        ("model.onnx --compare absent.json", "absent.json: No such file"),
        ("model.onnx --out junk.onnx/out", "cannot write"),
        ("model.onnx --sweep speed=1", "unknown key"),
        ("model.onnx --sweep precision=int8", "give --data"),
        ("model.onnx --sweep threads", "KEY=A,B"),
        ("model.onnx --allowance 2", "goes with --sweep"),
        ("robot.yaml --threads 2", "--threads does not apply"),
        ("robot.yaml --sweep threads=1", "takes a model"),
        ("newer.json", "has version 2"),
        ("other.json", "not a profile"),
        ("short.json", "not as many as its count"),
        ("junk.json", "not valid JSON"),
    ],
)
def test_bad_input(command, robot, quick, tmp_path, monkeypatch, words, message):
    monkeypatch.chdir(robot().parent)
    saved(segmenter(), "model.onnx")
    short = quick.to_dict()
    short["total"]["samples_ms"].pop()
    files = {"newer.json": {"version": 2}, "other.json": {"version": 1}, "short.json": short}
    for name, text in {
        "junk.onnx": "junk",
        "junk.json": "{",
        **{x: json.dumps(y) for x, y in files.items()},
    }.items():
        Path(name).write_text(text)
    status, out, error = command(*words.split())
    assert (status, out) == (2, "") and message in error.splitlines()[-1]


def test_a_busy_machine_is_noticed_and_cpu_time_is_not_fooled():
    def work():
        end = time.thread_time() + 0.02
        while time.thread_time() < end:
            pass

    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(cores)])
    try:
        with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as other:
            try:
                profile = ks.profile(work, frames=20, warmup=2)
            finally:
                other.kill()
    finally:
        os.sched_setaffinity(0, cores)
    assert profile.cpu.busy and profile.cpu.waited_ms > 2 and "machine was BUSY" in str(profile)
    assert 20 <= profile.cpu.cpu_ms < 0.9 * profile.total.median_ms


def test_our_own_threads_waiting_for_each_other_are_no_busy_machine():
    cores = len(os.sched_getaffinity(0))
    samples = [Usage(0, 0, 0, 0, {"1": 5}), Usage(10**9, cores, cores, 0, {"1": 6, "2": 1})]
    assert contention(samples, 1, 10**9 - 1) == Contention(0, 2 / cores, False)


def test_on_a_busy_machine_cpu_time_gives_the_verdict_which_leads_the_page(quick, tmp_path):
    def run(wall_ms, cpu_ms, layer_ms):
        load = CpuUse(cpu_ms=cpu_ms, waited_ms=wall_ms - cpu_ms, other_cores=2, busy=wall_ms > cpu_ms)
        layers = [Layer(model="m", name=x, operator="Conv", median_ms=ms) for x, ms in layer_ms.items()]
        return with_total(quick, [wall_ms] * 300, cpu=load, layers=layers)

    large, small = run(10, 10, {"a": 2, "b": 7, "c": 1}), run(16, 5, {"a": 2, "b": 3})
    profile = ks.profile(small, compare=large)
    (comparison,) = profile.comparisons
    assert [x.verdict for x in comparison.differences[:4]] == ["cannot tell"] * 3 + ["faster"]
    assert [(x.name, x.ms) for x in comparison.layers] == [("b", 3), ("c", None)]
    first = profile.save(tmp_path)[1].read_text().split("<section")[1]
    assert "is faster than" in first and "CPU time 5.00 ms against 10.00" in first and "Layers that" in first
    points = [
        Point(precision=None, size=None, threads=1, score=1, cpu=x.cpu, latency=x.total)
        for x in (large, small)
    ]
    rank_points(points, higher_is_better=True, by_cpu_time=True)
    assert [point.best for point in points] == [False, True]


def test_a_wait_can_be_the_longest_hold_up():
    samples_ms = {"stereo": [10] * 8 + [12], "queue serial": [0.1] * 8 + [30]}
    found = [Stage.of(name, "path", range(9), ms) for name, ms in samples_ms.items()]
    neck = bottleneck_of(found, 9, period_ms=100)
    assert (neck.stage, neck.tail_stage) == ("stereo", "queue serial")
