import pytest

from doubles import IN_VIEW, MS, Collector, clear_scene, eventually
from kerbsight_runtime.clock import MonotonicClock, SimulatedClock
from kerbsight_runtime.loop.counters import Counters
from kerbsight_runtime.loop.outlet import LOG_BACKLOG, Outlet, offer_to_all
from kerbsight_runtime.scene.types import Sectors

HOUR = 3_600_000 * MS


def attach(output, clock, wait=False):
    counters = Counters()
    return Outlet(output, Sectors.unknown(IN_VIEW, 10), clock, wait, counters), counters.outputs[output.name]


def test_a_controller_hears_stop_at_start_on_expiry_and_at_exit():
    output, clock = Collector(), SimulatedClock()
    outlet, _ = attach(output, clock)
    eventually(lambda: output.faults == [("starting",)])
    outlet.offer(clear_scene(0))
    eventually(lambda: len(output.scenes) == 2)
    clock.sleep_until(150 * MS)
    eventually(lambda: len(output.scenes) == 3)
    outlet.close()
    assert output.faults == [("starting",), (), ("expired",)] + 3 * [("exiting",)]
    assert all((scene.sectors.state == "unknown").all() for scene in output.scenes if scene.faults)
    assert output.closed


def test_a_long_lived_scene_is_sent_once_and_then_stop_fills_the_silence():
    output, clock = Collector(), MonotonicClock()
    outlet, _ = attach(output, clock)
    outlet.offer(clear_scene(clock.now_ns(), HOUR))
    eventually(lambda: output.faults.count(("expired",)) >= 2)
    outlet.close()
    assert output.faults.count(()) == 1


def test_an_expired_scene_is_never_sent():
    output, clock = Collector(), SimulatedClock(HOUR)
    outlet, tally = attach(output, clock, wait=True)
    clock.sleep_until(2 * HOUR)
    outlet.offer(clear_scene(0))
    assert output.faults == [("starting",), ("expired",)] and tally.dropped == 1


@pytest.mark.parametrize(("controller", "kept"), [(True, 1), (False, LOG_BACKLOG)])
def test_a_blocked_output_keeps_a_bounded_backlog_of_the_newest(controller, kept):
    output = Collector(controller=controller)
    output.gate.clear()
    outlet, tally = attach(output, SimulatedClock())
    if not controller:
        outlet.offer(clear_scene(0))
    assert output.entered.wait(30)
    for index in range(1, 2001):
        outlet.offer(clear_scene(index))
    output.gate.set()
    eventually(lambda: len(output.scenes) == kept + 1)
    outlet.close()
    assert [scene.captured_ns for scene in output.scenes[1 : kept + 1]] == list(range(2001 - kept, 2001))
    assert tally.dropped == 2000 - kept


def test_a_failing_output_is_counted_and_recovers():
    output = Collector(controller=False)
    outlet, tally = attach(output, SimulatedClock(), wait=True)
    output.broken = True
    outlet.offer(clear_scene(1))
    output.broken = False
    outlet.offer(clear_scene(2))
    assert (tally.errors, tally.last_error, tally.done) == (1, "unplugged", 1)


def test_an_output_that_never_returns_does_not_block_the_exit(monkeypatch):
    monkeypatch.setattr("kerbsight_runtime.loop.outlet.CLOSE_TIMEOUT_S", 0.05)
    output = Collector()
    output.gate.clear()
    outlet, tally = attach(output, SimulatedClock())
    outlet.close()
    output.gate.set()
    assert tally.last_error == "still blocked at exit"


def test_on_a_busy_wire_the_newest_scene_waits_but_the_first_stop_does_not():
    output, clock = Collector(), SimulatedClock()
    output.due_ns = 0
    outlet, _ = attach(output, clock)
    eventually(lambda: output.scenes)
    output.due_ns = 40 * MS
    outlet.offer(clear_scene(1))
    outlet.offer(clear_scene(2))
    clock.sleep_until(40 * MS)
    eventually(lambda: len(output.scenes) == 2)
    output.due_ns = 400 * MS
    clock.sleep_until(200 * MS)
    eventually(lambda: len(output.scenes) == 3)
    outlet.close()
    assert [scene.captured_ns for scene in output.scenes[:3]] == [0, 2, 200 * MS]
    assert output.faults[2:] == [("expired",)] + 3 * [("exiting",)]


def test_a_blocked_output_holds_up_neither_the_loop_nor_another_output():
    blocked, other, clock = Collector(), Collector(), SimulatedClock()
    blocked.gate.clear()
    outlets = [attach(each, clock)[0] for each in (blocked, other)]
    for index in range(1, 101):
        offer_to_all(outlets, clear_scene(index))
    eventually(lambda: other.scenes and other.scenes[-1].captured_ns == 100)
    assert blocked.scenes == []
    blocked.gate.set()
    for outlet in outlets:
        outlet.close()
