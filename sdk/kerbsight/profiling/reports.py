"""The reports that users get: records that can also print, save and load themselves."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from kerbsight.profiling.records import VERSION, ProfileRecord, Record, SweepRecord
from kerbsight.profiling.saving import save
from kerbsight.profiling.table import render_text
from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.base.files import PathLike, read_text
from kerbsight_runtime.base.yaml_file import validate

MAX_FILE_BYTES = 2**27


class Report(Record):
    """What `ks.profile` and `ks.sweep` return. Printed, it is the command's table."""

    def to_dict(self) -> dict[str, Any]:
        return self.model_dump(mode="json")

    def save(self, folder: PathLike) -> list[Path]:
        """Write the JSON, the page, and a profile's trace or a sweep's models. Returns the files' paths."""
        return save(self, Path(folder))

    def __str__(self) -> str:
        return render_text(self)

    __repr__ = __str__


class Profile(Report, ProfileRecord):
    """The latencies of a model, a module or a whole config."""

    @classmethod
    def load(cls, path: PathLike) -> Profile:
        """A profile.json, or the folder that holds one."""
        file = Path(path) / "profile.json" if Path(path).is_dir() else Path(path)
        try:
            values = json.loads(read_text(file, MAX_FILE_BYTES))
        except InputError:
            raise
        except (ValueError, RecursionError) as error:
            raise InputError(f"{file}: not valid JSON: {error}") from error
        if isinstance(values, dict) and (version := values.get("version", VERSION)) != VERSION:
            raise InputError(f"{file}: has version {version!r:.20}, and this Kerbsight reads {VERSION}")
        if not isinstance(values, dict) or not {"version", "total"} <= values.keys():
            raise InputError(f"{file}: not a profile; kerbsight profile --out or --json writes one")
        return validate(values, cls, str(file))


class Sweep(Report, SweepRecord):
    """Accuracy against latency, over precisions, sizes and threads."""
