import email
import http.client
import json
import socket
import threading
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from types import SimpleNamespace
from urllib.parse import urlsplit

import cv2
import numpy as np
import pytest

import kerbsight as ks
from browser import PHONE, Browser
from doubles import MS, busy_scene, eventually, write_sequence
from kerbsight.view import address, live, server
from kerbsight_runtime.base.clock import MonotonicClock
from kerbsight_runtime.base.metrics import ChannelStats, Metrics
from kerbsight_runtime.types.faults import STALLED
from kerbsight_runtime.types.frame import Frame
from kerbsight_runtime.types.protocols import CaptureStatus
from kerbsight_runtime.types.reasons import Reason
from kerbsight_runtime.types.scene import View
from kerbsight_runtime.types.verdict import Problem, Verdict

RIG = ks.StereoRig.ideal((160, 100), 1.5, 0.1)
MARKUP = "<img src=x onerror=document.title='ran'></script>"
SECRET = "hunter2"


@pytest.fixture(autouse=True)
def no_token(monkeypatch, tmp_path):
    monkeypatch.setenv("KERBSIGHT_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv(address.TOKEN_VARIABLE, raising=False)


class Run:
    """A view of two cameras, fed by hand."""

    def __init__(self, where):
        status = CaptureStatus(last_error=f"rtsp://admin:{SECRET}@camera/ refused")
        names = f"rtsp://admin:{SECRET}@camera/left", MARKUP
        sources = [SimpleNamespace(name=name, live=True, rig=RIG, status=status) for name in names]
        self.metrics, self.clock = Metrics(), MonotonicClock()
        self.output = self.metrics.outputs[f"{MARKUP}?password={SECRET}"] = ChannelStats()
        self.workers = []
        self.view = live.LiveView(where, sources, ks.Vehicle(), self.metrics, ["front", None], self.workers)
        self.view.open(self.clock, paced=True)
        self.port = urlsplit(self.view.url).port

    def offer(self, lifetime_ms=60_000, age_ms=20, faults=(), shades=(200, 90), limit=(1.5, None)):
        scene, captured_ns = busy_scene(), self.clock.now_ns() - age_ms * MS
        frames = [Frame(np.full((100, 160), shade, np.uint8), None, captured_ns, 0) for shade in shades]
        self.output.done += 1
        scene = replace(
            scene,
            captured_ns=captured_ns,
            expires_ns=captured_ns + lifetime_ms * MS,
            faults=faults,
            free_m=9.6,
            speed_limit_mps=limit[0],
            limit_reason=limit[1],
            objects=replace(scene.objects, class_names=("car", MARKUP, "person")),
            views=tuple(View(index, frame) for index, frame in enumerate(frames)),
        )
        self.view.offer(None, scene)

    def add_controller(self, name, verdict):
        self.metrics.outputs[name] = ChannelStats()
        output = SimpleNamespace(name=name, controller=True)
        self.workers.append(SimpleNamespace(output=output, verdict=lambda: verdict))

    def get(self, target, method="GET", **headers):
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            connection.request(method, target, headers={k.replace("_", "-"): v for k, v in headers.items()})
            reply = connection.getresponse()
            return reply.status, reply.getheader("Content-Type"), reply.read()

    def frame(self, query=""):
        status, kind, body = self.get(f"/frame?{query}")
        assert status == 200, body
        form = email.message_from_bytes(f"Content-Type: {kind}\r\n\r\n".encode() + body)
        parts = {
            part.get_param("name", header="Content-Disposition"): part.get_payload(decode=True)
            for part in form.get_payload()
        }
        state = json.loads(parts.pop("state"))
        return state, {name: cv2.imdecode(np.frombuffer(data, np.uint8), 1) for name, data in parts.items()}

    def connect(self):
        return socket.create_connection(("127.0.0.1", self.port), timeout=60)


@contextmanager
def running(where=0):
    run = Run(where)
    with closing(run.view):
        yield run


@pytest.fixture
def run(monkeypatch):
    monkeypatch.setattr(live, "PATIENCE_S", 0.02)
    with running() as run:
        yield run


@pytest.fixture
def drawn(monkeypatch):
    """The thread of each drawing."""
    threads, draw = [], live.jpegs
    monkeypatch.setattr(live, "jpegs", lambda *all: threads.append(threading.current_thread()) or draw(*all))
    return threads


def test_nothing_is_drawn_until_it_is_asked_for_and_viewers_share_it(run, drawn):
    assert run.frame()[0]["scene"] is None
    for _ in range(live.LATENCIES_KEPT + 50):
        run.offer()
    assert run.get("/health.json")[0] == 200 and not drawn
    state, pictures = run.frame()
    assert set(pictures) == {"camera", "depth", "map"} and len(state["latencies"]) == live.LATENCIES_KEPT
    assert run.frame()[1].keys() == pictures.keys()
    state, pictures = run.frame(f"after={state['scene']['number']}")
    assert not pictures and not state["latencies"]
    assert len(drawn) == 1 and drawn[0] is not threading.current_thread()


def test_one_thread_draws_for_every_request(run, drawn):
    for _ in range(3):
        run.offer()
        run.frame()
    assert len(drawn) == 3 and len(set(drawn)) == 1


def test_each_camera_has_its_own_picture_and_faults(run):
    run.offer(faults=("black", "camera1:black", "detector_stale"))
    for camera, shade in enumerate((200, 90)):
        state, pictures = run.frame(f"camera={camera}")
        assert np.median(pictures["camera"]) == pytest.approx(shade, abs=2)
    assert [each["faults"] for each in state["cameras"]] == [[], ["black"]]


def test_a_drawing_that_hangs_or_fails_does_not_reach_the_loop(run, monkeypatch, caplog):
    entered, gate, answers = threading.Event(), threading.Event(), []

    def hang(*_):
        entered.set()
        gate.wait()
        raise ValueError("no ink")

    monkeypatch.setattr(live, "jpegs", hang)
    run.offer()
    viewer = threading.Thread(target=lambda: answers.append(run.get("/frame")[0]))
    viewer.start()
    entered.wait()
    run.offer()
    assert json.loads(run.get("/health.json")[2])["scene"]["number"] == 2
    gate.set()
    viewer.join()
    assert answers == [500] and "no ink" in caplog.text


def test_no_password_is_served(run):
    run.output.last_error = f"cannot reach tcp://me:{SECRET}@controller"
    run.offer()
    for target in ("/frame", "/health.json"):
        body = run.get(target)[2]
        assert SECRET.encode() not in body and body.count(b"***") == 5


@pytest.mark.parametrize(
    ("target", "options", "status"),
    [
        ("/", {"Host": "localhost:9999"}, 200),  # through a tunnel
        ("/", {"Host": "[::1]:80"}, 200),
        ("/", {"Sec_Fetch_Site": "cross-site"}, 200),  # a link
        ("/", {"Host": "rebound.example"}, 403),
        ("/frame", {"Host": "127.0.0.1.example"}, 403),
        ("/health.json", {"Host": "localhost.example:8750"}, 403),
        ("/frame", {"Host": "["}, 403),
        ("/frame", {"Host": ""}, 403),
        ("/frame", {"Sec_Fetch_Site": "cross-site"}, 403),
        ("/", {"method": "POST"}, 501),
        ("/../page.html", {}, 404),
        ("/frame?camera=2", {}, 400),
        ("/frame?camera=-1", {}, 400),
        ("/frame?after=" + "9" * 5000, {}, 400),
    ],
    ids=lambda value: str(value)[:30],
)
def test_requests(run, target, options, status):
    assert run.get(target, **options)[0] == status


def test_the_default_is_loopback_and_moves_to_a_free_port(run, monkeypatch):
    monkeypatch.setattr(address, "DEFAULT_PORT", run.port)
    with running(None) as other:
        assert other.view.urls == [f"http://127.0.0.1:{other.port}/"] and other.port != run.port
    with pytest.raises(ks.InputError, match="cannot listen: Address already in use"):
        Run(f"localhost:{run.port}")


def test_beyond_loopback_everything_needs_the_token():
    with running("0.0.0.0:0") as run:
        query = urlsplit(run.view.url).query
        assert len(query) > 26 and query in run.view.announcement
        for path in ("/", "/frame", "/health.json"):
            assert [run.get(f"{path}?{each}")[0] for each in ("", "token=%ff", query[:-1])] == [403] * 3
        assert run.get(f"/health.json?{query}", Host="robot.local")[0] == 200


def test_the_token_outlasts_a_run_in_a_file_that_only_its_owner_reads(tmp_path, caplog, monkeypatch):
    def token():
        return urlsplit(address.Address("0.0.0.0").urls(1)[0]).query

    first, file = token(), tmp_path / "cache" / address.TOKEN_FILE
    assert token() == first and file.stat().st_mode & 0o777 == 0o600
    file.chmod(0o644)
    assert first != token() == token()
    monkeypatch.setenv("KERBSIGHT_CACHE", str(file))
    assert token() != token() and "lasts for this run only" in caplog.text


def test_the_first_line_is_the_lowest_limit_that_a_controller_was_sent(run):
    def verdict():
        found = json.loads(run.get("/health.json")[2])["verdict"]
        return found["word"], found["reason"] and found["reason"]["word"], found["controller"]

    assert verdict() == ("STOP", "starting", None)
    run.offer(limit=(0.4, Reason.KERB))
    assert verdict() == ("SLOW", "kerb", None)
    run.offer(lifetime_ms=10)
    assert verdict() == ("STOP", "expired", None)
    run.offer()
    run.add_controller("first", Verdict(1.5))
    assert verdict() == ("GO", None, None)
    run.add_controller("second", Verdict(0, Problem("no heartbeat", "It is silent", "check it")))
    assert verdict() == ("STOP", "no heartbeat", "second")


def test_a_token_of_the_users_counts_on_loopback_and_is_not_printed(monkeypatch):
    monkeypatch.setenv(address.TOKEN_VARIABLE, f"{SECRET} & sixteen+letters")
    with running() as run:
        assert SECRET not in run.view.announcement
        assert [run.get(each)[0] for each in ("/", f"/?{urlsplit(run.view.url).query}")] == [403, 200]
    monkeypatch.setenv(address.TOKEN_VARIABLE, SECRET)
    with pytest.raises(ks.InputError, match="at least 16"):
        Run(0)


@pytest.mark.parametrize("given", [0, "0", ":0", " LOCALHOST:0 ", "http://127.0.0.1:0/"])
def test_addresses_as_users_type_them(given):
    with address.Address(given).listen() as listener:
        assert listener.getsockname()[0] == "127.0.0.1"


@pytest.mark.parametrize(
    "given", ["", ":", -1, 65536, "localhost:http", "https://localhost", f"a:{SECRET}@b/c"]
)
def test_bad_addresses(given):
    with pytest.raises(ks.InputError, match="expected PORT or HOST:PORT") as caught:
        address.Address(given)
    assert SECRET not in str(caught.value)


def test_connections_are_bounded_and_idle_ones_give_way(monkeypatch):
    monkeypatch.setattr(server, "MAX_CONNECTIONS", 3)
    monkeypatch.setattr(server, "IDLE_S", 1000)
    monkeypatch.setattr(server, "TIMEOUT_S", 1000)
    before = set(threading.enumerate())
    with ExitStack() as clients:
        with running() as run:
            idle = [clients.enter_context(run.connect()) for _ in range(3)]
            assert clients.enter_context(run.connect()).recv(99).startswith(b"HTTP/1.1 503")
            monkeypatch.setattr(server, "IDLE_S", 0)
            assert run.get("/")[0] == 200 and idle[0].recv(1) == b""
        assert idle[1].recv(1) == b""
        eventually(lambda: set(threading.enumerate()) <= before)


def test_an_endless_request_is_cut_off(run):
    with pytest.raises(ConnectionError):
        run.get("/", Cookie="x" * server.MAX_REQUEST_BYTES)
    assert run.get("/", Cookie="x" * 8000)[0] == 200


def test_a_config_turns_the_view_on_and_off(tmp_path):
    write_sequence(tmp_path / "drive")
    for keys, shown in (("view_address: 0", True), ("view_address: 0\nview: no", False), ("", False)):
        (tmp_path / "robot.yaml").write_text(f"cameras: [{{source: drive}}]\n{keys}\n")
        with ks.Pipeline.from_file(tmp_path / "robot.yaml") as pipeline:
            assert len(list(pipeline)) == 4 and not pipeline.paced and bool(pipeline.view) == shown
            if shown:
                with closing(http.client.HTTPConnection(urlsplit(pipeline.view.url).netloc)) as connection:
                    connection.request("GET", "/health.json")
                    state = json.load(connection.getresponse())
                assert state["scene"]["number"] == 4 and "stereo" in state["stages_ms"]


def test_a_file_that_is_only_watched_is_paced(cli, tmp_path):
    done = cli("run", "--source", write_sequence(tmp_path / "drive"), "--view-address", 0, "--json")
    assert json.loads(done.stdout)["paced"] and "Live view: http://127.0.0.1:" in done.stderr


def test_the_page_in_a_browser(program, tmp_path, monkeypatch):
    def shows(word, text=""):
        """Gives whether the pictures are greyed."""
        browser.until(
            f"byId('status').textContent === '{word}' && byId('reason').textContent.includes('{text}')"
        )
        return browser.value("getComputedStyle(byId('camera')).filter") != "none"

    shade = "byId('camera').getContext('2d').getImageData(600, 380, 1, 1).data[0]"
    with Browser(program("chromium"), tmp_path) as browser:
        with running("0.0.0.0:0") as run:
            browser.open(run.view.urls[-1], PHONE)
            assert shows("STOP", "There is no scene yet")
            run.offer()
            browser.until(f"{shade} === 200")
            assert not shows("GO", "Up to 1.5 m/s") and "Free ahead9.6 m" in browser.text("#figures")
            assert browser.text("#health").count(MARKUP) == 2 and MARKUP in browser.text("#objects")
            assert browser.value("[document.images.length, document.documentElement.scrollWidth]") == [0, 390]
            assert browser.text("#cameras") == "frontCamera 1" and "front: rtsp" in browser.text("#health")
            browser.value("byId('cameras').children[1].click()")
            browser.until(f"{shade} === 90")

            run.offer(faults=("stalled", "camera1:stalled"), shades=[200], limit=(0, STALLED))
            assert not shows("STOP", "No new frame came before the last one expired: check the cable")
            browser.until("document.querySelector('#health [data-tone=bad]')?.textContent.includes('No new')")
            run.offer(limit=(0.3, Reason.NEVER_SEEN))
            assert not shows("SLOW", "Up to 0.3 m/s. The way just ahead was never in view")
            run.offer(lifetime_ms=20)
            browser.until("byId('run').textContent.includes('no scene for')")
            assert shows("STOP", "The last scene expired")
            run.offer()
            run.add_controller("autopilot", Verdict(1.5, None, (Problem("lost", "It has died", "check it"),)))
            browser.until("byId('warning').textContent.includes('It has died: check it.')")
            assert not shows("GO") and browser.value("document.body.dataset.tone") == "warn"
            assert browser.value("byId('health').getBoundingClientRect().bottom") < PHONE[1] - 200
            browser.until("byId('spread').textContent.includes('median')")
            with run.view._pen:  # the board freezes, and the browser's clock runs on
                browser.value("const real = Date.now; Date.now = () => real() + 120000")
                assert shows("Stale", "No word from the run")
            run.offer()
            browser.until("!document.body.classList.contains('stale')")
            monkeypatch.setattr(live, "FAREWELL_S", 1.5)
        assert shows("Stopped") and browser.text(".picture span") == "Stopped"

        with running(f"0.0.0.0:{run.port}") as run:
            run.offer()
            assert not shows("GO")
            run.view._server.close()  # as a crash does
            assert shows("Disconnected")  # though its last scene has not expired
            monkeypatch.setattr(live, "FAREWELL_S", 0)
        assert not browser.complaints
