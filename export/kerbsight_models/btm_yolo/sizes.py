"""The widths of BTM-YOLO's layers. A tuple of four runs over the strides 4, 8, 16 and 32."""

from __future__ import annotations

from dataclasses import dataclass

STRIDES = (4, 8, 16, 32)
ANCHOR_SIDES_PX = (12, 32, 88, 240)
ANCHOR_SHAPES = ((1, 1), (1.5, 1 / 1.5), (1 / 1.5, 1.5))


@dataclass(frozen=True)
class Size:
    stem: tuple[tuple[int, int], ...]  # width and stride
    inner: tuple[int, ...]  # within the backbone's blocks
    backbone: tuple[int, ...]
    neck: tuple[int, ...]
    chain: int  # the 3x3 convolutions in a block
    compressed: int  # OVRAFE's Cm
    kernel: int  # OVRAFE's kj


SIZES = {
    "paper": Size(
        stem=((32, 1), (64, 2), (64, 1), (128, 2)),
        inner=(64, 128, 256, 256),
        backbone=(256, 512, 1024, 1024),
        neck=(64, 128, 256, 512),
        chain=4,
        compressed=64,
        kernel=5,
    ),
    "edge": Size(
        stem=((16, 2), (32, 2)),
        inner=(16, 32, 48, 64),
        backbone=(32, 64, 96, 128),
        neck=(16, 32, 64, 64),
        chain=2,
        compressed=16,
        kernel=3,
    ),
}
