"""Whether rectification and stereo matching run on the GPU. They give the same bits either way."""

from __future__ import annotations

import logging

from kerbsight_runtime.base.board import is_jetson
from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.cuda.gpu import missing_for_kernels

BACKENDS = ("cuda", "cpu")


def stereo_backend(asked: str) -> str:
    """`auto` takes the best that is present. One that is asked for by name is never replaced."""
    if asked not in ("auto", *BACKENDS):
        raise InputError(f"no stereo back end {asked!r}; choose from auto, {', '.join(BACKENDS)}")
    if asked == "cpu":
        return asked
    if (reason := missing_for_kernels()) is None:
        return "cuda"
    if asked == "cuda":
        raise InputError(f"the cuda back end cannot run here: {reason}")
    if is_jetson():
        logging.getLogger("kerbsight").warning("stereo runs on this Jetson's CPU: %s", reason)
    return "cpu"
