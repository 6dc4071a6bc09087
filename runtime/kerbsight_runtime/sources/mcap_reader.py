"""Reads an MCAP file from its start, so that one without an end, or with a damaged chunk, still reads."""

from __future__ import annotations

import logging
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import IO, Any

from mcap.reader import SeekingReader
from mcap.records import Channel, Chunk, McapRecord, Message, Schema
from mcap.stream_reader import StreamReader, breakup_chunk
from mcap_ros2.decoder import DecoderFactory

from kerbsight_runtime.base.errors import InputError

MAGIC = b"\x89MCAP0\r\n"
MAX_RECORD_BYTES = 2**30
MAX_SCANNED = 5000  # messages, to find the topics of a file that has no index

Complain = Callable[[str], None]


@dataclass(frozen=True, eq=False)
class Entry:
    path: Path
    topic: str
    kind: str
    logged_ns: int
    data: bytes
    decoder: Callable[[], Callable[[bytes], Any] | None]

    @cached_property
    def message(self) -> Any:
        try:
            decode = self.decoder()
            if decode is None:
                raise ValueError("it is not in ROS 2's encoding")
            return decode(self.data)
        except Exception as error:
            raise InputError(f"{self.path}: a message on {self.topic} cannot be read: {error}") from error


def read_entries(path: Path, complain: Complain | None = None) -> Generator[Entry, None, None]:
    """The messages, in the file's order. `complain` hears of what cannot be read, and by default warns."""
    schemas: dict[int, Schema] = {}
    channels: dict[int, Channel] = {}
    decoders = DecoderFactory()
    with _open(path) as stream:
        for record in _records(stream, complain or (lambda cause: warn(path, cause))):
            if isinstance(record, Schema):
                schemas[record.id] = record
            elif isinstance(record, Channel):
                channels[record.id] = record
            elif (
                isinstance(record, Message)
                and (channel := channels.get(record.channel_id))
                and (schema := schemas.get(channel.schema_id))
            ):
                decoder = partial(decoders.decoder_for, channel.message_encoding, schema)
                yield Entry(path, channel.topic, schema.name, record.log_time, record.data, decoder)


def read_topics(path: Path) -> dict[str, str]:
    """The type of each topic."""
    with _open(path) as stream, suppress(Exception):
        summary = SeekingReader(stream, record_size_limit=MAX_RECORD_BYTES).get_summary()
        if summary and summary.channels:
            return {each.topic: summary.schemas[each.schema_id].name for each in summary.channels.values()}
    with closing(read_entries(path, complain=lambda cause: None)) as entries:
        return {entry.topic: entry.kind for entry in islice(entries, MAX_SCANNED)}


def warn(path: Path, cause: str) -> None:
    logging.getLogger("kerbsight").warning("%s: %s", path, cause)


def _open(path: Path) -> IO[bytes]:
    try:
        with path.open("rb") as stream:
            if stream.read(len(MAGIC)) != MAGIC:
                raise InputError(f"{path}: not an MCAP file")
        return path.open("rb")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error


def _records(stream: IO[bytes], complain: Complain) -> Iterator[McapRecord]:
    """The library raises errors of many kinds on bytes that it does not expect."""
    try:
        for record in StreamReader(stream, emit_chunks=True, record_size_limit=MAX_RECORD_BYTES).records:
            if not isinstance(record, Chunk):
                yield record
                continue
            try:
                if record.uncompressed_size > MAX_RECORD_BYTES:
                    raise ValueError("too large")
                inner = breakup_chunk(record, validate_crc=True)
            except Exception:
                complain(f"the chunk that ends at byte {stream.tell():,} is damaged or cut short")
                continue
            yield from inner
    except Exception:
        complain(f"ends early at byte {stream.tell():,}, as when its writer is killed or the disk is full")
