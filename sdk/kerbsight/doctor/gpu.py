"""CUDA, the kernels and TensorRT. A Jetson must have them; elsewhere only a config that names them does."""

from __future__ import annotations

from collections.abc import Iterator

from kerbsight.doctor.result import CheckResult, Request, State
from kerbsight_runtime.base.board import is_jetson
from kerbsight_runtime.base.errors import KerbsightError
from kerbsight_runtime.cuda import compiler, gpu
from kerbsight_runtime.cuda.libcuda import no_gpu

JETSON_DRIVER = (
    'sudo usermod -aG video,render "$USER", and log in again; in a container, add --runtime nvidia'
)
OTHER_DRIVER = "with an NVIDIA GPU, on Ubuntu: sudo ubuntu-drivers install"


def check(request: Request) -> Iterator[CheckResult]:
    from kerbsight_runtime.models.runners.tensorrt import library

    config = request.config
    models = list(config.stages().values()) if config else []
    needs_tensorrt = is_jetson() or any(each.backend == "tensorrt" or each.preset for each in models)
    needs_cuda = needs_tensorrt or (config is not None and config.stereo.backend == "cuda")
    yield from _cuda("fail" if needs_cuda else "note", config.stereo.max_disparity if config else 128)
    if reason := library.not_importable():
        yield CheckResult("TensorRT", "fail" if needs_tensorrt else "note", reason, library.install_command())
    else:
        yield CheckResult("TensorRT", "ok", library.installed_version())
    yield _models({each.backend for each in models} or {"auto"})


def _cuda(if_absent: State, max_disparity: int) -> Iterator[CheckResult]:
    if reason := no_gpu():
        yield CheckResult("CUDA", if_absent, reason, JETSON_DRIVER if is_jetson() else OTHER_DRIVER)
        return
    if reason := gpu.adapter_missing():
        yield CheckResult("CUDA", if_absent, reason, gpu.adapter_install())
        return
    info, driver = gpu.the_gpu().info, gpu.the_gpu().info.driver_version
    facts = (
        info.name,
        "sm_{}{}".format(*info.capability),
        f"{info.memory_bytes / 2**30:.1f} GiB",
        f"driver for CUDA {driver // 1000}.{driver % 1000 // 10}",
        f"through {gpu.adapter_name()}",
    )
    yield CheckResult("CUDA", "ok", ", ".join(facts))
    if reason := compiler.missing():
        yield CheckResult("CUDA kernels", if_absent, reason, gpu.nvrtc_install())
    else:
        yield _kernels(max_disparity)


def _kernels(max_disparity: int) -> CheckResult:
    from kerbsight_runtime.stereo.matcher import StereoMatcher

    try:
        StereoMatcher(max_disparity, backend="cuda").warm_up()
    except KerbsightError as error:
        return CheckResult("CUDA kernels", "fail", str(error), "in robot.yaml, set stereo: {backend: cpu}")
    return CheckResult(
        "CUDA kernels", "ok", "NVRTC {}.{}; stereo gives the CPU's bits".format(*compiler.version())
    )


def _models(asked: set[str]) -> CheckResult:
    from kerbsight_runtime.models.runners import chosen_backend

    try:
        return CheckResult(
            "model back end", "ok", ", ".join(sorted({chosen_backend(each) for each in asked}))
        )
    except KerbsightError as error:
        return CheckResult(
            "model back end", "fail", str(error), "mend the above, or set the model's backend: cpu"
        )
