"""Feeds one output, so that it holds up nothing else and a controller is never left without a word."""

from __future__ import annotations

import threading
from collections import deque
from dataclasses import replace

from kerbsight_runtime.clock import NS_PER_S, Clock
from kerbsight_runtime.loop.counters import Counters, Tally
from kerbsight_runtime.protocols import Output, Paced, Viewer
from kerbsight_runtime.scene.types import Scene, Sectors

STOP_PERIOD_NS = 50_000_000
MAX_SILENCE_NS = 400_000_000  # autopilots give up on a sensor after 0.5 s, and ArduPilot then drives on
LAST_STOPS = 3  # a datagram can be lost
LOG_BACKLOG = 1024
CLOSE_TIMEOUT_S = 2.0


class Outlet:
    """With `wait`, the output runs in the caller's thread and loses nothing, as a simulated clock needs."""

    def __init__(self, output: Output, blind: Sectors, clock: Clock, wait: bool, counters: Counters) -> None:
        self.output = output
        self._blind, self._clock = blind, clock
        self._tally = counters.outputs.setdefault(output.name, Tally())
        self._pending: deque[Scene] = deque(maxlen=1 if output.controller else LOG_BACKLOG)
        self._changed = threading.Condition()
        self._closing = False
        self._stop_due_ns, self._stop_cause = clock.now_ns(), "starting"
        self._thread = None if wait else threading.Thread(target=self._work, name=output.name, daemon=True)
        self._paced = output if isinstance(output, Paced) else None
        self._viewer = output if isinstance(output, Viewer) else None
        self._stopped = False  # the controller's last word was a stop
        output.open(clock)
        if self._thread:
            self._thread.start()
        else:
            self._deliver()

    def offer(self, scene: Scene) -> None:
        with self._changed:
            self._tally.dropped += len(self._pending) == self._pending.maxlen
            self._pending.append(replace(scene, views=()))  # a backlog must not pin images
            self._changed.notify()
        if not self._thread:
            self._deliver()
        if self._viewer:
            self._viewer.show(scene)

    def begin_close(self) -> None:
        """Returns at once, so that no output's last word waits for another output."""
        with self._changed:
            self._closing = True
            self._changed.notify()

    def close(self) -> None:
        self.begin_close()
        if not self._thread:
            self._finish()
            return
        self._thread.join(CLOSE_TIMEOUT_S)
        if self._thread.is_alive():
            with self._changed:
                self._tally.dropped += len(self._pending)
                self._pending.clear()
            self._tally.note_error(self.output.name, TimeoutError("still blocked at exit"))

    def _work(self) -> None:
        while self._await_work():
            self._deliver()
        self._finish()

    def _await_work(self) -> bool:
        """False when it is time to finish. What is pending by then still goes, unless the wire is busy."""
        with self._changed:
            while True:
                now_ns = self._clock.now_ns()
                if self._pending and now_ns >= self._scene_due_ns():
                    return True
                if self._closing:
                    self._tally.dropped += len(self._pending)
                    return False
                times_ns = [self._scene_due_ns()] if self._pending else []
                times_ns += [self._next_stop_ns()] if self.output.controller else []
                if times_ns and min(times_ns) <= now_ns:
                    return True
                self._changed.wait((min(times_ns) - now_ns) / NS_PER_S if times_ns else None)

    def _scene_due_ns(self) -> int:
        return self._paced.due_ns if self._paced else 0

    def _next_stop_ns(self) -> int:
        """Only a stop that repeats the last word waits for the wire."""
        return max(self._stop_due_ns, self._scene_due_ns() if self._stopped else 0)

    def _deliver(self) -> None:
        now_ns = self._clock.now_ns()
        stop_is_due = self.output.controller and now_ns >= self._next_stop_ns()
        with self._changed:
            wanted = self._pending and (stop_is_due or now_ns >= self._scene_due_ns())
            scene = self._pending.popleft() if wanted else None
            if scene and self.output.controller and scene.expires_ns <= now_ns:
                self._tally.dropped += 1
                scene = None
        if scene:
            self._stop_due_ns, self._stop_cause = min(scene.expires_ns, now_ns + MAX_SILENCE_NS), "expired"
            self._stopped = False
            self._tally.done += self._send(scene)
        elif stop_is_due:
            self._stop_due_ns, self._stopped = now_ns + STOP_PERIOD_NS, True
            self._send_stop(self._stop_cause)

    def _finish(self) -> None:
        for _ in range(LAST_STOPS if self.output.controller else 0):
            self._send_stop("exiting")
        try:
            self.output.close()
        except Exception as error:
            self._tally.note_error(self.output.name, error)

    def _send_stop(self, cause: str) -> None:
        now_ns = self._clock.now_ns()
        self._tally.stops += self._send(Scene(now_ns, now_ns + MAX_SILENCE_NS, self._blind, (cause,)))

    def _send(self, scene: Scene) -> bool:
        try:
            self.output.send(scene)
        except Exception as error:
            self._tally.note_error(self.output.name, error)
            return False
        return True
