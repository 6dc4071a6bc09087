"""Percentiles, noise, what each frame is charged, and a Jetson's sensors."""

import math
import mmap
import os
import threading

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from doubles import IN_VIEW, MS, Collector, clear_scene, eventually
from kerbsight_runtime.base import board
from kerbsight_runtime.base.clock import MonotonicClock, SimulatedClock
from kerbsight_runtime.base.metrics import Metrics
from kerbsight_runtime.base.trace import Sending, Trace
from kerbsight_runtime.loop.output_worker import OutputWorker
from kerbsight_runtime.profiling import monitor
from kerbsight_runtime.profiling.sensors import Clock, Reading, Sysfs, parse_tegrastats, throttling
from kerbsight_runtime.profiling.statistics import NEEDED, noise, percentile
from kerbsight_runtime.profiling.waits import SceneTiming, Waits, real_period_ns, waits_of
from kerbsight_runtime.types.scene import Sectors
from tegra import NANO, ORIN_NANO, XAVIER_NX, fake_tegrastats, write_sysfs


@given(st.integers(1, 700), st.sampled_from([50, 95, 99]))
def test_a_percentile_is_numpys_nearest_rank_or_refused(count, percent):
    samples = np.random.default_rng(count).exponential(size=count)
    expected = np.percentile(samples, percent, method="inverted_cdf")
    assert percentile(samples, percent) == (expected if count >= {50: 5, 95: 59, 99: 299}[percent] else None)


def test_what_never_ended_is_the_slowest():
    assert percentile(np.array([1.0] * 297 + [math.inf] * 3), 99) == 1
    assert percentile(np.array([1.0] * 296 + [math.inf] * 4), 99) == math.inf


def spells(seed):
    """20 ms, with slow spells that last some ten frames."""
    shocks = np.random.default_rng(seed).normal(size=NEEDED[99] + 50)
    return 20 + np.convolve(shocks, 0.9 ** np.arange(50), "valid")


def test_noise_covers_slow_spells_and_not_a_real_change():
    pairs = [(spells(2 * seed), spells(2 * seed + 1)) for seed in range(40)]
    gaps = np.array([np.median(second) - np.median(first) for first, second in pairs])
    margins = np.array([noise(*pair, 50) for pair in pairs])
    assert (abs(gaps) > margins).sum() <= 2
    assert (gaps + 5 > margins).sum() >= 38


def seen(index, measured=True, ready_ms=10):
    at_ns = index * 100 * MS
    return SceneTiming(at_ns, at_ns + 200 * MS, at_ns + ready_ms * MS, measured, (index, at_ns))


def stall(at_ms):
    return SceneTiming(at_ms * MS, (at_ms + 200) * MS, at_ms * MS, False, None)


def charged(scenes, took_ms, count=None):
    """`took_ms` has a time, an outcome or None for each scene."""
    sendings = {
        scene.captured_ns: Sending(ms, 0, 0, 0, scene.captured_ns)
        if isinstance(ms, str)
        else Sending("sent", 0, 0, 0, scene.captured_ns + ms * MS)
        for scene, ms in zip(scenes, took_ms, strict=True)
        if ms is not None
    }
    waits = waits_of(scenes, count or len(scenes), 100 * MS, sendings)
    return list(zip(waits.waits_ns / MS, waits.fates, strict=True))


def test_a_dropped_frame_waits_for_the_next_scene():
    assert charged([seen(0), seen(3)], [20, 30]) == [
        (20, "sent"),
        (230, "dropped"),
        (130, "dropped"),
        (30, "sent"),
    ]


@pytest.mark.parametrize(
    ("scene", "took", "fate"),
    [
        (seen(0), None, "passed_over"),
        (seen(0, ready_ms=200), None, "late"),
        (seen(0), "late", "late"),
        (seen(0), 200, "late"),
        (seen(0), "failed", "failed"),
        (seen(0, measured=False), 1, "blind"),
    ],
)
def test_only_a_fresh_measured_scene_that_left_is_an_answer(scene, took, fate):
    assert charged([scene, seen(1)], [took, 150], count=1) == [(250, fate)]
    assert charged([scene], [took]) == [(math.inf, "unanswered" if fate == "passed_over" else fate)]


def test_a_stalled_cameras_quick_stops_answer_nothing():
    back = SceneTiming(400 * MS, 600 * MS, 410 * MS, True, (1, 400 * MS))
    assert charged([seen(0), stall(190), stall(290), back], [20, 0, 0, 20]) == [
        (20, "sent"),
        *[(ms, "blind") for ms in (320, 220, 120)],
        (20, "sent"),
    ]
    assert charged([seen(0), stall(190), stall(290)], [20, 0, 0])[1:] == [(math.inf, "blind")] * 2
    assert charged([stall(0), stall(100)], [0, 0]) == [(math.inf, "blind")] * 2


def test_the_rate_is_the_cameras_own_and_jitter_drops_nothing():
    times_ms = [0, 200, 460, 600, 800, 1000]
    scenes = [
        SceneTiming(ms * MS, 10**12, ms * MS, True, (index, ms * MS)) for index, ms in enumerate(times_ms)
    ]
    assert real_period_ns(scenes, 33 * MS) == 200 * MS
    assert len(waits_of(scenes, 6, 200 * MS, {}).fates) == 6


@given(st.lists(st.tuples(st.integers(1, 4), st.sampled_from([None, "failed", 5, 90, 250])), min_size=1))
def test_each_frame_is_charged_as_a_receiver_would_count(steps):
    indices, took = np.cumsum([step for step, _ in steps]).tolist(), [ms for _, ms in steps]
    heard = [(index, 100 * index + ms) for index, ms in zip(indices, took, strict=True) if ms in (5, 90)]
    expected = [
        min((at for index, at in heard if index >= frame), default=math.inf) - 100 * frame
        for frame in range(indices[0], indices[-1] + 1)
    ]
    assert [ms for ms, _ in charged([*map(seen, indices)], took)] == expected


def test_the_worst_controller_counts():
    first = Waits(np.arange(2), np.array([1, 9]), ["sent", "failed"])
    worst = Waits.worst([first, Waits(np.arange(2), np.array([5, 2]), ["passed_over", "sent"])])
    assert (worst.waits_ns.tolist(), worst.fates) == ([5, 9], ["passed_over", "failed"])


def test_the_trace_keeps_what_several_threads_time():
    metrics = Metrics(trace=Trace())

    def work():
        for _ in range(1500):
            with metrics.timing("stage"):
                pass

    threads = [threading.Thread(target=work, name="side") for _ in range(3)]
    for action in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            action(thread)
    assert metrics.trace.spans()["stage"].shape == (4500, 2) and metrics.trace.threads == {"stage": "side"}
    assert len(metrics.timings_ns["stage"]) == 4096


def test_an_outlet_tells_what_became_of_each_scene():
    clock, metrics, output = SimulatedClock(), Metrics(trace=Trace()), Collector()
    output.drained_ns = 19 * MS
    worker = OutputWorker(output, Sectors.unknown(IN_VIEW, 10), clock, True, metrics)
    worker.offer(clear_scene(0))
    clock.sleep_until(400 * MS)
    worker.offer(clear_scene(100 * MS))
    output.broken = True
    worker.offer(clear_scene(390 * MS))
    worker.close()
    sendings = metrics.trace.sendings[output.name]
    assert [each.outcome for each in sendings.values()] == ["sent", "late", "failed"]
    assert sendings[0].drained_ns == 19 * MS


def test_a_paced_run_counts_capture_to_wire_without_a_trace():
    clock, metrics = MonotonicClock(), Metrics()
    worker = OutputWorker(Collector(), Sectors.unknown(IN_VIEW, 10), clock, False, metrics)
    worker.offer(clear_scene(clock.now_ns() - 40 * MS, 10**12))
    eventually(lambda: metrics.outputs["collector"].done)
    worker.close()
    assert metrics.report()["stages_ms"]["capture_to_wire"]["median"] >= 40


@pytest.mark.parametrize(
    ("line", "watts", "hottest_c", "clocks"),
    [
        (ORIN_NANO, 4.824, 50.25, {"cpu": Clock(1420, 2)}),
        (XAVIER_NX, 4.067, 43.5, {"cpu": Clock(1190, 9), "gpu": Clock(306, 62), "memory": Clock(1600, 10)}),
        (NANO, 1.022, 39.5, {"cpu": Clock(204, 16), "gpu": Clock(76, 0), "memory": Clock(204, 0)}),
        (
            "CPU [3%@729,off] GR3D_FREQ 7%@[305,305] cv0@-256C cpu@52.9C/60C VDD_GPU_SOC 2000mW/9mW "
            "VDD_CPU_CV 500mW/9mW VIN_SYS_5V0 3000mW/9mW NC 7mW/0mW VDDQ_VDD2_1V8AO 400mW/9mW",
            5.5,
            52.9,
            {"cpu": Clock(729, 3), "gpu": Clock(305, 7)},
        ),
        ("GR3D_FREQ @[494,494,494] tj@40C VDD_GPU 1mW/1mW VIN 20000mW/1mW/5mW", 20, 40, {"gpu": Clock(494)}),
        ("Error: no permission", None, None, {}),
    ],
)
def test_tegrastats(line, watts, hottest_c, clocks):
    reading = parse_tegrastats(line)
    assert (reading.power_w, reading.clocks) == (watts, clocks)
    assert max(reading.temperatures_c.values(), default=None) == hottest_c
    assert min(reading.temperatures_c.values(), default=0) >= 0


def test_sysfs_and_each_sign_of_throttling(tmp_path, monkeypatch):
    monkeypatch.setattr(board, "ROOT", tmp_path)
    write_sysfs(tmp_path)
    sysfs = Sysfs()
    calm = sysfs.read()
    assert (calm.rails_w, calm.temperatures_c) == ({"VDD_IN": 7.5}, {"gpu": 71.5})
    assert calm.clocks == {"cpu": Clock(1728), "gpu": Clock(918, 99)}
    assert throttling([calm] * 5) == [] and board.power_mode() == "25W"
    write_sysfs(tmp_path, capped=1, over_currents=9, gpu_mhz=408)
    assert throttling([calm, *[sysfs.read()] * 3]) == [
        "devfreq-17000000.gpu was capped for heat",
        "2 over-current events",
        "the busy GPU fell from 918 to 408 MHz",
    ]


def test_a_governor_is_not_throttling():
    idle, rising, busy = (
        Reading(clocks={"gpu": x}) for x in (Clock(306, 20), Clock(306, 99), Clock(918, 99))
    )
    assert throttling([*[rising] * 4, busy, *[idle] * 4, rising, busy]) == []


def test_the_monitor_reads_tegrastats_ends_it_and_sees_a_brief_peak(tmp_path, monkeypatch):
    monkeypatch.setattr(board, "ROOT", tmp_path)
    monkeypatch.setattr(monitor, "INTERVAL_S", 0.01)
    fake_tegrastats(tmp_path, monkeypatch)
    with monitor.Monitor(Trace()) as watching:
        eventually(lambda: watching.readings)
        with mmap.mmap(-1, 64 * 2**20) as block:  # malloc may reuse pages that are resident already
            np.frombuffer(block, np.uint8).fill(1)
            count = len(watching.resident_bytes)
            eventually(lambda: len(watching.resident_bytes) > count + 1)
    assert watching.readings[0][1].power_w == 4.824 and watching.sources == {"tegrastats"}
    assert watching.peak_bytes - monitor.resident_bytes() > 55 * 2**20
    with pytest.raises(ProcessLookupError):
        os.kill(int((tmp_path / "pid").read_text()), 0)
