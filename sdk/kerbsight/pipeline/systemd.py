"""Tells systemd, where it started this process, that the loop is running and still turns."""

from __future__ import annotations

import os
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from kerbsight_runtime.types.faults import NEEDS_RESTART
from kerbsight_runtime.types.scene import Scene

PERIOD_S = 0.25  # far below any useful WatchdogSec


class Notifier:
    """An observer of the loop that feeds systemd's watchdog."""

    def __init__(self, sender: socket.socket, address: str) -> None:
        self._sender = sender
        self._address = address
        self._due_s = 0.0

    def __call__(self, cycle: object, scene: Scene) -> None:
        # A scene with a fault counts too: the loop then does its job, and only one fault needs a restart.
        if (now_s := time.monotonic()) >= self._due_s:
            self._due_s = now_s + PERIOD_S
            watchdog = "trigger" if NEEDS_RESTART in scene.faults else "1"
            text = f"READY=1\nWATCHDOG={watchdog}\nSTATUS={', '.join(scene.faults) or 'no faults'}"
            with suppress(OSError):  # systemd acts on silence, and must never hold up the loop
                self._sender.sendto(text.encode(), self._address)


@contextmanager
def notifier() -> Iterator[Notifier | None]:
    address = os.environ.get("NOTIFY_SOCKET")
    if not address:
        yield None
        return
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
        sender.setblocking(False)
        yield Notifier(sender, "\0" + address[1:] if address[0] == "@" else address)
