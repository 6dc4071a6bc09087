"""The live view. The loop only leaves its newest scene here; another thread draws it, on request."""

from __future__ import annotations

import base64
import hashlib
import json
import math
import secrets
import threading
import time
from collections import deque
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from itertools import takewhile
from typing import Any

from kerbsight.draw.captions import fault_text, figures, object_rows
from kerbsight.view.address import Address
from kerbsight.view.health import described, health
from kerbsight.view.pages import jpegs, template
from kerbsight.view.server import Reply, Server
from kerbsight_runtime.base.clock import Clock
from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.base.metrics import Metrics
from kerbsight_runtime.base.passwords import without_passwords
from kerbsight_runtime.loop.cycle import CycleInput
from kerbsight_runtime.loop.output_worker import OutputWorker
from kerbsight_runtime.mapping.ranges import verdict_of
from kerbsight_runtime.types.faults import EXITING, EXPIRED, STARTING
from kerbsight_runtime.types.protocols import Source
from kerbsight_runtime.types.scene import Scene
from kerbsight_runtime.types.verdict import Verdict
from kerbsight_runtime.vehicle import Vehicle

VERSION = 1
DRAW_PERIOD_S = 0.06  # every second frame of 30 a second
MAX_CORE_SHARE = 0.25  # for drawing, however many viewers there are
PATIENCE_S = 0.25  # a request waits this long for a new scene
FAREWELL_S = 0.5  # at the end, whoever is looking gets so long to ask once more
UNPACED_LIFETIME_MS = 1000
LATENCIES_KEPT = 900
OBJECTS_LISTED = 8


@dataclass(frozen=True)
class Moment:
    number: int
    at_s: float  # when the loop offered it
    latency_ms: (
        float | None
    )  # None without a frame. Where the run is not paced, the time since the last scene
    faulty: bool


@dataclass(frozen=True)
class Drawing:
    moment: Moment
    scene: Scene
    pictures: dict[str, bytes] = field(default_factory=dict)


class LiveView:
    """`url` is known once the pipeline has started. `names` are the cameras' own, where they have any."""

    def __init__(
        self,
        address: str | int | None,
        sources: Sequence[Source],
        vehicle: Vehicle,
        metrics: Metrics,
        names: Sequence[str | None] = (),
        workers: Sequence[OutputWorker] = (),
    ) -> None:
        self._address = Address(address)
        self._sources, self._vehicle, self._metrics = sources, vehicle, metrics
        self._names = names or [None] * len(sources)
        self._workers = workers
        self._asked_s = -math.inf  # when a page last asked
        self.urls: list[str] = []
        self._newest: Drawing | None = None
        self._moments: deque[Moment] = deque(maxlen=LATENCIES_KEPT)
        self._offered, self._closed = threading.Condition(), False
        self._pen, self._due_s = threading.Lock(), 0.0
        self._drawings: dict[int, Drawing] = {}  # by camera
        # One thread draws, not each viewer's: malloc keeps megabytes for every thread that has drawn.
        self._painter = ThreadPoolExecutor(1, "view")

    @property
    def url(self) -> str:
        return self.urls[0]

    @property
    def announcement(self) -> str:
        """The addresses for a terminal or a log, without a token that the user chose and may use again."""
        text = "Live view: " + " or ".join(self.urls)
        return without_passwords(text) if self._address.token_is_the_users else text

    def open(self, clock: Clock, paced: bool) -> None:
        self._clock, self._paced, page = clock, paced, _page()
        routes = {"/": lambda _: page, "/frame": self._frame, "/health.json": self._health}
        self._server = Server(self._address, routes)
        self.urls = self._server.urls

    def offer(self, cycle: CycleInput, scene: Scene) -> None:
        now_s, last = time.monotonic(), self._newest
        if self._paced:
            latency_ms = (self._clock.now_ns() - scene.captured_ns) / 1e6 if scene.views else None
        else:
            latency_ms = (now_s - last.moment.at_s) * 1000 if last else None
        moment = Moment(last.moment.number + 1 if last else 1, now_s, latency_ms, bool(scene.faults))
        self._moments.append(moment)
        with self._offered:
            self._newest = Drawing(moment, scene)
            self._offered.notify_all()

    def close(self) -> None:
        with self._offered:
            self._closed = True
            self._offered.notify_all()
        if time.monotonic() - self._asked_s < 2 * FAREWELL_S:
            time.sleep(FAREWELL_S)
        self._server.close()
        self._painter.shutdown(wait=False)
        self._newest, self._drawings = None, {}

    def _health(self, query: Mapping[str, str]) -> Reply:
        return Reply(json.dumps(self._state(self._newest)).encode(), "application/json")

    def _frame(self, query: Mapping[str, str]) -> Reply:
        """The state and, if they are of another scene than number `after`, the pictures that go with it."""
        asked_s = self._asked_s = time.monotonic()
        camera, after = _number(query, "camera", len(self._sources)), _number(query, "after", 10**15)
        drawing = self._draw(camera)
        moments = [*takewhile(lambda each: each.number > after, reversed(self._moments.copy()))][::-1]
        state, now_s = self._state(drawing), time.monotonic()
        state["held_ms"] = (now_s - asked_s) * 1000
        state["latencies"] = [
            (round((now_s - each.at_s) * 1000), each.latency_ms and round(each.latency_ms, 1), each.faulty)
            for each in moments
            if drawing and each.number <= drawing.moment.number
        ]
        return _form(state, drawing.pictures if drawing and drawing.moment.number != after else {})

    def _draw(self, camera: int) -> Drawing | None:
        """Wait for a scene to arrive: the loop then waits for its camera, so drawing is not in its way."""
        earliest_s = max(time.monotonic(), self._due_s)
        with self._offered:
            self._offered.wait_for(
                lambda: self._closed or (self._newest and self._newest.moment.at_s >= earliest_s),
                earliest_s - time.monotonic() + PATIENCE_S,
            )
        with self._pen:
            drawn, newest = self._drawings.get(camera), self._newest
            if not newest or self._closed:
                return drawn
            if drawn and (drawn.moment is newest.moment or drawn.moment.at_s >= earliest_s):
                return drawn
            time.sleep(max(self._due_s - time.monotonic(), 0))
            newest = self._newest or newest
            pictures = self._painter.submit(self._paint, newest.scene, camera).result()
            self._drawings[camera] = Drawing(newest.moment, replace(newest.scene, views=()), pictures)
            return self._drawings[camera]

    def _paint(self, scene: Scene, camera: int) -> dict[str, bytes]:
        began_s, cpu_s = time.monotonic(), time.thread_time()
        try:
            return jpegs(scene, self._vehicle, camera, self._sources[camera].rig.size)
        finally:
            self._due_s = began_s + max(DRAW_PERIOD_S, (time.thread_time() - cpu_s) / MAX_CORE_SHARE)

    def _state(self, drawing: Drawing | None) -> dict[str, Any]:
        verdicts = {each.output.name: each.verdict() for each in self._workers if each.output.controller}
        state = {
            "version": VERSION,
            "paced": self._paced,
            "stopped": self._closed,
            "verdict": self._lowest(verdicts),
            "scene": drawing and self._summary(drawing),
        }
        scene = drawing.scene if drawing else None
        return state | health(self._sources, self._names, self._metrics, scene, verdicts)

    def _lowest(self, verdicts: Mapping[str, Verdict]) -> dict[str, Any]:
        """The lowest limit that any controller was sent or, with none, what the newest scene allows."""
        newest = self._newest
        if self._closed:
            return described(Verdict(0.0, EXITING))
        if verdicts:
            name = min(verdicts, key=lambda each: verdicts[each].speed_limit_mps)
            alike = all(each.word == verdicts[name].word for each in verdicts.values())
            return described(verdicts[name], None if alike else name)
        if newest is None:
            return described(Verdict(0.0, STARTING))
        expired = self._paced and self._clock.now_ns() >= newest.scene.expires_ns
        return described(Verdict(0.0, EXPIRED) if expired else verdict_of(newest.scene))

    def _summary(self, drawing: Drawing) -> dict[str, Any]:
        scene, moment = drawing.scene, drawing.moment
        lifetime_ms = (scene.expires_ns - scene.captured_ns) / 1e6 if self._paced else UNPACED_LIFETIME_MS
        ready_ms = (moment.latency_ms or 0) if self._paced else 0
        return {
            "number": moment.number,
            "age_ms": round(ready_ms + (time.monotonic() - moment.at_s) * 1000, 1),
            "lifetime_ms": lifetime_ms,
            "late": ready_ms >= lifetime_ms,
            "faults": scene.faults,
            "fault_text": fault_text(scene),
            "figures": figures(scene),
            "object_count": len(scene.objects),
            "objects": object_rows(scene.objects, OBJECTS_LISTED),
        }


def _page() -> Reply:
    """Its policy lets the page run its own script alone, and reach nothing but this server."""
    page = template("kerbsight.view")
    script = page.partition("<script>")[2].partition("</script>")[0]
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = (
        f"default-src 'none'; script-src 'sha256-{digest}'; style-src 'unsafe-inline'; img-src data:; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    )
    return Reply(page.encode(), "text/html; charset=utf-8", headers={"Content-Security-Policy": policy})


def _number(query: Mapping[str, str], name: str, end: int) -> int:
    text = query.get(name, "0")
    if not (text.isdecimal() and len(text) < 20 and int(text) < end):
        raise InputError(f"{name} must be a whole number below {end}")
    return int(text)


def _form(state: dict[str, Any], pictures: dict[str, bytes]) -> Reply:
    """One answer, so that the pictures and figures are of one scene. Browsers parse it themselves."""
    boundary, chunks = secrets.token_hex(16), []
    parts = [("state", "", json.dumps(state).encode())]
    parts += [
        (name, '; filename="a.jpg"\r\nContent-Type: image/jpeg', data) for name, data in pictures.items()
    ]
    for name, more, data in parts:
        head = f'--{boundary}\r\nContent-Disposition: form-data; name="{name}"{more}\r\n\r\n'
        chunks += [head.encode(), data, b"\r\n"]
    return Reply(
        b"".join([*chunks, f"--{boundary}--\r\n".encode()]), f"multipart/form-data; boundary={boundary}"
    )
