"""`kerbsight build`, and what `kerbsight doctor` says of the board and the GPU."""

import json
import runpy
import sys
from pathlib import Path

import pytest

import kerbsight as ks
import simulated_gpu
from gpu_support import exported
from kerbsight import __main__ as command_line
from kerbsight.doctor import board as board_checks
from kerbsight.doctor import gpu as gpu_checks
from kerbsight.doctor.result import Request
from kerbsight_runtime.base import board
from onnx_models import picture_folder, saved, segmenter, textured_pair

MODES = """
# < POWER_MODEL ID=id_num NAME=mode_name >
< POWER_MODEL ID=0 NAME=15W >
CPU_ONLINE CORE_0 1
< POWER_MODEL ID=1 NAME=25W >
< POWER_MODEL ID=2 NAME=MAXN_SUPER >
< PM_CONFIG DEFAULT=1 >
"""


@pytest.fixture
def command(monkeypatch, capsys):
    """In this process, which has the simulated GPU."""

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["kerbsight", *map(str, words)])
        with pytest.raises(SystemExit) as ended:
            command_line.main()
        return ended.value.code or 0, *capsys.readouterr()

    return run


def test_build(tensorrt, command, tmp_path):
    path, images = exported(segmenter(), tmp_path / "model.onnx"), picture_folder(tmp_path / "images", 32)
    status, out, _ = command("build", path, "--no-tf32")
    assert status == 0 and out.startswith("Built in") and "Probes:" in out
    status, out, _ = command("build", path, "--no-tf32", "--data", images, "--json")
    report = json.loads(out)
    assert status == 0 and not report["built"] and report["gate"]["outcome"] == "passed"
    status, out, _ = command("predict", path, images / "0000.png", "--json")
    assert status == 0 and json.loads(out)["backend"] == "tensorrt"


def test_builds_exit_statuses(bench, command, tmp_path):
    path = exported(segmenter(), tmp_path / "model.onnx")
    for words, message in [
        ([saved(segmenter(), tmp_path / "bare.onnx")], "first run kerbsight export"),
        ([path, "--data", tmp_path / "absent"], "absent: No such file"),
        ([path, "--reference", path], "--reference needs --data"),
    ]:
        status, out, error = command("build", *words)
        assert (status, out) == (2, "") and message in error and not bench.builds
    bench.build_error = "out of memory"
    assert command("build", path)[0] == 1
    bench.build_error, bench.spoil = None, lambda _: segmenter(shape=(1, 3, 24, 64))
    assert command("build", path)[0] == 3


def test_without_a_gpu_what_is_named_is_an_error(simulated, command, tmp_path):
    simulated_gpu.plug(False)
    status, _, error = command("build", exported(segmenter(), tmp_path / "model.onnx"))
    assert status == 2 and "offers no GPU" in error and error.count("\n") == 1
    assert ks.StereoMatcher().backend == "cpu"
    with pytest.raises(ks.InputError, match="the cuda back end cannot run here"):
        ks.StereoMatcher(backend="cuda")
    with pytest.raises(ks.InputError, match="no stereo back end 'tensorrt'"):
        ks.StereoMatcher(backend="tensorrt")


def findings(checks, config=None):
    found = {each.check: each for each in checks.check(Request(config))}
    assert all(each.fix for each in found.values() if each.state != "ok")
    return found


@pytest.fixture
def jetson(tmp_path, monkeypatch):
    monkeypatch.setattr("platform.release", lambda: "5.15.148-tegra")
    monkeypatch.setattr(board, "ROOT", tmp_path)

    def write(path, text):
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(text)

    return write


@pytest.mark.parametrize(
    ("release", "jetpack", "state"),
    [
        ("35 5.0", "5", "fail"),
        ("36 3.0", "6.0", "ok"),
        ("36 4.0", "6.1", "ok"),
        ("36 4.4", "6.2", "ok"),
        ("38 2.1", "7.0", "ok"),
    ],
)
def test_the_board_and_its_jetpack(jetson, release, jetpack, state):
    jetson("proc/device-tree/model", "NVIDIA Jetson Orin Nano Developer Kit\0")
    jetson(
        "etc/nv_tegra_release",
        "# R{} (release), REVISION: {}, GCID: 1, BOARD: generic".format(*release.split()),
    )
    found = findings(board_checks)
    assert found["board"].detail == "NVIDIA Jetson Orin Nano Developer Kit"
    assert (found["JetPack"].detail.split()[0], found["JetPack"].state) == (jetpack, state)


def test_the_power_mode(jetson):
    assert [each.state for each in findings(board_checks).values()] == ["ok", "note", "note"]
    jetson("etc/nvpmodel.conf", MODES)
    jetson("var/lib/nvpmodel/status", "pmode:0000")
    slow = findings(board_checks)["power mode"]
    assert slow.detail == "15W, and MAXN_SUPER is faster" and slow.fix.endswith("sudo nvpmodel -m 2")
    jetson("var/lib/nvpmodel/status", "pmode:0002 fmode:quiet")
    assert findings(board_checks)["power mode"].state == "ok"


def test_doctor_on_a_machine_that_has_everything(tensorrt):
    found = findings(gpu_checks)
    assert {each.state for each in found.values()} == {"ok"} and found["model back end"].detail == "tensorrt"
    assert "sm_" in found["CUDA"].detail and "the CPU's bits" in found["CUDA kernels"].detail


def test_a_missing_gpu_fails_only_where_it_is_needed(simulated, request):
    simulated_gpu.plug(False)
    assert [each.state for each in findings(gpu_checks).values()] == ["note", "note", "ok"]
    config = ks.Config(cameras=[{"source": "sim"}], stereo={"backend": "cuda"})
    assert [each.state for each in findings(gpu_checks, config).values()] == ["fail", "note", "ok"]
    request.getfixturevalue("jetson")
    found = findings(gpu_checks)
    assert {each.state for each in found.values()} == {"fail"}
    assert "usermod" in found["CUDA"].fix and "python3-libnvinfer" in found["TensorRT"].fix


def test_the_benchmark_measures_every_path(bench, data, tmp_path, capsys):
    benchmark = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/gpu.py"))
    path = exported(segmenter(), tmp_path / "model.onnx")
    report = json.loads(json.dumps(benchmark["measure"](data, textured_pair(0, 5), [path], rounds=1)))
    assert report["missed"] == [] and report["stereo"]["same_bits"] and report["stereo"]["kernels_ms"] > 0
    assert report["model.onnx"].keys() == {"tensorrt_ms", "engine_alone_ms", "cuda", "cpu_ms"}
    benchmark["show"](report)
    assert "search_across" in capsys.readouterr().out


def test_without_data_the_benchmark_names_what_it_leaves_out(simulated):
    benchmark = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/gpu.py"))
    pair = benchmark["street"](None)
    assert pair[0].shape[:2] == (375, 1242)
    report = benchmark["measure"](None, [view[-24:, :160] for view in pair], [], rounds=1)
    assert report["missed"] == [] and report["pair"] == "rendered"
    assert report["rectification"] == report["models"] == "not run: KERBSIGHT_DATA is not set"
