"""`ks.profile`"""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from kerbsight.profiling.job import Job
from kerbsight.profiling.reports import Profile
from kerbsight.profiling.verdicts import compare as comparison_of
from kerbsight.profiling.verdicts import judge_budget, travel_of
from kerbsight_runtime.base.addresses import scheme_of
from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.base.yaml_file import validate

MAX_COMPARED = 16


def profile(target: Any, example_inputs: Any = None, *, compare: Any = (), **options: Any) -> Profile:
    """Measure a model file, a config or its file, or a PyTorch module or function with `example_inputs`.

    A stored profile is judged anew. `compare` holds more targets, and the first of them is the baseline.
    The options are those of the command: frames, warmup, budget_ms, speed_mps, threads and so on. A config
    also takes Pipeline's outputs, sources and motion. A missed budget raises nothing: see `.budget`.
    """
    job = validate(options, Job, "profile")
    targets = [*(compare if isinstance(compare, list | tuple) else [compare]), target]
    if len(targets) > MAX_COMPARED:
        raise InputError(f"at most {MAX_COMPARED} runs can be compared, not {len(targets)}")
    stored = [_stored(each) for each in targets]  # first, so that a wrong name costs no run
    runs = [known or _measure(each, example_inputs, job) for known, each in zip(stored, targets, strict=True)]
    names = [os.fspath(x) if _is_path(x) else run.name for x, run in zip(targets, runs, strict=True)]
    result = runs[-1].model_copy()
    speed_mps = result.travel.speed_mps if result.travel and "speed_mps" not in options else job.speed_mps
    result.travel = travel_of(result, speed_mps)
    result.budget = judge_budget(result, job.budget_ms) if job.budget_ms else None
    others = zip(runs[1:], names[1:], strict=True)
    result.comparisons = [comparison_of(runs[0], run, (names[0], name)) for run, name in others]
    return result


def _is_path(target: Any) -> bool:
    return isinstance(target, str | os.PathLike)


def _is_sim(target: Any) -> bool:
    return isinstance(target, str) and scheme_of(target) == "sim"


def _stored(target: Any) -> Profile | None:
    if isinstance(target, Profile):
        return target
    if _is_sim(target):
        return None
    if _is_path(target) and not os.path.exists(target):  # noqa: PTH110 (it never raises)
        raise InputError(f"{target}: No such file or directory")
    if _is_path(target) and (Path(target).is_dir() or Path(target).suffix.lower() == ".json"):
        return Profile.load(target)
    return None


def _measure(target: Any, example_inputs: Any, job: Job) -> Profile:
    """Each kind loads only its own libraries, which keeps the others' memory out of the report."""
    if callable(target):
        from kerbsight.profiling.module import profile_callable

        return profile_callable(target, example_inputs, job)
    if example_inputs is not None:
        raise InputError(
            "example inputs go with a module or a function; a file takes inputs=['NAME:1x3x480x640']"
        )
    if _is_path(target) and not _is_sim(target) and Path(target).suffix.lower() not in (".yaml", ".yml"):
        from kerbsight.profiling.model_file import profile_file

        return profile_file(Path(target), job)
    from kerbsight.config import CameraConfig, Config
    from kerbsight.profiling.config_run import profile_config

    if isinstance(target, Config):
        return profile_config(target, "config", job)
    if _is_sim(target):
        return profile_config(Config(cameras=[CameraConfig(source=target)]), target, job)
    if _is_path(target):
        return profile_config(Config.load(target), os.fspath(target), job)
    raise InputError(
        f"cannot profile a {type(target).__name__}; give a file, a Config, a module or a function"
    )
