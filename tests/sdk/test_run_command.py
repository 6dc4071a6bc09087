import json
import resource
import signal
import subprocess
import sys

import pytest

from doubles import Listener, eventually, write_sequence


@pytest.fixture(scope="module")
def kitti(cli, data, tmp_path_factory):
    model = tmp_path_factory.mktemp("model") / "det.onnx"
    assert cli("export", data / "models/yolox_nano.onnx", "--preset", "yolox", "--out", model).returncode == 0
    return "run", "--source", data / "sequences/kitti-odometry-00", "--detector", model


def read_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def car_ranges(line):
    objects = line["objects"]
    return [
        m for name, m in zip(objects["class_names"], objects["range_m"], strict=True) if name == "car" and m
    ]


def test_real_frames_reach_a_listener_and_the_log_holds_the_cars(cli, kitti, tmp_path):
    # A long expiry, so that a loaded machine cannot turn every scene into a stop.
    (tmp_path / "robot.yaml").write_text("cameras: [{source: sim}]\nexpiry_ms: 10000")
    with Listener() as listener:
        outputs = "--output", listener.address("px4"), "--output", "jsonl:scenes.jsonl"
        done = cli(*kitti, "robot.yaml", *outputs, "--json", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    report, lines = json.loads(done.stdout), read_lines(tmp_path / "scenes.jsonl")
    assert report["paced"] and len(lines) == report["scenes"] == 16 - report["dropped_frames"]
    assert any(5 < range_m < 20 for line in lines for range_m in car_ranges(line))
    messages = listener.of()
    assert set(messages[0].distances) == set(messages[-1].distances) == {65535}
    assert any(message.distances[36] != 65535 for message in messages) and listener.of("HEARTBEAT")


def test_an_unpaced_run_waits_for_the_model_and_repeats_to_the_byte(cli, kitti, tmp_path):
    for _ in range(2):
        assert cli(*kitti, "--frames", 3, "--output", "jsonl:s.jsonl", cwd=tmp_path).returncode == 0
    assert (tmp_path / "s.jsonl").read_bytes() == (tmp_path / "s.1.jsonl").read_bytes()
    assert [bool(car_ranges(line)) for line in read_lines(tmp_path / "s.jsonl")] == [True] * 3


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_the_last_word_after_a_signal_is_ardupilots_stop(number, tmp_path):
    (tmp_path / "robot.yaml").write_text("cameras: [{source: 'sim?speed_mps=0'}]\nexpiry_ms: 10000")
    with Listener() as listener:
        command = [
            sys.executable,
            "-m",
            "kerbsight",
            "run",
            "robot.yaml",
            "--output",
            listener.address("ardupilot"),
        ]
        with subprocess.Popen(
            command,
            cwd=tmp_path,
            stderr=subprocess.PIPE,
            text=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job ignores it
        ) as process:
            try:
                eventually(lambda: any(65535 in message.distances for message in listener.of()), 120)
            finally:
                process.send_signal(number)
            assert "Traceback" not in process.stderr.read()
    assert process.returncode == 128 + number
    # No AVOID_MARGIN has been read, so the ring is as near as ArduPilot's boundary can be.
    assert [set(message.distances) for message in listener.of()[-3:]] == 3 * [{61}]


def test_a_full_disk_fails_the_run_and_leaves_whole_lines(cli, tmp_path):
    words = "run", "--source", write_sequence(tmp_path / "drive"), "--output", "jsonl:s.jsonl"
    done = cli(
        *words, cwd=tmp_path, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (7000, 7000))
    )
    assert done.returncode == 1 and "scenes were not written: File too large" in done.stderr
    assert 0 < len(read_lines(tmp_path / "s.jsonl")) < 4


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("run", "give a config file or --source"),
        ("run --sorce drive", "No such option"),
        ("run --source drive --frames 0", "--frames"),
        ("run absent.yaml", "absent.yaml: No such file"),
        ("run --source drive --detector drive/calib.txt --output jsonl:s.jsonl", "calib.txt: "),
        ("run --source drive --output jsonl:s.jsonl --output jsonl:./s.jsonl", "given twice"),
    ],
)
def test_bad_input_is_one_line_and_writes_nothing(cli, tmp_path, words, message):
    write_sequence(tmp_path / "drive", 1)
    done = cli(*words.split(), cwd=tmp_path)
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (2, "", 1)
    assert message in done.stderr and not (tmp_path / "s.jsonl").exists()
