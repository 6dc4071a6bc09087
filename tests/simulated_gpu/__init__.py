"""A GPU for machines that have none: a driver that runs kernels on the CPU, and a stand-in for TensorRT."""

import ctypes
import functools
import hashlib
import os
import re
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
TOOLS = (
    Path(os.environ.get("KERBSIGHT_GPU_TOOLS") or Path.home() / ".cache/kerbsight-gpu-tools")
    / sys.implementation.cache_tag
)
COMPILE = ["g++", "-std=c++17", "-O1", "-shared", "-fPIC", "-w", "-U_FORTIFY_SOURCE", "-ffp-contract=off"]
# What a GPU faults on, or gets wrong without a word.
CHECKS = ["-fsanitize=alignment,bounds,shift-exponent", "-fsanitize-undefined-trap-on-error"]


def compiled(source, *flags):
    """The path of a shared library, which is kept between runs."""
    command = [*COMPILE, *flags, "-xc++", "-", "-o"]
    path = TOOLS / "compiled" / f"{hashlib.sha256(repr((source, command)).encode()).hexdigest()[:24]}.so"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        unfinished = path.with_suffix(f".{os.getpid()}")
        subprocess.run([*command, unfinished], input=source.encode(), check=True)
        unfinished.replace(path)
    return path


@functools.cache
def driver():
    """Once it is loaded, it answers to libcuda.so.1 in this process. It has no GPU until it is plugged in."""
    source = (HERE / "libcuda.cpp").read_text()
    library = ctypes.CDLL(str(compiled(source, "-Wl,-soname,libcuda.so.1")))
    library.live_bytes.restype = ctypes.c_long
    return library


def plug(inside):
    ctypes.c_int.in_dll(driver(), "plugged_in").value = inside


def counter(name):
    return ctypes.c_long.in_dll(driver(), name).value


def cubin_for_the_cpu(program, capability):
    source = program.source()
    exports = re.findall(r"^KERNEL(\(\w+, \w+)", source, re.MULTILINE)
    whole = "\n".join([(HERE / "kernel_shim.h").read_text(), source, *(f"EXPORT{each})" for each in exports)])
    return bytes(compiled(whole, *CHECKS)) + b"\0"
