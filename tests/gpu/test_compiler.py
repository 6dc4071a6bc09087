"""The real NVRTC, which needs no GPU."""

import pickle
import subprocess
import sys

import pytest

from conftest import library, unavailable
from kerbsight_runtime.camera import cuda_remap as remap
from kerbsight_runtime.cuda import compiler, stream
from kerbsight_runtime.cuda.driver import CudaError
from kerbsight_runtime.models import cuda_preprocess as preprocess
from kerbsight_runtime.stereo import cuda_matcher as stereo
from simulated_gpu import TOOLS

library("cuda.bindings")
PROGRAMS = {
    "gather": stream.GATHER,
    "preprocess": preprocess.PROGRAM,
    "remap": remap.PROGRAM,
    "stereo": stereo.program_for(128),
}


@pytest.mark.parametrize(
    ("program", "capability"),
    [
        *(pytest.param(x, sm, id=f"{name}-{sm}") for name, x in PROGRAMS.items() for sm in ((8, 7), (9, 0))),
        pytest.param(stereo.program_for(1024), (8, 7), id="the widest stereo"),
    ],
)
def test_the_kernels_compile_for_orin_and_h100(program, capability):
    cubin = compiler.compile_cubin(program.source(), capability)
    assert cubin.startswith(b"\x7fELF") and program.kernel_names()
    assert all(f".text.{name}\0".encode() in cubin for name in program.kernel_names())


WITH_OLD_NVRTC = """
import ctypes, pickle, sys
for name in ("libnvrtc-builtins.so.12.2", "libnvrtc.so.12"):
    ctypes.CDLL(f"{sys.argv[1]}/nvidia/cuda_nvrtc/lib/{name}")
from kerbsight_runtime.cuda import compiler
assert compiler.version() == (12, 2)
for program in pickle.load(sys.stdin.buffer):
    compiler.compile_cubin(program.source(), (8, 7))
"""


def test_the_oldest_jetpacks_nvrtc_compiles_them_too():
    if not (TOOLS / "nvrtc-12.2/done").exists():
        unavailable("NVRTC 12.2 is not installed; run .ci/gpu-tools")
    command = [sys.executable, "-c", WITH_OLD_NVRTC, TOOLS / "nvrtc-12.2"]
    done = subprocess.run(command, input=pickle.dumps(list(PROGRAMS.values())), capture_output=True)
    assert done.returncode == 0, done.stderr.decode()


def test_a_cubin_is_kept_for_its_source_and_gpu_and_remade_if_damaged(cache, monkeypatch):
    real, compiled = compiler.compile_cubin, []
    monkeypatch.setattr(compiler, "compile_cubin", lambda *both: compiled.append(both) or real(*both))
    cubin = compiler.cached_cubin(remap.PROGRAM, (8, 7))
    assert compiler.cached_cubin(remap.PROGRAM, (8, 7)) == cubin and len(compiled) == 1
    (file,) = cache.glob("kernels/*")
    file.write_bytes(file.read_bytes()[:-9])
    assert compiler.cached_cubin(remap.PROGRAM, (8, 7)) == cubin and len(compiled) == 2
    assert compiler.cached_cubin(remap.PROGRAM, (9, 0)) != cubin
    compiler.cached_cubin(compiler.Program(remap.PROGRAM.files, (("OTHER", 1),)), (8, 7))
    assert len(compiled) == 4


def test_kernels_work_without_a_cache(cache, caplog):
    cache.write_text("a file is in the way")
    assert compiler.cached_cubin(remap.PROGRAM, (8, 7)).startswith(b"\x7fELF")
    assert "compiled at each start" in caplog.text


def test_a_failure_names_its_cause():
    with pytest.raises(CudaError, match=r"cannot compile for sm_87: .*nothing.* is undefined"):
        compiler.compile_cubin("int x = nothing;", (8, 7))
    with pytest.raises(CudaError, match=r"cannot compile for sm_12: .*gpu-architecture"):
        compiler.compile_cubin("", (1, 2))
