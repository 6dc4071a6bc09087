import pytest

from doubles import IN_VIEW, MS, Collector, clear_scene, eventually
from kerbsight_runtime.base.clock import MonotonicClock, SimulatedClock
from kerbsight_runtime.base.metrics import Metrics
from kerbsight_runtime.loop.output_worker import LOG_BACKLOG, OutputWorker, offer_to_all
from kerbsight_runtime.types.scene import Sectors

HOUR = 3_600_000 * MS


def attach(output, clock, wait=False):
    metrics = Metrics()
    return OutputWorker(output, Sectors.unknown(IN_VIEW, 10), clock, wait, metrics), metrics.outputs[
        output.name
    ]


def test_a_controller_hears_stop_at_start_on_expiry_and_at_exit():
    output, clock = Collector(), SimulatedClock()
    worker, _ = attach(output, clock)
    eventually(lambda: output.faults == [("starting",)])
    worker.offer(clear_scene(0))
    eventually(lambda: len(output.scenes) == 2)
    clock.sleep_until(150 * MS)
    eventually(lambda: len(output.scenes) == 3)
    worker.close()
    assert output.faults == [("starting",), (), ("expired",)] + 3 * [("exiting",)]
    assert all((scene.sectors.state == "unknown").all() for scene in output.scenes if scene.faults)
    assert output.closed


def test_a_long_lived_scene_is_sent_once_and_then_stop_fills_the_silence():
    output, clock = Collector(), MonotonicClock()
    worker, _ = attach(output, clock)
    worker.offer(clear_scene(clock.now_ns(), HOUR))
    eventually(lambda: output.faults.count(("expired",)) >= 2)
    worker.close()
    assert output.faults.count(()) == 1


def test_an_expired_scene_is_never_sent():
    output, clock = Collector(), SimulatedClock(HOUR)
    worker, stats = attach(output, clock, wait=True)
    clock.sleep_until(2 * HOUR)
    worker.offer(clear_scene(0))
    assert output.faults == [("starting",), ("expired",)] and stats.dropped == 1


@pytest.mark.parametrize(("controller", "kept"), [(True, 1), (False, LOG_BACKLOG)])
def test_a_blocked_output_keeps_a_bounded_backlog_of_the_newest(controller, kept):
    output = Collector(controller=controller)
    output.gate.clear()
    worker, stats = attach(output, SimulatedClock())
    if not controller:
        worker.offer(clear_scene(0))
    assert output.entered.wait(30)
    for index in range(1, 2001):
        worker.offer(clear_scene(index))
    output.gate.set()
    eventually(lambda: len(output.scenes) == kept + 1)
    worker.close()
    assert [scene.captured_ns for scene in output.scenes[1 : kept + 1]] == list(range(2001 - kept, 2001))
    assert stats.dropped == 2000 - kept


def test_a_failing_output_is_counted_and_recovers():
    output = Collector(controller=False)
    worker, stats = attach(output, SimulatedClock(), wait=True)
    output.broken = True
    worker.offer(clear_scene(1))
    output.broken = False
    worker.offer(clear_scene(2))
    assert (stats.errors, stats.last_error, stats.done) == (1, "unplugged", 1)


def test_an_output_that_never_returns_does_not_block_the_exit(monkeypatch):
    monkeypatch.setattr("kerbsight_runtime.loop.output_worker.CLOSE_TIMEOUT_S", 0.05)
    output = Collector()
    output.gate.clear()
    worker, stats = attach(output, SimulatedClock())
    worker.close()
    output.gate.set()
    assert stats.last_error == "still blocked at exit"


def test_on_a_busy_wire_the_newest_scene_waits_but_the_first_stop_does_not():
    output, clock = Collector(), SimulatedClock()
    output.due_ns = 0
    worker, _ = attach(output, clock)
    eventually(lambda: output.scenes)
    output.due_ns = 40 * MS
    worker.offer(clear_scene(1))
    worker.offer(clear_scene(2))
    clock.sleep_until(40 * MS)
    eventually(lambda: len(output.scenes) == 2)
    output.due_ns = 400 * MS
    clock.sleep_until(200 * MS)
    eventually(lambda: len(output.scenes) == 3)
    worker.close()
    assert [scene.captured_ns for scene in output.scenes[:3]] == [0, 2, 200 * MS]
    assert output.faults[2:] == [("expired",)] + 3 * [("exiting",)]


def test_a_blocked_output_holds_up_neither_the_loop_nor_another_output():
    blocked, other, clock = Collector(), Collector(), SimulatedClock()
    blocked.gate.clear()
    workers = [attach(each, clock)[0] for each in (blocked, other)]
    for index in range(1, 101):
        offer_to_all(workers, clear_scene(index))
    eventually(lambda: other.scenes and other.scenes[-1].captured_ns == 100)
    assert blocked.scenes == []
    blocked.gate.set()
    for worker in workers:
        worker.close()
