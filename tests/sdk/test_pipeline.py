import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path

import pytest

import kerbsight as ks
from doubles import Collector, eventually, write_sequence
from kerbsight_runtime.types.scene import AHEAD

EXAMPLE = Path(__file__).parents[2] / "examples/robot.yaml"


@pytest.fixture
def config(tmp_path):
    return ks.Config(
        cameras=[{"source": str(write_sequence(tmp_path / "drive"))}], stereo={"max_disparity": 32}
    )


def test_the_example_sees_free_pavement_and_repeats_exactly():
    def run():
        with ks.Pipeline.from_file(EXAMPLE) as pipeline:
            return [ks.scene_to_json(scene) for scene in islice(pipeline, 3)]

    lines = run()
    assert lines == run()
    assert all(line["sectors"]["clear_m"][AHEAD] > 2 and not line["faults"] for line in lines)


def test_only_a_controller_or_the_user_paces_a_file(config):
    assert not ks.Pipeline(config, outputs=[Collector(controller=False)]).paced
    assert ks.Pipeline(config, outputs=[Collector()]).paced
    config.paced = True
    pipeline = ks.Pipeline(config)
    assert all(scene.captured_ns <= pipeline.clock.now_ns() for scene in pipeline)
    assert pipeline.metrics.scenes + pipeline.metrics.dropped_frames == 4


def test_a_file_reaches_a_remote_controller_only_when_allowed(config):
    remote = Collector(local=False)
    with pytest.raises(ks.InputError, match="may reach a real vehicle"):
        ks.Pipeline(config, outputs=[remote])
    assert remote.scenes == []
    config.allow_replay = True
    assert list(ks.Pipeline(config, outputs=[remote])) and remote.closed


def test_closing_from_another_thread_stops_the_vehicle_at_once_but_lets_the_cycle_end(config, monkeypatch):
    events, matching, output = [], threading.Event(), Collector()
    match = ks.StereoMatcher.__call__

    def slow_match(*views, **options):
        matching.set()
        eventually(lambda: output.closed)
        time.sleep(0.1)
        disparity = match(*views, **options)
        events.append("matched")
        return disparity

    pipeline = ks.Pipeline(config, outputs=[output])
    monkeypatch.setattr(ks.StereoMatcher, "__call__", slow_match)
    monkeypatch.setattr(pipeline.sources[0], "close", lambda: events.append("closed"))
    monkeypatch.setattr("kerbsight.pipeline.pipeline.CYCLE_TIMEOUT_S", 30)
    with ThreadPoolExecutor(1) as thread:
        scenes = thread.submit(list, pipeline)
        assert matching.wait(30)
        pipeline.close()
    assert events == ["matched", "closed"] and len(scenes.result()) == 1
    assert output.faults[-1] == ("exiting",)


def test_a_consumer_that_stops_iterating_stops_the_vehicle(config):
    config.expiry_ms = 10_000
    controller = Collector()
    with ks.Pipeline(config, outputs=[controller]) as pipeline:
        next(iter(pipeline))
        eventually(lambda: ("expired",) in controller.faults)


def test_an_exception_ends_with_stop_and_leaves_no_thread_or_handler(config):
    controller, threads = Collector(), set(threading.enumerate())
    with pytest.raises(ZeroDivisionError), ks.Pipeline(config, outputs=[controller]) as pipeline:
        for _ in pipeline:
            raise ZeroDivisionError
    assert controller.faults[-1] == ("exiting",) and controller.closed
    assert set(threading.enumerate()) <= threads and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


def test_a_blocked_output_delays_neither_the_loop_nor_another_output(config):
    blocked, log = Collector("blocked"), Collector("log", controller=False)
    blocked.gate.clear()
    with ks.Pipeline(config, outputs=[blocked, log]) as pipeline:
        count = len(list(pipeline))
        eventually(lambda: len(log.scenes) == count > 0)
        blocked.gate.set()
