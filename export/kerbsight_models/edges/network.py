"""The multi-scale edge network: from the left image to the two maps of smoothing weights."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from kerbsight_models.edges.pyramid import Pyramid
from kerbsight_runtime.stereo.edges import CAPS, SHAPE
from kerbsight_runtime.stereo.pyramid import ACTIVATION


def step_input(step: Tensor) -> Tensor:
    return (step.sqrt() - 2) / 2.5


def grey_input(grey: Tensor) -> Tensor:
    return grey.sqrt() / 8 - 1.2


class EdgeNetwork(Pyramid):
    """Bx3xHxW BGR levels from 0 to 255, in; the Bx2 weights of the searched cells out."""

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__(SHAPE._replace(widths=tuple(widths)))
        # This is nearly the weights that image gradients give.
        self.start_from(torch.tensor([[1, 0, 0], [0, 0.7, 0]]), torch.tensor([-1.4, -1]))
        self.caps: Tensor
        self.register_buffer("caps", torch.tensor(CAPS)[:, None, None], persistent=False)

    def forward(self, image: Tensor) -> Tensor:
        """The paper's exp(-E), for an edge strength E that is positive."""
        return self.caps * torch.sigmoid(-self.maps(_cell_features(image)))

    def tables(self) -> list[Tensor]:
        return [ACTIVATION * form(torch.arange(256.0)) for form in (step_input, grey_input)]


def _cell_features(image: Tensor) -> Tensor:
    """For each searched cell: the colour steps from the one on its left and the one above, and its grey."""
    rows = functional.pad(functional.avg_pool2d(image, (2, 1), (4, 1)), (1, 1, 0, 0), "replicate")
    colour = (rows[..., :-3:2] + 3 * (rows[..., 1:-2:2] + rows[..., 2:-1:2]) + rows[..., 3::2]) / 8
    padded = functional.pad(colour, (1, 0, 1, 0), "replicate")
    steps = [(colour - other).abs().amax(1) for other in (padded[..., 1:, :-1], padded[..., :-1, 1:])]
    grey = (colour[:, 0] + 2 * colour[:, 1] + colour[:, 2]) / 4
    return torch.stack([*map(step_input, steps), grey_input(grey)], 1)
