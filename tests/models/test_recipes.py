"""Every built-in recipe that is meant for a CPU trains, with its own network, batch and crop."""

import copy
import math

import pytest

import kerbsight as ks
from conftest import library
from kerbsight_models.training.recipe import load_recipe, recipe_names
from kerbsight_models.training.result import load_result

torch = library("torch")

from kerbsight_models.training.strided import unstride_pointwise_convolutions  # noqa: E402

FOR_A_GPU = {"btm-yolo-paper", "fast-gwcnet-paper", "fast-gwcnet-paper-kitti", "sidewalk-paper"}
DATA_FOLDERS = {"sidewalk-edge": "camvid", "fast-gwcnet-drive": "sequences/euroc"}


@pytest.mark.parametrize("name", sorted(set(recipe_names()) - FOR_A_GPU))
def test_two_real_steps(name, data, tmp_path):
    recipe = load_recipe(name)
    changes = {"steps": 2, "validations": 1}
    for use, limit in (("train", 3), ("validation", 1)):
        changes[f"options.{use}"] = [source | {"limit": limit} for source in recipe.options[use]]
    if recipe.network == "sidewalk":
        changes["options.pretrained"] = False  # it would be downloaded
    folder = data / DATA_FOLDERS.get(name, "")
    report = ks.train(name, tmp_path, changes=changes, data=folder, device="cpu", threads=1)
    assert report["step"] == 2 and all(map(math.isfinite, report["loss"].values()))
    assert all(weights.isfinite().all() for weights in load_result(tmp_path)[1].parameters())


@pytest.mark.parametrize(
    ("channels", "shape", "stride", "padding"),
    [
        (8, (48, 128), 2, 0),  # overruns oneDNN's workspace with AVX-512
        (4, (32, 32), 2, 0),  # and with AVX2
        (20, (33, 47), (1, 3), "valid"),
        (4, (8, 16, 32), 2, 0),
        (16, (32, 32), 2, 1),
    ],
)
def test_a_strided_pointwise_convolution_gets_the_right_gradients(channels, shape, stride, padding):
    torch.manual_seed(0)
    kind = torch.nn.Conv2d if len(shape) == 2 else torch.nn.Conv3d
    layer = kind(channels, 16, 1, stride, padding)
    reference = copy.deepcopy(layer).double()  # oneDNN has no doubles, so torch's own code computes these
    unstride_pointwise_convolutions(layer)
    channels_last = torch.randn(16, *shape, channels).movedim(-1, 1)
    layer(channels_last).square().mean().backward()
    reference(channels_last.double()).square().mean().backward()
    assert layer.state_dict().keys() == reference.state_dict().keys()
    torch.testing.assert_close(layer.weight.grad, reference.weight.grad.float(), rtol=1e-3, atol=1e-5)
