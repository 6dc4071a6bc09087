"""Five seeds of benchmarks/closed_loop.py."""

import pytest

import closed_loop


@pytest.mark.parametrize("kind", closed_loop.KINDS)
@pytest.mark.parametrize("seed", [0, 5, 7, 10, 15])  # each hazard, with and without encoders
def test_the_c_receiver_brakes_the_robot_for_hazards_and_faults_and_for_nothing_else(kind, seed):
    outcome = closed_loop.run(kind, seed)
    assert outcome.passed, outcome


def test_a_robot_whose_brakes_are_ignored_fails(monkeypatch):
    monkeypatch.setattr(closed_loop.CReceiver, "call", lambda *_, **__: 1500)
    assert not closed_loop.run("stop", 0).passed
