"""Writes a config as a robot.yaml that a person can go on editing."""

from __future__ import annotations

import os
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from kerbsight.config import Config
from kerbsight_runtime.base.addresses import scheme_of
from kerbsight_runtime.base.files import write_keeping
from kerbsight_runtime.base.passwords import without_passwords
from kerbsight_runtime.sources import is_path

HEADING = "Paths are relative to this file. Lengths are in metres and angles in degrees."
NOTES = {
    "cameras": "The mount is the left lens's, from the middle of the vehicle: x forward, y left, z up. "
    "A ground vehicle's z counts from the ground.",
    "max_range_m": "The camera looks down too steeply to see further.",
}
OWNER_ONLY = 0o077


def write_config(path: Path, config: Config, remarks: Sequence[str], withheld: Sequence[str]) -> None:
    """An earlier file is set aside. `withheld` outputs are written as comments."""
    parts = [_comment(HEADING, *remarks)]
    for key, value in _document(config, path.absolute().parent).items():
        parts.append((_comment(NOTES[key]) if key in NOTES else "") + _dump({key: value}))
    if withheld:
        note = _comment("Remove the marks below once the source is a live camera.")
        parts.append(note + textwrap.indent(_dump({"outputs": list(withheld)}), "# "))
    text = "\n".join(parts)
    umask = os.umask(OWNER_ONLY)
    try:
        if without_passwords(text) == text:
            os.umask(umask)
        write_keeping({path: text.encode()}, "config")
    finally:
        os.umask(umask)


def _document(config: Config, folder: Path) -> dict[str, Any]:
    def relative(name: str) -> str:
        """What lies in the file's folder can move with it."""
        path = Path(name).absolute()
        inner = str(path.relative_to(folder)) if path.is_relative_to(folder) else str(path)
        return inner if is_path(inner) and not inner.startswith("~") else str(path)

    cameras = [camera.model_dump(mode="json", exclude_defaults=True) for camera in config.cameras]
    for camera in cameras:
        if is_path(camera["source"]):
            camera["source"] = "|".join(map(relative, camera["source"].split("|")))
        for section, key in ((camera, "calibration"), (camera.get("mask", {}), "image")):
            if key in section:
                section[key] = relative(section[key])
    document = {
        "version": config.version,
        "vehicle": config.vehicle.model_dump(exclude_unset=True),
        "cameras": cameras,
        "max_range_m": config.max_range_m,
        "outputs": [
            f"jsonl:{relative(x.partition(':')[2])}" if scheme_of(x) == "jsonl" else x for x in config.outputs
        ],
    }
    return {key: value for key, value in document.items() if value}


class _Dumper(yaml.SafeDumper):
    """Writes a key on each line, and a list of numbers on one."""

    def represent_list(self, data: Any) -> yaml.SequenceNode:
        numbers = all(isinstance(each, int | float) for each in data)
        return self.represent_sequence("tag:yaml.org,2002:seq", data, flow_style=numbers)


_Dumper.add_representer(list, _Dumper.represent_list)


def _dump(values: dict[str, Any]) -> str:
    return yaml.dump(values, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=10_000)


def _comment(*texts: str) -> str:
    return "".join(
        f"# {line}\n" for text in texts for line in textwrap.wrap(text, 100, break_on_hyphens=False)
    )
