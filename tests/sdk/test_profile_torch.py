"""`ks.profile` of a PyTorch module."""

import time
from types import SimpleNamespace

import pytest

import kerbsight as ks
from conftest import library
from kerbsight.profiling import module as profiling

torch = library("torch")


class Pause(torch.nn.Module):
    def forward(self, x):
        time.sleep(0.02)
        return x


class Network(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3), torch.nn.BatchNorm2d(4), Pause())

    def forward(self, image, gain=1):
        return {"out": self.stem[2](self.stem(image)) * gain}


def test_the_slow_layer_is_named_and_the_module_is_left_as_it_was():
    network, threads = Network().train(), torch.get_num_threads()
    network.stem[0].eval()
    before = {name: x.clone() for name, x in network.state_dict().items()}
    inputs = {"image": torch.rand(2, 3, 8, 8), "gain": 2}
    profile = ks.profile(network, inputs, frames=5, warmup=1, threads=threads + 1)
    slowest, *rest = sorted(profile.layers, key=lambda layer: -layer.median_ms)
    assert (slowest.name, slowest.operator) == ("stem.2", "Pause") and slowest.median_ms >= 40
    assert {layer.name for layer in rest} == {"(itself)", "stem", "stem.0", "stem.1"}
    assert all(layer.median_ms < 20 for layer in rest if layer.name in ("(itself)", "stem"))
    assert profile.total.median_ms >= 40 and profile.models[0].inputs == {"image": "2x3x8x8 float32"}
    assert all(torch.equal(x, before[name]) for name, x in network.state_dict().items())
    assert network.training and not network.stem[0].training and torch.get_num_threads() == threads
    assert not any(part._forward_hooks or part._forward_pre_hooks for part in network.modules())


def test_the_hash_follows_the_weights():
    layer, inputs = torch.nn.Linear(2, 2).bfloat16(), (torch.ones(2).bfloat16(),)
    first, second = (ks.profile(layer, inputs, frames=1).models[0].sha256 for _ in range(2))
    torch.nn.init.ones_(layer.bias)
    assert first == second != ks.profile(layer, inputs, frames=1).models[0].sha256


@pytest.mark.filterwarnings("ignore")
def test_a_traced_module_has_a_total_and_no_layers():
    profile = ks.profile(torch.jit.trace(torch.nn.Linear(2, 2), torch.ones(2)), torch.ones(2), frames=5)
    assert profile.total.median_ms > 0 and not profile.layers and "scripted" in profile.notes[0]


def test_what_cannot_be_timed():
    with pytest.raises(ks.InputError, match="example inputs"):
        ks.profile(Network())
    with pytest.raises(ks.InputError, match="is on meta"):
        ks.profile(Network().to("meta"), torch.ones(1))


def test_layers_on_a_gpu_are_read_from_events_after_one_wait():
    log = []

    class Event:
        def __init__(self, enable_timing):
            assert enable_timing

        def record(self, stream):
            self.at_ms = len(log)
            log.append(stream)

        def elapsed_time(self, end):
            assert log[-1] == "wait" and log.count("wait") == 1
            return end.at_ms - self.at_ms

    cuda = SimpleNamespace(Event=Event, current_stream=str, synchronize=lambda device: log.append("wait"))
    network, clock = torch.nn.Sequential(torch.nn.ReLU()), profiling._CudaClock(SimpleNamespace(cuda=cuda), 0)
    timed = profiling._layers(network, lambda: network(torch.ones(1)), clock)
    assert timed == [("(itself)", "Sequential", 1), ("0", "ReLU", 1), ("(itself)", "Sequential", 1)]
