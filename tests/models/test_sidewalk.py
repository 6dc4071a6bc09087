import cv2
import numpy as np
import pytest

import kerbsight as ks
from conftest import library

torch, timm = library("torch"), library("timm")

from safetensors.torch import save_file  # noqa: E402

from kerbsight_export.fog import Fog  # noqa: E402
from kerbsight_models.networks import task_for  # noqa: E402
from kerbsight_models.sidewalk.backbones import SIZES  # noqa: E402
from kerbsight_models.sidewalk.crops import Cropping  # noqa: E402
from kerbsight_models.sidewalk.loss import Loss, boundary_strength  # noqa: E402
from kerbsight_models.sidewalk.network import Outputs, SidewalkNet  # noqa: E402
from kerbsight_models.sidewalk.sources import Labelled  # noqa: E402
from kerbsight_models.sidewalk.task import _fed  # noqa: E402
from kerbsight_models.training.recipe import load_recipe  # noqa: E402
from kerbsight_models.training.task import Context  # noqa: E402
from kerbsight_runtime.models.preprocess import Preprocessor  # noqa: E402
from kerbsight_runtime.models.runners import TensorSpec  # noqa: E402

TINY = {
    "pretrained": False,
    "input_size": [96, 64],
    "crop": {"size": [64, 64]},
    "train": [{"rendered": 6, "first_seed": 1000}],
    "validation": [{"rendered": 3}],
}


def prepared(data=None, recipe="sidewalk-rendered", **options):
    task = task_for(load_recipe(recipe, {"options": TINY | options}), recipe)
    task.prepare(Context(data) if data else Context())
    return task


def batch_of(task, done=0.5):
    return torch.utils.data.default_collate([task.sample(np.random.default_rng(x), done) for x in range(2)])


def folder(root, names, ids):
    for part, image in (("images", np.zeros((8, 8, 3))), ("masks", np.resize(ids, (8, 8)))):
        (root / part).mkdir(parents=True)
        cv2.imwrite(f"{root}/{part}/a.png", image.astype(np.uint8))
    if names:
        (root / "classes.txt").write_text("\n".join(names))
    return [{"path": str(root)}]


def test_the_papers_size():
    task = prepared(recipe="sidewalk-paper")
    with torch.device("meta"):
        network = task.build()
        assert network(torch.empty(2, 3, 512, 512)).shape == (2, 2, 128, 128)
    assert sum(x.numel() for x in network.parameters()) == pytest.approx(38.2e6, rel=0.03)
    assert (task.preset.classes, task.preset.walkable) == (("not walkable", "pavement"), ("pavement",))


@pytest.mark.parametrize("off", ["fusion", "attention", "edge_branch", "all_classes"])
def test_each_part_can_be_left_out(off):
    task = prepared(frozen=False, **{off: False})
    network = task.build()
    assert not any(off in name for name in network.state_dict() if "fusion.top" not in name)
    terms = task.loss(network, batch_of(task), 0.5)
    sum(terms.values()).backward()
    assert ("edge" in terms) == (off != "edge_branch")
    assert all(x.grad is not None and x.grad.isfinite().all() for x in network.parameters())


def test_the_stages():
    task = prepared()
    network = task.build()
    norm, stem = network.head[0][1], network.backbone.stem[1]
    assert set(task.loss(network, batch_of(task), 0)) == {"segmentation", "iou", "classes"}
    assert {"edge", "consistency"} < set(task.loss(network, batch_of(task), 0.5))
    task.loss(network, last := batch_of(task, 0.99), 0.99)
    assert last["image"].shape == (2, 64, 96, 3)
    assert (norm.num_batches_tracked, stem.num_batches_tracked) == (2, 0)
    image = _fed(last["image"])
    assert torch.equal(network(image), network.outputs(image, with_edges=False).classes)


def test_the_loss_by_hand():
    labels = torch.tensor([0] * 16 + [1] * 8 + [-1] * 8).expand(1, 32, 32)
    logits = torch.tensor([1.0, 3.0]).log()[None, :, None, None].expand(1, 2, 8, 8)
    terms = Loss(iou=1, classes=1)(
        Outputs(logits, torch.zeros(1, 1, 8, 8)), labels, torch.tensor([False, True])
    )
    expected = {
        "segmentation": -(2 * 0.3 * np.log(0.25) + 0.7 * np.log(0.75)) / 3,
        "iou": 1 - (192 + 1) / (576 + 256 - 192 + 1),
        "classes": -(2 * np.log(0.25) + np.log(0.75)) / 3,
        "edge": 0.5 * np.log(2),
        "consistency": 0.3 * 0.5,
    }
    assert {name: float(x) for name, x in terms.items()} == pytest.approx(expected, abs=1e-3)
    unknown = Loss(iou=1, classes=1)(
        Outputs(logits, logits[:, :1]), labels * 0 - 1, torch.tensor([False, True])
    )
    assert sum(unknown.values()) == 0


def test_a_boundarys_strength_is_opencvs_sobel():
    shares = np.random.default_rng(0).random((9, 12), np.float32)
    theirs = np.hypot(cv2.Sobel(shares, -1, 1, 0), cv2.Sobel(shares, -1, 0, 1))[1:-1, 1:-1] / 4
    assert boundary_strength(torch.tensor(shares)[None, None])[0, 0] == pytest.approx(theirs, abs=1e-3)


def test_a_crop_keeps_the_labels_on_their_pixels():
    crop = Cropping(zoom=1.5, on_walkable=0.5, brightness=0, contrast=0)
    for seed in range(20):
        rng = np.random.default_rng(seed)
        labels = rng.integers(0, 2, (6, 8), np.int16).repeat(15, 0).repeat(15, 1)
        source = Labelled(np.dstack([255 * labels.astype(np.uint8)] * 3), labels)
        image, moved = crop(source, np.array([False, True]), (96, 64), rng)
        assert (moved >= 0).mean() > 0.4 and ((image[..., 0] > 127) == moved)[moved >= 0].mean() > 0.99


def test_training_feeds_an_image_as_the_preset_does():
    still = dict.fromkeys(("rotation_deg", "brightness", "contrast", "flip", "colour", "grey"), 0)
    task = prepared(crop=still | {"zoom": 1, "size": None}, train=[{"rendered": 1, "first_seed": 9}])
    feed = Preprocessor(task.preset, [TensorSpec("x", (1, 3, 64, 96), np.dtype(np.float32))])
    expected = feed([task._train[0]().image])[0]["x"]
    np.testing.assert_allclose(_fed(batch_of(task)["image"][:1]), expected, atol=1e-5)


def test_fog_changes_the_image_and_not_the_labels():
    task = prepared()
    clear = task.sample(np.random.default_rng(0), 0)
    fogged = task.fogged_sample(np.random.default_rng(0), 0, Fog(chance=1, density=(0.8, 0.8)))
    assert fogged["image"].mean() > clear["image"].mean() + 10 and (fogged["labels"] == clear["labels"]).all()


def test_sources_are_joined_by_their_class_names(tmp_path):
    train = folder(tmp_path / "a", ["road", "Sidewalk"], [0, 1])
    task = prepared(
        train=train, validation=folder(tmp_path / "b", ["pavement", "lawn", "ROAD"], [0, 1, 2, 255])
    )
    assert (task.preset.classes, task.preset.walkable) == (("road", "Sidewalk", "lawn"), ("Sidewalk",))
    assert task._validation[0]().labels[0, :32:8].tolist() == [1, 2, 0, -1]


def test_bad_data_is_refused_before_training(tmp_path):
    for options, cause in [
        ({"walkable": "pavment"}, "did you mean 'pavement'"),
        ({"walkable": "sky,pavement,road,grass,kerb,wall,obstacle"}, "every class"),
        ({"validation": TINY["train"]}, "seed 1000: is in both"),
        ({"train": folder(tmp_path / "a", [], [0, 1])}, r"classes\.txt"),
        ({"train": folder(tmp_path / "b", ["pavement", "road"], [1])}, "no pixel of the training images"),
        ({"train": folder(tmp_path / "c", ["pavement", "road"], [0, 7])}, "holds the id 7"),
        ({"input_size": [480, 360]}, "multiple of 32"),
    ]:
        with pytest.raises(ks.InputError, match=cause):
            prepared(**options)


def test_the_backbone_is_timms_with_its_weights(tmp_path):
    theirs = timm.create_model(SIZES["edge"].classifier).eval()
    save_file(theirs.state_dict(), file := tmp_path / "model.safetensors")
    task, network = prepared(pretrained=str(file)), SidewalkNet(SIZES["edge"], 2).eval()
    task.initialise(network)
    image = torch.randn(1, 3, 64, 64)
    for ours, level in zip(
        network.backbone(image)[:3], theirs.forward_intermediates(image)[1][1:4], strict=True
    ):
        assert torch.equal(ours, level)
    file.write_text("no weights")
    with pytest.raises(ks.InputError, match="not the weights of timm/mobilenet"):
        task.initialise(network)


def test_it_learns(tmp_path):
    changes = {"options": TINY | {"frozen": False}, "steps": 40, "validations": 1, "average_weights": 0}
    scores = ks.train("sidewalk-rendered", tmp_path, changes=changes, threads=1)["scores"]
    assert scores["walkable_IoU"] > 70
