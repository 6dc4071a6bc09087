import itertools

import numpy as np
import onnx
import pytest

import kerbsight as ks
from conftest import library
from onnx_models import assert_tensorrt_builds

torch = library("torch")

from torch.utils.flop_counter import FlopCounterMode  # noqa: E402

from kerbsight_models.gwcnet.network import FastGwcNet  # noqa: E402
from kerbsight_models.gwcnet.volumes import concatenation_volume, correlation_volume  # noqa: E402
from kerbsight_models.networks import task_for  # noqa: E402
from kerbsight_models.stereo_data.rendered import rendered_pair  # noqa: E402
from kerbsight_models.training.recipe import load_recipe  # noqa: E402
from kerbsight_models.training.result import load_result  # noqa: E402
from kerbsight_models.training.strided import unstride_pointwise_convolutions  # noqa: E402
from kerbsight_models.training.task import Context  # noqa: E402

PAIRS = [{"rendered": 1, "first_seed": 2, "size": [96, 64]}]
TINY = {
    "options": {"max_disparity": 32, "train": PAIRS, "validation": PAIRS, "export_size": [100, 70]},
    "options.crop": {"size": [96, 64], "upside_down": 0, "grey": 0, "colour": 0, "blur": 0},
}


@pytest.mark.parametrize("step", [1, 2])
def test_the_volumes_equal_their_definitions(step):
    left, right = torch.randn(2, 2, 6, 3, 10, generator=torch.Generator().manual_seed(0))
    products = correlation_volume(left[..., ::step], right, 3, 7, step).flip(2)
    pairs = concatenation_volume(left[..., ::step], right, 7, step).flip(2)
    for disparity, x in itertools.product(range(7), range(0, 10, step)):
        partner = right[..., x - disparity] * (x >= disparity)
        expected = (left[..., x] * partner).view(2, 2, 3, 3).mean(2)
        torch.testing.assert_close(products[:, :, disparity, :, x // step], expected)
        assert torch.equal(pairs[:, :, disparity, :, x // step], torch.cat([left[..., x], partner], 1))


@pytest.mark.parametrize("size", ["paper", "edge"])
def test_a_level_stands_for_its_disparity(size):
    scores = torch.full((1, 8, 1, 1), -50.0)
    scores[0, 8 - 1 - 5] = 0
    assert FastGwcNet(size, 32).regress(scores).mean() == pytest.approx(20, abs=1e-3)


@pytest.mark.parametrize(
    ("size", "off"),
    [("paper", None), ("edge", None), *(("edge", x) for x in ("s2_attention", "safm", "mapm"))],
)
def test_each_part_can_be_switched_off_and_the_rest_all_learns(size, off):
    changes = TINY | {"options.size": size, "options.crop.size": [50, 34]}
    task = task_for(load_recipe("fast-gwcnet-edge", changes | ({f"options.{off}": False} if off else {})), "")
    task.prepare(Context())
    network, sample = task.build(), task.sample(np.random.default_rng(0), 0)
    unstride_pointwise_convolutions(network)
    terms = task.loss(network, {name: torch.from_numpy(x[None]) for name, x in sample.items()}, 0)
    sum(terms.values()).backward()
    assert {"stage0", "stage1", "stage2", "stage3"} <= set(terms)
    assert all(x.grad is not None and x.grad.isfinite().all() for x in network.parameters())
    kinds = {type(module).__name__ for module in network.modules()}
    parts = {"s2_attention": "S2Attention", "safm": "Safm", "mapm": "PatchMatching"}
    assert [name for name, kind in parts.items() if kind not in kinds] == ([off] if off else [])


def test_edge_is_within_15_gmacs():
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        FastGwcNet("edge").eval()(*torch.zeros(2, 1, 3, 384, 640))
    assert 1e9 < counter.get_total_flops() / 2 <= 15e9


def test_edge_learns_and_its_export_gives_the_same_answer(tmp_path):
    changes = TINY | {"steps": 40, "batch": 1, "validations": 1, "average_weights": 0}
    report = ks.train("fast-gwcnet-edge", tmp_path, changes=changes, threads=1)
    pair = rendered_pair(2, (96, 64))
    best_guess = np.abs(pair.disparity - np.median(pair.disparity))[pair.visible].mean()
    assert report["scores"]["mean_error_px"] < 0.5 * best_guess

    ks.export(tmp_path, out := tmp_path / "edge.onnx", threads=1)
    operators = {node.op_type for node in onnx.load(out).graph.node}
    assert not any(name.startswith(("Scatter", "Loop", "Scan", "If")) for name in operators)
    model, pair = ks.Model.load(out, "cpu", 1), rendered_pair(2, (100, 70))
    with torch.no_grad():
        fed = (torch.from_numpy(x).permute(2, 0, 1)[None] / 63.75 - 2 for x in (pair.left, pair.right))
        expected = load_result(tmp_path)[1](*fed)[0, 0].clamp(min=0).numpy()
    assert np.abs(model(pair.left, pair.right).pixels - expected).max() < 0.01
    assert_tensorrt_builds(out)
