"""The 3D networks that turn a volume into a score for each level."""

from __future__ import annotations

from torch import Tensor, nn

from kerbsight_models.gwcnet.features import active
from kerbsight_models.gwcnet.sizes import Size

HOURGLASSES = 3


def conv3d(before: int, after: int, stride: int = 1, kernel: int = 3) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv3d(before, after, kernel, stride, kernel // 2, bias=False), nn.BatchNorm3d(after)
    )


def _doubling(before: int, after: int) -> nn.Sequential:
    return nn.Sequential(nn.ConvTranspose3d(before, after, 3, 2, 1, 1, bias=False), nn.BatchNorm3d(after))


class Hourglass(nn.Module):
    """Four convolutions down and two transposed ones up, with two skips."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.down = nn.ModuleList(
            nn.Sequential(active(conv3d(count, 2 * count, 2)), active(conv3d(2 * count, 2 * count)))
            for count in (width, 2 * width)
        )
        self.up = nn.ModuleList(_doubling(2 * count, count) for count in (width, 2 * width))
        self.skips = nn.ModuleList(conv3d(count, count, kernel=1) for count in (width, 2 * width))

    def forward(self, x: Tensor) -> Tensor:
        half = self.down[0](x)
        half = (self.up[1](self.down[1](half)) + self.skips[1](half)).relu()
        return (self.up[0](half) + self.skips[0](x)).relu()


class _ChannelSum(nn.Linear):
    """A 1x1x1 convolution whose gradient stays channels-last, which trains faster on a CPU."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.movedim(1, -1)).movedim(-1, 1)


def head(size: Size) -> nn.Module:
    """From the aggregation's channels to one."""
    if size.light:
        return _ChannelSum(size.width, 1, bias=False)
    last = nn.Conv3d(size.width, 1, 3, padding=1, bias=False)
    return nn.Sequential(active(conv3d(size.width, size.width)), last)


def attention_branch(groups: int, size: Size) -> nn.Module:
    """From the patch volume to the scores whose softmax filters the concatenation volume."""
    return nn.Sequential(active(conv3d(groups, size.width)), Hourglass(size.width), head(size))


class Aggregation(nn.Module):
    """Two convolutions and three hourglasses, with scores after each of the four."""

    def __init__(self, channels: int, size: Size) -> None:
        super().__init__()
        first = nn.Sequential(active(conv3d(channels, size.width)), active(conv3d(size.width, size.width)))
        self.stages = nn.ModuleList([first, *(Hourglass(size.width) for _ in range(HOURGLASSES))])
        self.heads = nn.ModuleList(head(size) for _ in self.stages)

    def forward(self, volume: Tensor) -> list[Tensor]:
        scores = []
        for stage, to_scores in zip(self.stages, self.heads, strict=True):
            volume = stage(volume)
            scores.append(to_scores(volume).squeeze(1))
        return scores
