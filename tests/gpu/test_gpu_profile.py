"""CUDA events, TensorRT's layers and the GPU's memory in a profile."""

import gc

import numpy as np
import pytest

import kerbsight as ks
from conftest import library
from doubles import write_sequence
from gpu_support import exported, positives
from kerbsight_runtime.base.metrics import Metrics
from kerbsight_runtime.base.trace import Trace
from kerbsight_runtime.cuda.gpu import the_gpu
from kerbsight_runtime.cuda.stream import Stream
from onnx_models import saved, segmenter
from simulated_gpu.tensorrt import VERSIONS, plan_of

FEW = {"frames": 6, "warmup": 1}
GPU_STAGES = ["network", "network: GPU upload", "network: GPU compute", "network: GPU download"]


def test_events_time_each_kind_of_work_and_stay_out_of_graphs(adapter):
    values, metrics = np.ones(2**20, np.float32), Metrics(trace=Trace())
    with metrics.timing("outer"), metrics.timing("network"), Stream(adapter) as stream:
        source, target = stream.resident(values), stream.empty(values.shape, values.dtype)
        stream.replay(stream.capture(lambda: stream.put(target, source)))
        back = stream.fetch(target)
    times_ns = {stage: spans[0, 1] for stage, spans in metrics.trace.spans().items()}
    assert list(times_ns) == [*GPU_STAGES, "outer"] and min(times_ns.values()) > 0 and back.all()
    assert 0 <= adapter.used_bytes() <= adapter.info.memory_bytes


def test_events_are_made_only_for_a_profile_and_are_given_back(simulated):
    def upload(stream):
        with stream:
            stream.resident(np.ones(4))

    gc.collect()
    the_gpu().memory(1)
    records, events, stream = simulated("event_records"), simulated("live_events"), Stream(the_gpu())
    with Metrics().timing("plain"):
        upload(stream)
    assert simulated("event_records") == records
    with Metrics(trace=Trace()).timing("profiled"):
        upload(stream)
        upload(stream)
    assert (simulated("event_records"), simulated("live_events")) == (records + 4, events + 2)
    del stream
    gc.collect()
    the_gpu().memory(1)
    assert simulated("live_events") == events


@pytest.mark.parametrize("bench", VERSIONS, indirect=True)
def test_a_delay_on_the_gpu_and_a_slow_layer_are_found(bench, tmp_path):
    path = exported(segmenter(), tmp_path / "model.onnx")
    bench.run_seconds, bench.layer_ms = 0.01, {"branch": 7}
    profile = ks.profile(path, **FEW)
    stages = {stage.name: stage for stage in profile.stages}
    assert list(stages) == [*GPU_STAGES, "decode"]
    assert (
        stages["network"].median_ms > stages[GPU_STAGES[2]].median_ms >= 10 > stages[GPU_STAGES[1]].median_ms
    )
    slowest = max(profile.layers, key=lambda layer: layer.median_ms)
    assert (slowest.name, slowest.median_ms, len(profile.layers)) == ("branch", 7, 6)
    assert profile.machine.gpu == "Simulated GPU" and profile.machine.versions["tensorrt"] in VERSIONS
    assert profile.memory.gpu_mb > 0 and "GPU count" in profile.scope.copies


def test_a_bare_onnx_file_on_tensorrt(tensorrt, tmp_path):
    path = saved(segmenter(shape=("batch", 3, 48, 64)), tmp_path / "bare.onnx")
    profile = ks.profile(path, backend="tensorrt", **FEW)
    assert [stage.name for stage in profile.stages] == GPU_STAGES and profile.layers
    assert "no probes" in profile.notes[0]


def test_an_unchecked_engine_is_kept_apart(bench, tmp_path, cache):
    path = saved(positives(), tmp_path / "bare.onnx")
    assert all(ks.profile(path, **FEW).total.median_ms for _ in range(2)) and len(bench.builds) == 1
    assert [each.parts[-3] for each in cache.rglob("*.engine")] == ["unchecked-engines"]


def test_a_plan_with_and_without_a_preset(bench, tmp_path):
    (path := tmp_path / "model.engine").write_bytes(plan_of(segmenter(), VERSIONS[1]))
    assert [stage.name for stage in ks.profile(path, **FEW).stages] == GPU_STAGES
    assert ks.profile(path, preset="segformer", **FEW).stages[-1].name == "decode"
    with pytest.raises(ks.InputError, match="only on the tensorrt back end"):
        ks.profile(path, backend="cpu")


def test_a_configs_stereo_and_model_on_the_gpu(tensorrt, tmp_path):
    config = ks.Config(
        cameras=[{"source": str(write_sequence(tmp_path / "clip")), "mount": {"position_m": [0, 0, 0.5]}}],
        stereo={"max_disparity": 16, "backend": "cuda"},
        segmenter={"model": exported(segmenter(), tmp_path / "model.onnx"), "walkable": [0]},
        expiry_ms=10_000,
    )
    profile = ks.profile(config, frames=1, warmup=0)
    stages = {stage.name: stage for stage in profile.stages}
    assert 0 < stages["stereo: GPU compute"].max_ms < stages["stereo"].max_ms
    assert "segmenter: GPU compute" in stages and profile.models[0].backend == "tensorrt" and profile.layers


@pytest.mark.gpu
def test_a_torch_module_on_this_gpu(real):
    torch = library("torch")
    profile = ks.profile(torch.nn.Linear(2048, 2048).cuda(), torch.ones(2048, 2048).cuda(), **FEW)
    call, compute = profile.stages
    assert call.median_ms >= compute.median_ms > 0 and profile.memory.gpu_mb >= 48 and profile.layers
