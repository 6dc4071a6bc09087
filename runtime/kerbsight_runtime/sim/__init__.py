"""A seeded renderer of streets that gives stereo pairs with exact disparity and geometry."""

from kerbsight_runtime.sim.camera import IDEAL_SENSOR, Pose, Rendering, Sensor, camera_in_world, render
from kerbsight_runtime.sim.solids import (
    blank,
    box,
    ground,
    kerb,
    pole,
    puddle,
    ramp,
    stairs_down,
    terrace,
    wall,
)
from kerbsight_runtime.sim.street import pavement
from kerbsight_runtime.sim.world import CLEAR_SKY, CLOUDY_SKY, OVERCAST_SKY, Kind, Material, Sky, Solid, World

__all__ = [
    "CLEAR_SKY",
    "CLOUDY_SKY",
    "IDEAL_SENSOR",
    "OVERCAST_SKY",
    "Kind",
    "Material",
    "Pose",
    "Rendering",
    "Sensor",
    "Sky",
    "Solid",
    "World",
    "blank",
    "box",
    "camera_in_world",
    "ground",
    "kerb",
    "pavement",
    "pole",
    "puddle",
    "ramp",
    "render",
    "stairs_down",
    "terrace",
    "wall",
]
