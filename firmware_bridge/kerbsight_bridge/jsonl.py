"""`jsonl:FILE`: one line of JSON for each scene."""

from __future__ import annotations

import io
import json
from pathlib import Path

from kerbsight_runtime.base.clock import Clock
from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.base.files import set_aside
from kerbsight_runtime.types.scene import Scene
from kerbsight_runtime.types.scene_json import scene_to_json

LINE_START = b'{"version":'


class JsonLinesOutput:
    controller = False
    local = True

    def __init__(self, address: str) -> None:
        if not (path := address.partition(":")[2]):
            raise InputError(f"{address}: name a file, as in jsonl:scenes.jsonl")
        self._path = Path(path).expanduser()
        self.name = f"jsonl:{self._path.absolute()}"
        self._file: io.FileIO | None = None

    def open(self, clock: Clock) -> None:
        try:
            if self._path.is_fifo():
                return  # opening one waits for its reader, so `send` does it
            if self._path.is_file() and self._path.stat().st_size:
                _set_aside(self._path.resolve())
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._file = io.FileIO(self._path, "a")
        except OSError as error:
            raise InputError(f"{self._path}: cannot write: {error.strerror}") from error

    def send(self, scene: Scene) -> None:
        line = json.dumps(scene_to_json(scene), separators=(",", ":"), allow_nan=False).encode() + b"\n"
        self._file = self._file or io.FileIO(self._path, "a")
        written = 0
        try:
            while written < len(line):
                written += self._file.write(line[written:])
        except OSError:
            if written and self._file.seekable():  # a full disk leaves no half line
                self._file.truncate(self._file.tell() - written)
            raise

    def close(self) -> None:
        if self._file:
            self._file.close()


def _set_aside(path: Path) -> None:
    """Keep an earlier run's log under the next free number. Any other file is left alone."""
    with path.open("rb") as file:
        if file.read(len(LINE_START)) != LINE_START:
            raise InputError(f"{path}: exists and is not a log of scenes; choose another name")
    set_aside(path, "log")
