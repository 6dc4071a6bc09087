"""The network's two sizes."""

from __future__ import annotations

from dataclasses import dataclass

FEATURE_STRIDE = 4  # image pixels to one of the features, and to one level of the volume


@dataclass(frozen=True)
class Size:
    stem: int  # channels at half resolution
    stem_blocks: int
    levels: tuple[int, int, int]  # channels of the three feature maps
    level_blocks: tuple[int, int, int]
    group: int  # channels in one group of the correlation
    concatenated: int  # channels of each view in the concatenation volume
    width: int  # channels of the aggregation
    fusion: int  # channels of SAFM
    max_disparity: int
    light: bool  # cosine costs at every second feature, which each stage only corrects

    @property
    def step(self) -> int:
        """Features to one cell of the volume, along the image's axes."""
        return 2 if self.light else 1


SIZES = {
    "paper": Size(32, 3, (64, 128, 128), (16, 3, 3), 8, 12, 32, 16, 192, light=False),
    "edge": Size(8, 0, (16, 16, 16), (1, 1, 1), 4, 2, 8, 16, 128, light=True),
}
