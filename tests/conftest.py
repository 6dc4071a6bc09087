import importlib
import os
import shutil
import subprocess
import sys
import uuid
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


def unavailable(reason):
    """Skip on a developer's machine. In CI nothing may be missing."""
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason, allow_module_level=True)


def library(name):
    """An optional library, for the top of a test module."""
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        unavailable(f"{error.name} is not installed")


@pytest.fixture(autouse=True)
def own_cache(tmp_path_factory, monkeypatch):
    """No test meets the hazards that another one held, or writes into the user's cache."""
    monkeypatch.setenv("KERBSIGHT_CACHE", str(tmp_path_factory.getbasetemp() / "caches" / uuid.uuid4().hex))


@pytest.fixture(scope="session")
def data():
    folder = os.environ.get("KERBSIGHT_DATA")
    if not folder or not Path(folder).is_dir():
        unavailable("KERBSIGHT_DATA does not name the folder of test data")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def program():
    """`program(name)` is the path of a system program."""
    return lambda name: shutil.which(name) or unavailable(f"{name} is not installed")


@pytest.fixture(scope="session")
def cli():
    """`cli(*words)` runs the command line as a user would, and returns the finished process."""

    def run(*words, **options):
        command = [sys.executable, "-m", "kerbsight", *map(str, words)]
        return subprocess.run(command, capture_output=True, text=True, timeout=600, **options)

    return run
