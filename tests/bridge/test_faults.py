"""Rows of benchmarks/faults.py, without its time limit, and what every output must do."""

import signal
import threading
import time
from itertools import islice
from unittest.mock import Mock

import pytest

import faults
import kerbsight as ks
from bridge_rig import receivers
from bridge_rig.bench import stations
from bridge_rig.robot import Faults, running
from bridge_rig.wires import Tcp
from doubles import MS, clear_scene, eventually
from kerbsight.pipeline.shutdown import orderly_exit
from kerbsight_bridge.links import serial_port
from kerbsight_bridge.outputs import make_output
from kerbsight_runtime.base.clock import MonotonicClock


@pytest.fixture(scope="module")
def bench():
    with stations() as made:
        yield made


def all_hear(bench, stop):
    since_ns, waiting = time.monotonic_ns(), list(bench)

    def heard():
        waiting[:] = [
            each
            for each in waiting
            if not any(at > since_ns and word == stop for at, word in each.receiver.words[-50:])
        ]
        return not waiting

    return heard


def test_every_output_stops_for_each_fault_and_recovers(bench):
    injected = Faults()
    with running([each.address for each in bench], injected, expiry_ms=2000) as pipeline:
        scenes = iter(pipeline)

        def run_until(condition):
            eventually(lambda: condition(next(scenes)), 60)

        for fault, name in (
            ("camera frozen", "frozen"),
            ("camera unplugged", "disconnected"),
            ("depth throws", "stereo_failed"),
            ("depth gives NaN", "no_ground"),
        ):
            going = all_hear(bench, stop=False)
            run_until(lambda _, going=going: going())
            injected.now = fault
            run_until(lambda scene, name=name: name in scene.faults)
            stopped = all_hear(bench, stop=True)
            run_until(lambda _, stopped=stopped: stopped())
            injected.now = "none"
        injected.now = "detector gives NaN"
        run_until(lambda scene: scene.faults == ("detector_failed",) and scene.sectors.clear_m[36] > 2)
        for method, broken in (("plug", False), ("choke", True)):
            for setting in (broken, not broken):
                for each in bench:
                    each.wire and getattr(each.wire, method)(setting)
                assert len(list(islice(scenes, 10))) == 10
            going = all_hear(bench, stop=False)
            run_until(lambda _, going=going: going())


@pytest.mark.parametrize("ending", ["SIGTERM", "exception"])
def test_the_last_word_is_each_receivers_stop(bench, ending):
    going, robot = all_hear(bench, stop=False), faults.Robot(bench, expiry_ms=2000)
    try:
        eventually(going, 120)
        robot.inflict(ending, True)
        assert robot.process.wait(60) == (143 if ending == "SIGTERM" else 1)
    finally:
        robot.end()
    eventually(lambda: all(each.receiver.words[-1][1] for each in bench))


def test_ardupilot_drives_on_in_silence_without_its_watchdog():
    receiver = receivers.ArduPilot()
    assert not receiver.drives(0)
    receiver.watchdog = False
    assert receiver.drives(0)


def test_a_tcp_peer_that_reads_nothing_is_reset_rather_than_given_a_backlog():
    with Tcp(lambda *_: None) as wire:
        wire.choke(True)
        output = make_output(f"mavlink+{wire.where}?autopilot=px4")
        output.open(MonotonicClock())
        eventually(lambda: output.link.failure is None)
        with pytest.raises(OSError, match="the link is full"):
            for _ in range(100):
                output.send(clear_scene(0, 150 * MS))
        output.close()


def test_a_callback_is_a_controller():
    heard, config = [], ks.Config(cameras=[{"source": "sim", "scale": 0.5}], expiry_ms=10_000)
    with ks.Pipeline(config, outputs=[heard.append]) as pipeline:
        scenes = iter(pipeline)
        eventually(lambda: next(scenes) and any(not each.faults for each in heard))
    assert heard[-1].faults == ("exiting",)
    with pytest.raises(ks.InputError, match="may reach a real vehicle"):
        ks.Pipeline(config, outputs=[ks.Callback(heard.append, local=False)])


@pytest.mark.parametrize(
    ("number", "error"), [(signal.SIGTERM, SystemExit), (signal.SIGINT, KeyboardInterrupt)]
)
def test_a_second_signal_does_not_cut_the_last_stop_short(number, error, monkeypatch):
    monkeypatch.setattr("kerbsight.pipeline.shutdown.GRACE_S", 600)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    finished = threading.Event()
    with pytest.raises(error), orderly_exit(lambda: None):
        try:
            signal.raise_signal(number)
        finally:
            signal.raise_signal(number)
            finished.set()
    assert finished.is_set() and signal.signal(signal.SIGINT, before) is signal.default_int_handler


@pytest.mark.parametrize(("stuck_s", "flushes"), [(600, 0), (-1, 3)])
def test_a_serial_driver_keeps_a_burst_but_not_what_is_stuck(tmp_path, monkeypatch, stuck_s, flushes):
    monkeypatch.setattr(serial_port, "STUCK_S", stuck_s)
    with (tmp_path / "tty").open("wb") as file:
        driver = Mock(out_waiting=1280, fileno=file.fileno)
        port = serial_port.Port(driver)
        for _ in range(3):
            port.write(b"stop")
    assert driver.reset_output_buffer.call_count == flushes
