"""Some seeds of benchmarks/closed_loop.py."""

import pytest

import closed_loop

RUNS = {
    # A painted bar, a painted overhang, a dark hole, a drop, and a table and an overhang at the camera's height.
    "stop": (0, 5, 8, 13, 1069, 1070),
    "creep": (2, 11),
    "fault": (1, 4, 10, 14),
    "blackout": (13,),
    "restart": (11, 13, 1039),
    "person": (0, 1),
    "free": (0, 5),
}


@pytest.mark.parametrize(("kind", "seed"), [(kind, seed) for kind, seeds in RUNS.items() for seed in seeds])
def test_the_c_receiver_brakes_the_robot_for_hazards_and_faults_and_for_nothing_else(kind, seed):
    outcome = closed_loop.run(kind, seed)
    assert outcome.passed, outcome


def test_a_thin_bar_that_leaves_the_view_at_the_top_is_held():
    outcome = closed_loop.run("stop", 15, varied=True)
    assert outcome.passed, outcome


def test_a_robot_whose_brakes_are_ignored_fails(monkeypatch):
    monkeypatch.setattr(closed_loop.CReceiver, "call", lambda *_, **__: 1500)
    assert closed_loop.run("stop", 0).contact
