"""Fast-GwcNet, from two images to disparity."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import accumulate

import torch
from torch import Tensor, nn
from torch.nn import functional

from kerbsight_models.gwcnet.aggregation import HOURGLASSES, Aggregation, attention_branch
from kerbsight_models.gwcnet.features import Features, active, conv2d
from kerbsight_models.gwcnet.fusion import ConvexUpsampling, Fusion
from kerbsight_models.gwcnet.sizes import FEATURE_STRIDE, SIZES
from kerbsight_models.gwcnet.volumes import (
    PatchMatching,
    concatenation_volume,
    correlation_volume,
    unit_groups,
)

COSINE_GAIN = 12.0  # from a mean cosine to a score


@dataclass(frozen=True)
class Outputs:
    """All that training supervises. Maps are Bx1xHxW, and in the light size all but `final` are by cell."""

    final: Tensor
    stages: list[Tensor]  # four
    scores: list[Tensor]  # the stages', for each level of the volume
    attention: Tensor | None  # MAPM's scores


class FastGwcNet(nn.Module):
    """Takes two Bx3xHxW images of any size, and gives the left one's disparity as Bx1xHxW."""

    def __init__(
        self,
        size: str = "paper",
        max_disparity: int | None = None,
        s2_attention: bool = True,
        safm: bool = True,
        mapm: bool = True,
    ) -> None:
        super().__init__()
        self.size = shape = SIZES[size]
        self.max_disparity = max_disparity or shape.max_disparity
        self.cell_px = FEATURE_STRIDE * shape.step
        channels, groups = sum(shape.levels), [count // shape.group for count in shape.levels]
        self.features = Features(shape, s2_attention)
        narrow = nn.Conv2d(channels if shape.light else 128, shape.concatenated, 1, bias=False)
        self.narrow = narrow if shape.light else nn.Sequential(active(conv2d(channels, 128)), narrow)
        self.patches = PatchMatching(groups) if mapm else nn.Identity()
        self.attention = attention_branch(sum(groups), shape) if mapm else None
        self.aggregation = Aggregation(sum(groups) + 2 * shape.concatenated, shape)
        guide = shape.fusion if shape.light else 3
        self.guide = active(conv2d(channels, guide, shape.step)) if shape.light else None
        self.fusion = Fusion(HOURGLASSES + 1, guide, shape.fusion) if safm else None
        self.upsampling = ConvexUpsampling(guide, self.cell_px) if shape.light else None

    def forward(self, left: Tensor, right: Tensor) -> Tensor:
        return self.outputs(left, right).final

    def outputs(self, left: Tensor, right: Tensor) -> Outputs:
        (height, width), multiple = left.shape[2:], 4 * self.cell_px
        views = torch.cat([left, right])
        if height % multiple or width % multiple:
            views = functional.pad(views, (0, -width % multiple, 0, -height % multiple), "replicate")
        features = self.features(views.contiguous(memory_format=torch.channels_last))
        scores, attention = self._scores(features)
        stages = [self.regress(each) for each in scores]
        guide = self.guide(features[: len(left)]) if self.guide else views[: len(left)]
        with torch.autocast(left.device.type, enabled=False):  # half precision is too coarse for pixels
            final = self.fusion(torch.cat(stages, 1), guide.float()) if self.fusion else stages[-1]
            final = self.upsampling(final, guide.float()) if self.upsampling else final
        return Outputs(final[..., :height, :width], stages, scores, attention)

    def _scores(self, features: Tensor) -> tuple[list[Tensor], Tensor | None]:
        size, levels = self.size, self.max_disparity // FEATURE_STRIDE
        features = features[:, :, :: size.step]
        left, right = (unit_groups(features, size.group) if size.light else features).chunk(2)
        costs = correlation_volume(left[..., :: size.step], right, size.group, levels, size.step)
        costs = self.patches(costs).contiguous(memory_format=torch.channels_last_3d)
        left, right = self.narrow(features).chunk(2)
        pairs = concatenation_volume(left[..., :: size.step], right, levels, size.step)
        start = COSINE_GAIN * costs.mean(1) if size.light else None
        attention = None
        if self.attention:
            attention = self.attention(costs).squeeze(1)
            attention = start = attention if start is None else start + attention
            pairs = pairs * attention.softmax(1)[:, None]
        volume = torch.cat([costs, pairs], 1).contiguous(memory_format=torch.channels_last_3d)
        scores = self.aggregation(volume)
        return list(accumulate(scores, initial=start))[1:] if size.light else scores, attention

    def regress(self, scores: Tensor) -> Tensor:
        """The expected disparity under the softmax of the scores."""
        scores, fineness = scores.float(), 1 if self.size.light else FEATURE_STRIDE
        if fineness > 1:
            scores = functional.interpolate(scores[:, None], None, fineness, "trilinear").squeeze(1)
        places = torch.arange(scores.shape[1] - 1, -1, -1, dtype=scores.dtype, device=scores.device)
        values = ((places + 0.5) / fineness - 0.5) * FEATURE_STRIDE
        return (scores.softmax(1) * values[:, None, None]).sum(1, keepdim=True)
