"""ONNX Runtime's CUDA provider."""

from __future__ import annotations

import onnx
import onnxruntime

from kerbsight_runtime.base.errors import KerbsightError
from kerbsight_runtime.cuda.libcuda import no_gpu
from kerbsight_runtime.models.metadata import metadata_of
from kerbsight_runtime.models.model import Model
from kerbsight_runtime.models.probes import check_probes
from kerbsight_runtime.models.runners import Runner
from kerbsight_runtime.models.runners.cpu import CpuRunner

PROVIDER = "CUDAExecutionProvider"


def missing() -> str | None:
    if PROVIDER not in onnxruntime.get_available_providers():
        return "this ONNX Runtime has no CUDA provider; install onnxruntime-gpu in its place"
    return no_gpu()


def open_runner(graph: onnx.ModelProto, name: str, threads: int | None) -> Runner:
    runner = open_bare(graph, name, threads)
    check_probes(Model(runner, metadata_of(graph, name), name))
    return runner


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
