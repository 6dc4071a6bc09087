"""What every output to a controller over a link shares."""

from __future__ import annotations

from typing import Generic

from kerbsight_bridge.links.link import DataT, Link


class LinkOutput(Generic[DataT]):
    controller = True

    def __init__(self, address: str, link: Link[DataT]) -> None:
        self.name, self.link, self.local = address, link, link.local

    @property
    def due_ns(self) -> int:
        return self.link.due_ns

    @property
    def drained_ns(self) -> int:
        return self.link.drained_ns

    def close(self) -> None:
        self.link.close()
