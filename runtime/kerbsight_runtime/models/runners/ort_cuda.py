"""ONNX Runtime's CUDA provider."""

from __future__ import annotations

import onnx

from kerbsight_runtime.base.errors import KerbsightError
from kerbsight_runtime.cuda.libcuda import no_gpu
from kerbsight_runtime.models.probes import check_runner
from kerbsight_runtime.models.runners import Runner
from kerbsight_runtime.models.runners.cpu import CpuRunner
from kerbsight_runtime.models.runners.libraries import onnx_runtime, onnx_runtime_missing

PROVIDER = "CUDAExecutionProvider"


def missing() -> str | None:
    if reason := onnx_runtime_missing():
        return reason
    if PROVIDER not in onnx_runtime().get_available_providers():
        return "this ONNX Runtime has no CUDA provider; install onnxruntime-gpu in its place"
    return no_gpu()


def open_runner(graph: onnx.ModelProto, name: str, threads: int | None) -> Runner:
    return check_runner(open_bare(graph, name, threads), graph, name)


def open_bare(graph: onnx.ModelProto, name: str, threads: int | None) -> Runner:
    runner = CudaProviderRunner(graph, name, threads)
    # Where CUDA's libraries do not load, ONNX Runtime only warns, and runs on the CPU.
    if runner.session.get_providers()[0] != PROVIDER:
        raise KerbsightError(
            f"{name}: ONNX Runtime's CUDA provider did not start; "
            "install the CUDA and cuDNN that it was built for, or choose the cpu back end"
        )
    runner.session.disable_fallback()
    return runner


class CudaProviderRunner(CpuRunner):
    backend = "cuda"
    provider = PROVIDER
