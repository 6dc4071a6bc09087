import numpy as np
import pytest

import kerbsight as ks
from conftest import library
from kerbsight_runtime.stereo import edges, polish, reference
from kerbsight_runtime.stereo.matcher import StereoMatcher
from kerbsight_runtime.stereo.tuning import ONE, TUNING

torch = library("torch")

from kerbsight_models.edges import twin  # noqa: E402
from kerbsight_models.edges.network import EdgeNetwork  # noqa: E402
from kerbsight_models.edges.pack import packed  # noqa: E402
from kerbsight_models.edges.polish import PolishNetwork, Spread  # noqa: E402
from kerbsight_models.edges.task import weights_for  # noqa: E402
from kerbsight_models.stereo_data.rendered import rendered_pair  # noqa: E402
from kerbsight_models.training.result import load_result  # noqa: E402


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
    network, image = EdgeNetwork(edges.SHAPE.widths), rendered_pair(1, (150, 70)).left
    for head in network.heads.parameters():
        torch.nn.init.normal_(head, std=0.15)
    for ours, theirs in zip(
        edges.learned_weights(image, packed(network)), weights_for(network, image), strict=True
    ):
        assert theirs.std() > 0.05
        assert np.abs(ours / ONE - theirs).mean() < 0.02


def test_the_spreads_gradients_are_the_numerical_ones():
    torch.manual_seed(0)
    values, ties = (torch.rand(5, n, 3, dtype=torch.float64).requires_grad_() for n in (2, 1))
    assert torch.autograd.gradcheck(Spread.apply, (values, ties))


def test_the_integer_polish_follows_the_float_one():
    torch.manual_seed(0)
    network, pair = PolishNetwork(), rendered_pair(1, (150, 70))
    for head in network.heads.parameters():
        torch.nn.init.normal_(head, std=0.1)
    cells, seen = StereoMatcher(32, backend="cpu").clues(pair.left, pair.right), []

    def last(*found):
        seen.extend([polish.polished(*found, packed(network)), found[2].confidence < TUNING.min_confidence])
        return seen[0]

    reference.match(pair.left, pair.right, 32, *edges.learned_weights(pair.left), last)
    theirs = 16 * network.polished_px(torch.from_numpy(cells[None]))[0].detach().numpy()
    ours, free = seen
    assert np.abs(ours - theirs)[free].mean() < 0.15 * np.abs(cells[-1] - theirs)[free].mean()


def test_the_polish_trains_and_packs(tmp_path):
    recipe = tmp_path / "recipe.yaml"
    recipe.write_text(
        "{base: stereo-polish, steps: 2, options: {crops: 2, train: [{rendered: 1, faint: 1}], "
        "validation: [{rendered: 1, size: [160, 96]}], crop: {glare: 1}}}"
    )
    ks.train(recipe, tmp_path / "run")
    assert packed(load_result(tmp_path / "run")[1]).shape == polish.numbers().shape


def test_the_recipe_trains_and_exports(cli, tmp_path):
    changes = ["options.train=[{rendered: 2}]", "options.validation=[{rendered: 1}]", "validations=1"]
    sets = [word for change in changes for word in ("--set", change)]
    done = cli("train", "stereo-edges", "--out", tmp_path / "run", "--steps", 2, "--threads", 1, *sets)
    assert done.returncode == 0, done.stderr
    done = cli("export", tmp_path / "run", "--out", tmp_path / "edges.onnx")
    assert done.returncode == 0, done.stderr
