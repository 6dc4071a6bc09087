"""Feeds one output, so that it holds up nothing else and a controller is never left without a message."""

from __future__ import annotations

import select
import socket
import threading
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from kerbsight_runtime.base.clock import Clock
from kerbsight_runtime.base.metrics import ChannelStats, Metrics
from kerbsight_runtime.base.trace import Outcome, Sending
from kerbsight_runtime.mapping.ranges import verdict_of
from kerbsight_runtime.types.faults import EXITING, EXPIRED, STARTING, Fault
from kerbsight_runtime.types.protocols import Buffered, Output, Paced, Reporting, Viewer
from kerbsight_runtime.types.scene import Scene, Sectors
from kerbsight_runtime.types.verdict import Problem, Verdict

STOP_PERIOD_NS = 50_000_000
MAX_SILENCE_NS = 400_000_000  # autopilots give up on a sensor after 0.5 s, and ArduPilot then drives on
BLOCKED_NS = 500_000_000
LAST_STOPS = 3  # a datagram can be lost
LOG_BACKLOG = 1024
CLOSE_TIMEOUT_S = 2.0
HEAD_START_NS = 2_000_000
SLOW_SENDS, RETRY_EVERY = 10, 5  # after so many in a row, an output gets its head start only now and then


class Wakeup:
    """An event for one waiting thread, on a socket pair.

    On Python 3.10 the timeout of `threading.Event` runs on the wall clock, which can be set back.
    """

    def __init__(self) -> None:
        self._in, self._out = socket.socketpair()
        self._out.setblocking(False)
        self._poll = select.poll()
        self._poll.register(self._in, select.POLLIN)

    def set(self) -> None:
        with suppress(OSError):  # enough wake-ups are waiting already, or it is closed
            self._out.send(b"!")

    def wait(self, timeout_ns: int | None) -> None:
        if self._poll.poll(None if timeout_ns is None else max(timeout_ns, 0) / 1e6):
            self._in.recv(4096)

    def close(self) -> None:
        self._out.close()
        self._in.close()


def offer_to_all(workers: Sequence[OutputWorker], scene: Scene) -> None:
    """Hand a scene to every output, and wait briefly for the controllers to send it.

    Without that head start, the caller's own Python would keep the GIL from them for 5 ms.
    """
    deadline_ns = time.monotonic_ns() + HEAD_START_NS
    awaited = [worker for worker in workers if worker.offer(scene)]
    for worker in awaited:
        worker.await_send(deadline_ns)
    for worker in workers:
        if worker.viewer:
            worker.viewer.show(scene)


class OutputWorker:
    """The thread that feeds one output, and sends a controller `blind` whenever there is no fresh scene.

    With `wait`, the output runs in the caller's thread and loses nothing, as a simulated clock needs.
    """

    def __init__(self, output: Output, blind: Sectors, clock: Clock, wait: bool, metrics: Metrics) -> None:
        self.output = output
        self.viewer = output if isinstance(output, Viewer) else None
        self._paced = output if isinstance(output, Paced) else None
        self._buffered = output if isinstance(output, Buffered) else None
        self._blind = blind
        self._clock = clock
        self._metrics = metrics
        self._stats = metrics.outputs.setdefault(output.name, ChannelStats())
        self._pending: deque[Scene] = deque(maxlen=1 if output.controller else LOG_BACKLOG)
        self._lock = threading.RLock()
        self._closing = False
        self._sending = False
        self._stopped = False  # the last message was a stop
        self._slow_sends = 0
        self._offered_ns = 0
        self._stop_due_ns = clock.now_ns()
        self._stop_cause = STARTING
        self._told: tuple[Scene, int] | None = None  # the last scene or stop that went, and when
        self._failing = False  # the last try raised
        output.open(clock)
        self._called = Wakeup()
        self._done = Wakeup()
        self._thread = None if wait else threading.Thread(target=self._work, name=output.name, daemon=True)
        if self._thread:
            self._thread.start()
        else:
            self._deliver()

    def offer(self, scene: Scene) -> bool:
        """Queue a scene. Returns whether a controller's thread can send it at once."""
        now_ns = self._clock.now_ns()
        ready = self.output.controller and not self._sending and now_ns >= self._due_ns()
        with self._lock:
            self._offered_ns = now_ns
            self._stats.dropped += len(self._pending) == self._pending.maxlen
            self._pending.append(replace(scene, views=()))  # a backlog must not pin images
        if not self._thread:
            self._deliver()
            return False
        self._called.set()
        return ready

    def verdict(self) -> Verdict:
        """What a controller was last told. Silence counts as a stop, since its watchdog takes it so."""
        told = self._told
        if self._failing:
            cause = f"Nothing reaches it: {self._stats.last_error}"
            return Verdict(0.0, Problem("link down", cause, "check the cable and the address"))
        if told is None:
            return Verdict(0.0, STARTING)
        scene, sent_ns = told
        if self._thread and self._clock.now_ns() - sent_ns > BLOCKED_NS:
            cause = "It takes no more messages"
            return Verdict(0.0, Problem("blocked", cause, "check the link, or what the output waits for"))
        return self.output.verdict(scene) if isinstance(self.output, Reporting) else verdict_of(scene)

    def await_send(self, deadline_ns: int) -> None:
        if self._slow_sends < SLOW_SENDS or self._slow_sends % RETRY_EVERY == 0:
            while (self._pending or self._sending) and (left_ns := deadline_ns - time.monotonic_ns()) > 0:
                self._done.wait(left_ns)
        # A CAN scene is many writes. Its first must not lose the head start because its last is late.
        begun = self._buffered and self._buffered.drained_ns > self._offered_ns
        self._slow_sends = self._slow_sends + 1 if (self._pending or self._sending) and not begun else 0

    def begin_close(self) -> None:
        """Start the last stops and return, so that no output's wait for another output's."""
        self._closing = True
        self._called.set()

    def close(self) -> None:
        self.begin_close()
        if self._thread:
            self._thread.join(CLOSE_TIMEOUT_S)
            if self._thread.is_alive():
                self._drop_pending()
                self._stats.note_error(self.output.name, TimeoutError("still blocked at exit"))
        else:
            self._finish()
        # Only now, since the loop may offer one more scene after `begin_close`.
        self._called.close()
        self._done.close()

    def _work(self) -> None:
        """Send until the close. What is pending then still goes, unless the wire is busy."""
        while True:
            closing = self._closing
            now_ns = self._clock.now_ns()
            times_ns = [self._due_ns()] if self._pending else []
            if closing and not (times_ns and times_ns[0] <= now_ns):
                break
            times_ns += [self._next_stop_ns()] if self.output.controller else []
            if times_ns and min(times_ns) <= now_ns:
                self._deliver()
                self._done.set()
            else:
                self._called.wait(min(times_ns) - now_ns if times_ns else None)
        self._finish()

    def _due_ns(self) -> int:
        return self._paced.due_ns if self._paced else 0

    def _next_stop_ns(self) -> int:
        """When the next stop is due. It waits for the wire only if it repeats a stop or a scene waits."""
        due_ns = self._due_ns()
        waits = self._stopped or any(scene.expires_ns > due_ns for scene in self._pending.copy())
        return max(self._stop_due_ns, due_ns if waits else 0)

    def _deliver(self) -> None:
        self._sending = True
        now_ns = self._clock.now_ns()
        stop_is_due = self.output.controller and now_ns >= self._next_stop_ns()
        with self._lock:
            scene = self._pending.popleft() if self._pending and now_ns >= self._due_ns() else None
            offered_ns = min(self._offered_ns, now_ns)  # of the newest, which is a controller's only one
            if scene and self.output.controller and scene.expires_ns <= now_ns:
                self._stats.dropped += 1
                self._note(scene, "late", offered_ns, now_ns)
                scene = None
                self._stop_cause = EXPIRED
        if scene:
            self._stop_due_ns = min(scene.expires_ns, now_ns + MAX_SILENCE_NS)
            self._stop_cause = EXPIRED
            self._stopped = False
            sent = self._send(scene)
            self._note(scene, "sent" if sent else "failed", offered_ns, now_ns)
            self._stats.done += sent
        elif stop_is_due:
            self._stop_due_ns = now_ns + STOP_PERIOD_NS
            self._stopped = True
            self._send_stop(self._stop_cause)
        self._sending = False

    def _note(self, scene: Scene, outcome: Outcome, offered_ns: int, start_ns: int) -> None:
        end_ns = self._clock.now_ns()
        drained_ns = max(end_ns, self._buffered.drained_ns) if self._buffered else end_ns
        if outcome == "sent" and self.output.controller and self._thread:
            self._metrics.keep("capture_to_wire", drained_ns - scene.captured_ns)
        if trace := self._metrics.trace:
            sending = Sending(outcome, offered_ns, start_ns, end_ns, drained_ns)
            trace.sendings[self.output.name].setdefault(scene.captured_ns, sending)

    def _drop_pending(self) -> None:
        with self._lock:
            self._stats.dropped += len(self._pending)
            self._pending.clear()

    def _finish(self) -> None:
        self._drop_pending()
        for _ in range(LAST_STOPS if self.output.controller else 0):
            self._send_stop(EXITING)
        try:
            self.output.close()
        except Exception as error:
            self._stats.note_error(self.output.name, error)

    def _send_stop(self, cause: Fault) -> None:
        now_ns = self._clock.now_ns()
        self._stats.stops += self._send(Scene(now_ns, now_ns + MAX_SILENCE_NS, self._blind, (cause,)))

    def _send(self, scene: Scene) -> bool:
        try:
            self.output.send(scene)
        except Exception as error:
            self._stats.note_error(self.output.name, error)
            self._failing = True
            return False
        self._told = scene, self._clock.now_ns()
        self._failing = False
        return True
