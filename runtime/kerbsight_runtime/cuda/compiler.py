"""The kernels' sources to machine code with NVRTC, kept in the cache."""

from __future__ import annotations

import logging
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kerbsight_runtime.base.cache import Entry, key_of
from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.base.files import read_text
from kerbsight_runtime.cuda.driver import CudaError

# A fused multiply-add rounds once where NumPy rounds twice.
OPTIONS = ("--std=c++17", "--fmad=false", "--device-as-default-execution-space")


def kernel_files(module_file: str, *names: str) -> tuple[Path, ...]:
    """Files in the folder `kernels` beside a module."""
    return tuple(Path(module_file).with_name("kernels") / name for name in names)


@dataclass(frozen=True)
class Program:
    """CUDA source files that are compiled together, after `common.cu` and these constants."""

    files: tuple[Path, ...]
    constants: tuple[tuple[str, int], ...] = ()

    def source(self) -> str:
        lines = [f"constexpr int {name} = {value};" for name, value in self.constants]
        for file in (*kernel_files(__file__, "common.cu"), *self.files):
            lines += [f'#line 1 "{file.name}"', read_text(file)]
        return "\n".join(lines)

    def kernel_names(self) -> list[str]:
        return re.findall(r"^KERNEL\((\w+)", self.source(), re.MULTILINE)


def missing() -> str | None:
    try:
        version()
    except (ImportError, RuntimeError) as error:
        return f"NVRTC cannot be loaded ({str(error).splitlines()[0]})"
    return None


def version() -> tuple[int, int]:
    from cuda.bindings import nvrtc

    return nvrtc.nvrtcVersion()[1:]


def cached_cubin(program: Program, capability: tuple[int, int]) -> bytes:
    source = program.source()
    entry = Entry("kernels", f"{key_of(source, capability, OPTIONS, version())}.cubin")
    if (cubin := entry.read()) is None:
        cubin = compile_cubin(source, capability)
        try:
            entry.write(cubin)
        except InputError as error:
            logging.getLogger("kerbsight").warning("%s; the kernels are compiled at each start", error)
    return cubin


def compile_cubin(source: str, capability: tuple[int, int]) -> bytes:
    """Machine code and not PTX, which a driver older than NVRTC would refuse."""
    from cuda.bindings import nvrtc

    target = "sm_{}{}".format(*capability)
    options = [each.encode() for each in (*OPTIONS, f"--gpu-architecture={target}")]
    program = _checked(nvrtc.nvrtcCreateProgram(source.encode(), b"kerbsight.cu", 0, [], []))
    try:
        if nvrtc.nvrtcCompileProgram(program, len(options), options)[0] != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            log = bytearray(_checked(nvrtc.nvrtcGetProgramLogSize(program)))
            _checked(nvrtc.nvrtcGetProgramLog(program, log))
            cause = " ".join(log.decode(errors="replace").strip("\0").split())
            raise CudaError("NVRTC {}.{} cannot compile for {}: {}".format(*version(), target, cause))
        cubin = bytearray(_checked(nvrtc.nvrtcGetCUBINSize(program)))
        _checked(nvrtc.nvrtcGetCUBIN(program, cubin))
        return bytes(cubin)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _checked(answer: tuple[Any, ...]) -> Any:
    if answer[0].value:
        raise CudaError(f"NVRTC failed: {answer[0].name}")
    return answer[-1]
