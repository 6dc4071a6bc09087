"""What both adapters must do, and the memory, streams and arrays above them."""

import gc
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import kerbsight as ks
import simulated_gpu
from gpu_support import Foreign
from kerbsight_runtime.cuda import gpu as gpu_module
from kerbsight_runtime.cuda import stream as stream_module
from kerbsight_runtime.cuda.driver import CudaError
from kerbsight_runtime.cuda.gpu import the_gpu
from kerbsight_runtime.cuda.stream import Stream
from kerbsight_runtime.cuda.transfer import adopted, to_device, to_host

VALUES = np.arange(2 * 3 * 50, dtype=np.float32).reshape(2, 3, 50)
KEPT = []  # pycuda detaches a context when its object goes, even the primary one


def test_the_gpu_describes_itself(adapter):
    info = adapter.info
    assert info.name.isprintable() and info.name and info.capability >= (7, 0)
    assert info.multiprocessors > 0 and info.memory_bytes > 2**30 and info.driver_version >= 12000


@pytest.mark.parametrize("values", [VALUES, VALUES[:, ::2, 3:9], VALUES > 7, np.array(3.5), VALUES[:0]])
def test_up_across_and_down(adapter, values):
    with Stream(adapter) as stream:
        source = values.copy()
        first, second = stream.resident(source), stream.empty(values.shape, values.dtype)
        source[...] = 0
        stream.put(second, first)
        back = stream.fetch(second)
    np.testing.assert_array_equal(back, values)
    assert back.dtype == values.dtype


@pytest.mark.parametrize("view", [np.transpose, np.flip, lambda x: x[1:, :, ::7], lambda x: x[1]])
def test_a_foreign_array_with_any_strides(adapter, view):
    np.testing.assert_array_equal(to_host(Foreign(VALUES, view)), view(VALUES))


def test_a_graph_runs_nothing_until_it_is_replayed_and_then_reads_new_values(adapter):
    with Stream(adapter) as stream:
        source, target = stream.resident(VALUES), stream.resident(0 * VALUES)
        stream.wait()
        graph = stream.capture(lambda: stream.put(target, source))
        results = [stream.fetch(target)]
        for factor in (2, 3):
            stream.put(source, factor * VALUES)
            stream.replay(graph)
            results.append(stream.fetch(target))
    np.testing.assert_array_equal(results, [0 * VALUES, 2 * VALUES, 3 * VALUES])


def test_a_failed_capture_leaves_the_stream_usable(adapter):
    with Stream(adapter) as stream:
        with pytest.raises(CudaError):
            stream.capture(stream.wait)
        back = stream.fetch(stream.resident(VALUES))
    np.testing.assert_array_equal(back, VALUES)


def test_a_lack_of_memory_is_one_line_and_not_the_end(adapter):
    with pytest.raises(CudaError, match=r"cuMemAlloc failed: .*(?i:out.of.memory)"):
        adapter.memory(2**42)
    np.testing.assert_array_equal(to_host(Foreign(VALUES)), VALUES)


def test_a_stream_serves_many_threads(adapter):
    stream = Stream(adapter)

    def round_trip(number):
        with stream:
            return stream.fetch(stream.resident(VALUES + number))

    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(list(pool.map(round_trip, range(40))), [VALUES + n for n in range(40)])


def test_both_adapters_share_the_primary_context(adapter, monkeypatch):
    theirs = Foreign(VALUES, np.transpose)
    monkeypatch.setenv("KERBSIGHT_CUDA", "cuda-bindings")
    np.testing.assert_array_equal(to_host(theirs), VALUES.T)


@pytest.mark.parametrize("adapter", ["pycuda"], indirect=True)
def test_a_program_that_uses_pycuda_keeps_its_context_and_passes_its_arrays(adapter):
    import pycuda.driver as cuda
    from pycuda import gpuarray

    KEPT.append(context := cuda.Device(0).retain_primary_context())
    context.push()
    try:
        theirs = gpuarray.empty(VALUES.shape, VALUES.dtype)
        theirs.set_async(VALUES)
        np.testing.assert_array_equal(to_host(theirs), VALUES)
        assert cuda.Context.get_current() == context
        del theirs
    finally:
        context.pop()


def test_work_on_the_makers_stream_is_awaited(adapter):
    with Stream(adapter) as maker:
        pending = maker.resident(VALUES)
        theirs = Foreign(VALUES)
        theirs.__cuda_array_interface__ = pending.__cuda_array_interface__ | {"stream": maker.handle}
        np.testing.assert_array_equal(to_host(theirs), VALUES)


def test_a_block_is_reused_only_when_nobody_holds_it(adapter):
    first = to_device(VALUES + 1)
    address, view = first.address, to_host(Foreign(VALUES))[1]
    others = [(to_device(VALUES), to_host(Foreign(-VALUES))) for _ in range(3)]
    assert address not in [each.address for each, _ in others]
    np.testing.assert_array_equal(view, VALUES[1])
    del first
    assert to_device(VALUES).address == address


def test_arrays_of_ever_new_sizes_share_a_few_blocks(simulated):
    before = simulated("allocations")
    for length in range(50_000, 100_000, 250):
        to_device(np.zeros(length, np.uint8))
    assert simulated("allocations") - before <= 10


def test_idle_memory_is_given_back_whichever_thread_drops_it(simulated, monkeypatch):
    held = [the_gpu().memory(2**20, pinned) for pinned in (False, True)]
    gc.collect()
    monkeypatch.setattr(gpu_module, "MAX_IDLE_BYTES", 0)
    the_gpu().memory(1)
    before = simulated_gpu.driver().live_bytes()
    (thread := threading.Thread(target=held.clear)).start()
    thread.join()
    the_gpu().memory(1)
    assert simulated_gpu.driver().live_bytes() == before - 2 * 2**20


def test_results_that_pile_up_stop_taking_pinned_memory(gpu, monkeypatch):
    theirs = Foreign(VALUES)
    monkeypatch.setattr(stream_module, "MAX_PINNED_BYTES", 0)
    result = to_host(theirs)
    assert result.flags.owndata and (result == VALUES).all()


def test_what_the_interface_allows_and_we_cannot_read_is_refused(gpu):
    theirs = Foreign(VALUES)
    theirs.__cuda_array_interface__["mask"] = Foreign(VALUES > 3)
    with pytest.raises(ks.InputError, match="unmasked"):
        adopted(theirs)


def test_an_unknown_adapter(simulated, monkeypatch):
    monkeypatch.setenv("KERBSIGHT_CUDA", "cupy")
    with pytest.raises(ks.InputError, match="choose from cuda-bindings, pycuda"):
        the_gpu()


@pytest.mark.gpu
def test_torch_reads_our_arrays_and_we_read_its(real):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("this torch has no CUDA")
    doubled = 2 * torch.as_tensor(to_device(VALUES), device="cuda").permute(2, 0, 1)
    np.testing.assert_array_equal(to_host(doubled), 2 * VALUES.transpose(2, 0, 1))
