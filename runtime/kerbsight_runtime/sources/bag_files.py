"""The files of a ROS bag, as one stream of messages: MCAP, rosbag2's SQLite, or ROS 1's own format."""

from __future__ import annotations

from collections.abc import Collection, Generator, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.sources.mcap_reader import Entry, read_entries, read_topics

SUFFIXES = (".mcap", ".db3", ".bag")


def is_bag(path: Path) -> bool:
    if not path.is_dir():
        return path.suffix.lower() in SUFFIXES
    return any(
        any(path.glob(f"*{suffix}{end}")) for suffix in (".mcap", ".db3") for end in ("", ".zstd")
    ) and ((path / "metadata.yaml").exists())


class Bag:
    """MCAP has a reader of its own, which survives damage. The rest goes through rosbags."""

    def __init__(self, path: Path) -> None:
        self._path = path
        # A recording that rosbag2 split has files that end in _0, _1 and so on.
        parts = sorted(path.glob("*.mcap"), key=lambda each: (len(each.name), each.name))
        self._mcaps = [path] if path.suffix.lower() == ".mcap" and not parts else parts

    def types(self) -> dict[str, str]:
        """The type of each topic."""
        if self._mcaps:
            return read_topics(self._mcaps[0])
        with self._opened() as (reader, _):
            return {each.topic: each.msgtype for each in reader.connections}

    def entries(self, topics: Collection[str]) -> Generator[Entry, None, None]:
        if self._mcaps:
            for path in self._mcaps:
                yield from (entry for entry in read_entries(path) if entry.topic in topics)
            return
        with self._opened() as (reader, deserialise):
            wanted = [each for each in reader.connections if each.topic in topics]
            for each, logged_ns, data in reader.messages(wanted):
                decoder = partial(partial, deserialise, typename=each.msgtype)
                yield Entry(self._path, each.topic, each.msgtype, logged_ns, bytes(data), decoder)

    @contextmanager
    def _opened(self) -> Iterator[tuple[Any, Any]]:
        """A reader, and the function that decodes its messages. Only standard messages are ever decoded."""
        from rosbags import rosbag1, rosbag2
        from rosbags.typesys import Stores, get_typestore

        try:
            if self._path.suffix.lower() == ".bag" and self._path.is_file():
                with rosbag1.Reader(self._path) as reader:
                    yield reader, get_typestore(Stores.ROS1_NOETIC).deserialize_ros1
            else:
                with rosbag2.Reader(self._path) as reader2:
                    yield reader2, get_typestore(Stores.ROS2_HUMBLE).deserialize_cdr
        except Exception as error:  # the library raises errors of many kinds on bytes that it does not expect
            raise InputError(
                f"{self._path}: not a readable ROS bag: {error or type(error).__name__}"
            ) from error
