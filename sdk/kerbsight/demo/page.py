"""Fills page.html with a trip's pictures and figures."""

from __future__ import annotations

import base64
import json
import math
import platform
from typing import Any

from kerbsight.demo.drive import SPEED_MPS, Trip
from kerbsight.draw.captions import figures
from kerbsight.view.health import described
from kerbsight.view.pages import jpegs, template
from kerbsight_bridge.mavlink.distances import CLOCKWISE
from kerbsight_runtime.base.clock import NS_PER_S
from kerbsight_runtime.mapping.ranges import verdict_of
from kerbsight_runtime.types.faults import EXPIRED
from kerbsight_runtime.types.scene import Scene
from kerbsight_runtime.types.verdict import Verdict


def render_page(trip: Trip) -> str:
    snapshots = [_snapshot(trip, scene) for scene in trip.snapshots]
    data = {
        "report": trip.report,
        "messages": trip.message_counts,
        "machine": f"{platform.system()} {platform.machine()}",
        "size": trip.rig.size,
        "speed_mps": SPEED_MPS,
        "bumper_m": trip.vehicle.length_m / 2,
        "snapshots": snapshots,
    }
    page = template("kerbsight.demo")
    for name, picture in snapshots[0]["pictures"].items():  # so that a viewer without scripts shows one frame
        page = page.replace(f"__{name.upper()}__", picture)
    return page.replace("__DATA__", json.dumps(data).replace("<", "\\u003c"))


def _snapshot(trip: Trip, scene: Scene) -> dict[str, Any]:
    distances = (each for each in trip.messages if each.get_type() == "OBSTACLE_DISTANCE")
    message = next((each for each in distances if each.time_usec == scene.captured_ns // 1000), None)
    return {
        "time_s": (scene.captured_ns - trip.snapshots[0].captured_ns) / NS_PER_S,
        "faults": scene.faults,
        "verdict": described(verdict_of(scene) if message else Verdict(0.0, EXPIRED)),
        "figures": figures(scene),
        "free_m": scene.free_m,
        "obstacles_m": [
            None if math.isnan(each) else each for each in scene.sectors.range_m[CLOCKWISE].tolist()
        ],
        "message": message.to_dict() if message else None,
        "pictures": {
            name: "data:image/jpeg;base64," + base64.b64encode(jpeg).decode()
            for name, jpeg in jpegs(scene, trip.vehicle, 0, trip.rig.size).items()
        },
    }
