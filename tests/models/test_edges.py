import numpy as np
import pytest

from conftest import library
from kerbsight_runtime.stereo import edges, reference
from kerbsight_runtime.stereo.tuning import ONE

torch = library("torch")

from kerbsight_models.edges import twin  # noqa: E402
from kerbsight_models.edges.network import EdgeNetwork  # noqa: E402
from kerbsight_models.edges.pack import packed  # noqa: E402
from kerbsight_models.edges.task import weights_for  # noqa: E402
from kerbsight_models.stereo_data.rendered import rendered_pair  # noqa: E402


@pytest.mark.parametrize("banded", [False, True])
def test_the_filters_analytic_gradients_agree_with_numerical_ones(banded):
    torch.manual_seed(0)
    cost = torch.rand(1, 3, 4, 4, dtype=torch.float64).mul(9).requires_grad_()
    weights = torch.rand(1, 2, 3, 4, dtype=torch.float64).requires_grad_()
    first = torch.randint(0, 14, (1, 3, 4)) if banded else None
    assert torch.autograd.gradcheck(lambda *both: twin.smoothed(*both, first), (cost, weights))


def test_the_twin_picks_what_the_matcher_picks():
    pair = rendered_pair(3, (240, 8))  # so few rows that each strip spans them all
    weights, views = (
        reference.edge_weights(pair.left),
        (reference.View(pair.left), reference.View(pair.right)),
    )
    coarse, fine = (torch.from_numpy(cost[None].copy()) for cost in twin.raw_costs(pair.left, pair.right, 48))
    maps = torch.from_numpy(np.array(weights)[None] / ONE).float()

    level = twin.smoothed(coarse.float(), maps).argmin(-1)
    assert np.mean(abs(32 * level[0].numpy() - reference.search(*views, 24, *weights)[0]) <= 16) > 0.98
    costs, first = twin.refined(fine, maps, 2 * level)
    theirs, _ = reference.refine(*views, 32 * level[0].numpy(), 48, *weights)
    assert np.mean(abs(16 * (first + costs.argmin(-1))[0].numpy() - theirs) <= 8) > 0.85


def test_the_integer_network_follows_the_float_one():
    torch.manual_seed(0)
    network, image = EdgeNetwork(edges.WIDTHS), rendered_pair(1, (150, 70)).left
    for head in network.heads.parameters():
        torch.nn.init.normal_(head, std=0.15)
    for ours, theirs in zip(
        edges.learned_weights(image, packed(network)), weights_for(network, image), strict=True
    ):
        assert theirs.std() > 0.05
        assert np.abs(ours / ONE - theirs).mean() < 0.02


def test_the_recipe_trains_and_exports(cli, tmp_path):
    changes = ["options.train=[{rendered: 2}]", "options.validation=[{rendered: 1}]", "validations=1"]
    sets = [word for change in changes for word in ("--set", change)]
    done = cli("train", "stereo-edges", "--out", tmp_path / "run", "--steps", 2, "--threads", 1, *sets)
    assert done.returncode == 0, done.stderr
    done = cli("export", tmp_path / "run", "--out", tmp_path / "edges.onnx")
    assert done.returncode == 0, done.stderr
