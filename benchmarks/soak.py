"""A long live run with faults injected: does anything leak, and is anything ever called clear wrongly?

    python benchmarks/soak.py [--minutes 30]

The camera looks at a wall, whose range is the most that any scene or message may call free. The detector, the
tracker, a log, the live view with a viewer, and a link to each kind of controller all run.
"""

from __future__ import annotations

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

import _test_support  # noqa: F401
from bridge_rig.bench import Station, stations
from bridge_rig.robot import WALL_M, Faults, running
from faults import FAULTS
from targets import judged, print_targets

INJECTED = [name for name in FAULTS if name not in ("SIGSTOP", "SIGKILL", "SIGTERM", "exception")]
FAULT_S, REST_S = 2.0, 4.0
WARM_UP_ROUNDS = 3  # of all faults
BLIND_AFTER_NS = 250_000_000
FPS = 15


def robot(addresses: Sequence[str], log: str) -> None:
    """The pipeline's process. It obeys stdin, and answers each line with its verdicts so far."""
    from kerbsight_runtime.types.scene import AHEAD

    faults, stats, since_ns = Faults(), Counter(), [0]

    def obey(url: str) -> None:
        print(json.dumps({"url": url}), flush=True)
        for line in sys.stdin:
            since_ns[0], faults.now = time.monotonic_ns(), line.strip()
            print(json.dumps(stats), flush=True)
        faults.now = "over"

    with running([*addresses, f"jsonl:{log}"], faults, FPS, wall=True, view_address=0) as pipeline:
        threading.Thread(target=obey, args=(pipeline.view.url,), daemon=True).start()
        for scene in pipeline:
            fault, sectors = faults.now, scene.sectors
            blinding = fault.startswith("camera") or fault in ("depth throws", "depth gives NaN")
            blind = blinding and scene.captured_ns > since_ns[0] + BLIND_AFTER_NS
            free_ahead_m = sectors.clear_m * np.cos(sectors.bearing_rad)
            stats["scenes"] += 1
            stats["blind"] += blind
            stats["measured"] += bool(sectors.clear_m[AHEAD] > 0)
            stats["false_clear"] += bool(free_ahead_m.max() > (0 if blind else 1.05 * WALL_M))
            if fault == "over":
                return


def footprint(pid: int) -> dict[str, float]:
    status = Path(f"/proc/{pid}/status").read_text()
    memory_kb, threads = (int(re.findall(rf"{key}:\s+(\d+)", status)[0]) for key in ("VmRSS", "Threads"))
    return {"mb": memory_kb / 1024, "threads": threads, "descriptors": len(os.listdir(f"/proc/{pid}/fd"))}  # noqa: PTH208


def inject(process: subprocess.Popen, bench: Sequence[Station], fault: str, on: bool) -> dict:
    if fault.startswith("link"):
        for wire in (each.wire for each in bench if each.wire):
            wire.choke(on) if fault == "link full" else wire.plug(not on)
    process.stdin.write(f"{fault if on else 'none'}\n".encode())
    return json.loads(process.stdout.readline())


def soak(minutes: float) -> list[dict]:
    with stations() as bench, tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, __file__, "--robot", f"{folder}/log.jsonl", *(x.address for x in bench)]
        with subprocess.Popen(command, stdin=-1, stdout=-1, stderr=subprocess.DEVNULL, bufsize=0) as process:
            url, rounds = json.loads(process.stdout.readline())["url"], []
            end_s, drove_blind = time.monotonic() + 60 * minutes, 0
            while time.monotonic() < end_s or len(rounds) <= WARM_UP_ROUNDS:
                for fault in INJECTED:
                    inject(process, bench, fault, True)
                    time.sleep(FAULT_S)
                    if FAULTS[fault] == "stop":
                        drove_blind += any(each.receiver.drives(time.monotonic_ns()) for each in bench)
                    stats = inject(process, bench, fault, False)
                    urllib.request.urlopen(url + "frame", timeout=30).read()
                    time.sleep(REST_S)
                time.sleep(REST_S)
                driving = sum(each.receiver.drives(time.monotonic_ns()) for each in bench)
                rounds.append(footprint(process.pid))
                print(rounds[-1], stats, f"{driving} of {len(bench)} receivers drive again", flush=True)
            process.stdin.close()
    warm, last = rounds[WARM_UP_ROUNDS - 1], rounds[-1]
    return judged(
        [
            ("Growth after warm-up, MB", max(x["mb"] for x in rounds[WARM_UP_ROUNDS:]) - warm["mb"], "<=", 5),
            ("More threads", last["threads"] - warm["threads"], "<=", 0),
            ("More descriptors", last["descriptors"] - warm["descriptors"], "<=", 0),
            ("Scenes with a false clear", stats["false_clear"], "<=", 0),
            ("Faults through which a receiver drove", drove_blind, "<=", 0),
            ("Share of scenes that measured", stats["measured"] / stats["scenes"], ">=", 0.5),
        ]
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--robot", nargs="+", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.robot:
        robot(options.robot[1:], options.robot[0])
        return 0
    print_targets(rows := soak(options.minutes))
    return 0 if all(row["met"] for row in rows) else 3


if __name__ == "__main__":
    sys.exit(main())
