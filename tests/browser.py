"""Headless Chromium, driven through its debugging pipe."""

import base64
import json
import os
import select
import signal
import subprocess
from contextlib import suppress

from doubles import eventually

FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --disable-extensions --hide-scrollbars --remote-debugging-pipe"
)
DESKTOP, PHONE = (1440, 900), (390, 844)
TIMEOUT_S = 120


class Browser:
    def __init__(self, program, profile):
        flags = [*FLAGS.split(), f"--user-data-dir={profile}", *["--no-sandbox"] * (os.geteuid() == 0)]
        self._process = subprocess.Popen(
            ["sh", "-c", 'exec "$@" 3<&0 4>&1 <&- >/dev/null 2>&1', "sh", program, *flags, "about:blank"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            start_new_session=True,
        )
        self._unread, self._calls, self._session = b"", 0, {}
        self.complaints = []  # exceptions, and whatever the page's policy blocked
        eventually(self._tab, TIMEOUT_S)
        self._session = self.call("Target.attachToTarget", targetId=self._tab(), flatten=True)
        self.call("Runtime.enable")
        self.call("Log.enable")

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self._process.stdin.close()  # which ends it
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(10)
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        self._process.stdout.close()

    def call(self, method, **params):
        self._calls += 1
        request = {"id": self._calls, "method": method, "params": params, **self._session}
        self._process.stdin.write(json.dumps(request).encode() + b"\0")
        while (message := self._next()).get("id") != self._calls:
            blocked = message.get("params", {}).get("entry", {}).get("source") == "security"
            if blocked or message.get("method") == "Runtime.exceptionThrown":
                self.complaints.append(message["params"])
        assert "error" not in message, message
        return message["result"]

    def open(self, url, size=DESKTOP):
        self.resize(size)
        self.call("Page.navigate", url=url)
        self.until("document.readyState === 'complete' && location.href !== 'about:blank'")

    def resize(self, size, scale=1):
        screen = {"width": size[0], "height": size[1], "deviceScaleFactor": scale, "mobile": size == PHONE}
        self.call("Emulation.setDeviceMetricsOverride", **screen)

    def value(self, expression):
        return self.call("Runtime.evaluate", expression=expression, returnByValue=True)["result"].get("value")

    def text(self, selector):
        return self.value(f"document.querySelector({json.dumps(selector)})?.textContent")

    def until(self, expression):
        wait = (
            f"new Promise(done => (function look() {{ ({expression}) ? done() : setTimeout(look, 30) }})())"
        )
        timed = f"Promise.race([{wait}, new Promise((_, fail) => setTimeout(fail, {TIMEOUT_S * 500}))])"
        answer = self.call("Runtime.evaluate", expression=timed, awaitPromise=True)
        assert "exceptionDetails" not in answer, (expression, self.value("document.body.innerText"))

    def screenshot(self, **options):
        return base64.b64decode(self.call("Page.captureScreenshot", **options)["data"])

    def _tab(self):
        targets = self.call("Target.getTargets")["targetInfos"]
        return next((each["targetId"] for each in targets if each["type"] == "page"), None)

    def _next(self):
        while b"\0" not in self._unread:
            assert select.select([self._process.stdout], [], [], TIMEOUT_S)[0], "Chromium does not answer"
            data = self._process.stdout.read(2**20)
            assert data, "Chromium has ended"
            self._unread += data
        message, _, self._unread = self._unread.partition(b"\0")
        return json.loads(message)
