"""A user's function as an output."""

from __future__ import annotations

from collections.abc import Callable

from kerbsight_runtime.base.clock import Clock
from kerbsight_runtime.types.scene import Scene


class Callback:
    """As a controller, it gets scenes with every sector unknown whenever the vehicle must stop.

    Pass `local=False` if it can move a real vehicle, so that a recording cannot drive it by mistake.
    """

    def __init__(
        self, send: Callable[[Scene], object], *, controller: bool = True, local: bool = True, name: str = ""
    ) -> None:
        self._send, self.controller, self.local = send, controller, local
        self.name = name or f"{getattr(send, '__name__', 'callback')}@{id(send):x}"

    def open(self, clock: Clock) -> None:
        pass

    def send(self, scene: Scene) -> None:
        self._send(scene)

    def close(self) -> None:
        pass
