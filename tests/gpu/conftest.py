"""Most tests here have two forms: on the simulated GPU and, marked `gpu`, on a real one."""

import ctypes.util
import importlib
import os
import sys

import pytest

import simulated_gpu
from conftest import library, unavailable
from gpu_support import use_stand_in
from kerbsight_runtime.cuda import compiler
from kerbsight_runtime.cuda.gpu import the_gpu
from kerbsight_runtime.cuda.libcuda import no_gpu
from simulated_gpu.tensorrt import VERSIONS

REAL = pytest.param("real", marks=pytest.mark.gpu)
HAS_DRIVER = ctypes.util.find_library("cuda") is not None


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("KERBSIGHT_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("KERBSIGHT_CUDA", raising=False)
    return tmp_path / "cache"


@pytest.fixture
def simulated(monkeypatch, program):
    """The simulated GPU's counters, by name."""
    if HAS_DRIVER:
        pytest.skip("the simulated driver can't be loaded beside a real one")
    library("cuda.bindings")
    program("g++")
    monkeypatch.setattr(compiler, "cached_cubin", simulated_gpu.cubin_for_the_cpu)
    simulated_gpu.plug(True)
    yield simulated_gpu.counter
    simulated_gpu.plug(False)
    assert simulated_gpu.driver().context_depth() == 0


@pytest.fixture
def real():
    if reason := no_gpu():
        pytest.skip(reason)


@pytest.fixture(params=["simulated", REAL])
def machine(request):
    request.getfixturevalue(request.param)
    return request.param


@pytest.fixture
def gpu(machine):
    return the_gpu()


@pytest.fixture(params=["cuda-bindings", "pycuda"])
def adapter(request, machine, monkeypatch):
    monkeypatch.setenv("KERBSIGHT_CUDA", request.param)
    if request.param == "pycuda" and machine == "real":
        pytest.importorskip("pycuda.driver")
    elif request.param == "pycuda":
        import_pycuda(monkeypatch)
    return the_gpu()


def import_pycuda(monkeypatch):
    """Lazily, because the simulated driver has only the functions that are called."""
    if not (simulated_gpu.TOOLS / "pycuda/done").exists():
        unavailable("pycuda is not built; run .ci/gpu-tools")
    monkeypatch.syspath_prepend(simulated_gpu.TOOLS / "pycuda")
    flags = sys.getdlopenflags()
    sys.setdlopenflags(os.RTLD_LAZY)
    try:
        importlib.import_module("pycuda.driver")
    finally:
        sys.setdlopenflags(flags)


@pytest.fixture
def bench(request, simulated, monkeypatch):
    """The controls of a stand-in for TensorRT: 10.3, unless the test is given other versions."""
    return use_stand_in(monkeypatch, getattr(request, "param", VERSIONS[1]))


@pytest.fixture
def tensorrt(machine, monkeypatch):
    """The real TensorRT on a real GPU, and the stand-in on the simulated one."""
    if machine == "real":
        pytest.importorskip("tensorrt")
    else:
        use_stand_in(monkeypatch, VERSIONS[1])
