import numpy as np

from conftest import library
from kerbsight_runtime.stereo import edges, reference
from kerbsight_runtime.stereo.tuning import ONE

torch = library("torch")

from kerbsight_models.edges import twin  # noqa: E402
from kerbsight_models.edges.network import EdgeNetwork  # noqa: E402
from kerbsight_models.edges.pack import packed  # noqa: E402
from kerbsight_models.edges.task import weights_for  # noqa: E402
from kerbsight_models.stereo_data.rendered import rendered_pair  # noqa: E402


def test_the_filters_analytic_gradients_agree_with_numerical_ones():
    torch.manual_seed(0)
    cost = torch.rand(1, 3, 4, 4, dtype=torch.float64).mul(9).requires_grad_()
    weights = torch.rand(1, 2, 3, 4, dtype=torch.float64).requires_grad_()
    assert torch.autograd.gradcheck(twin.smoothed, (cost, weights))


def test_the_twin_has_the_matchers_costs_and_picks_what_it_picks():
    pair = rendered_pair(3, (240, 16))  # so few rows that each strip spans them all
    views = reference.View(pair.left), reference.View(pair.right)
    weights = reference.edge_weights(pair.left)
    costs = twin.raw_costs(pair.left, pair.right, 24)
    assert np.array_equal(costs, reference.search_costs(*views, 24))

    maps = torch.from_numpy(np.array(weights)[None] / ONE).float()
    level = twin.smoothed(torch.from_numpy(costs[None].copy()).float(), maps).argmin(-1)[0].numpy()
    searched = reference.search(*views, 24, *weights)
    assert np.mean(abs(32 * level - searched.coarse)[searched.kept] <= 16) > 0.98


def test_the_integer_network_follows_the_float_one(monkeypatch):
    unshifted = [np.roll(table, -shift) for table, shift in zip(edges.BY_STRENGTH, edges.SHIFTS, strict=True)]
    monkeypatch.setattr(edges, "BY_STRENGTH", unshifted)
    torch.manual_seed(0)
    network, image = EdgeNetwork(edges.SHAPE.widths), rendered_pair(1, (150, 70)).left
    for head in network.heads.parameters():
        torch.nn.init.normal_(head, std=0.15)
    for ours, theirs in zip(
        edges.learned_weights(image, packed(network)), weights_for(network, image), strict=True
    ):
        assert theirs.std() > 0.05
        assert np.abs(ours / ONE - theirs).mean() < 0.02


def test_the_recipe_trains_and_exports(cli, tmp_path):
    changes = ["options.train=[{rendered: 2}]", "options.validation=[{rendered: 1}]", "options.hard_scenes=2"]
    sets = [word for change in changes for word in ("--set", change)]
    done = cli("train", "stereo-edges", "--out", tmp_path / "run", "--steps", 2, "--threads", 1, *sets)
    assert done.returncode == 0, done.stderr
    done = cli("export", tmp_path / "run", "--out", tmp_path / "edges.onnx")
    assert done.returncode == 0, done.stderr
