import itertools
import json
import math

import cv2
import numpy as np
import pytest

import kerbsight as ks
from conftest import library
from onnx_models import assert_tensorrt_builds

torch = library("torch")

from torch.utils.flop_counter import FlopCounterMode  # noqa: E402

from kerbsight_export.datasets.dataset import Boxes  # noqa: E402
from kerbsight_export.fog import Fog  # noqa: E402
from kerbsight_models.btm_yolo import blocks  # noqa: E402
from kerbsight_models.btm_yolo.attention import SimAm, reassembled  # noqa: E402
from kerbsight_models.btm_yolo.loss import assigned, detection_loss  # noqa: E402
from kerbsight_models.btm_yolo.mosaic import Mosaic  # noqa: E402
from kerbsight_models.btm_yolo.network import BtmYolo  # noqa: E402
from kerbsight_models.btm_yolo.overlap import ciou_loss, iou, mwiou_loss  # noqa: E402
from kerbsight_models.networks import task_for  # noqa: E402
from kerbsight_models.training.batches import batches  # noqa: E402
from kerbsight_models.training.distributed import distributed_context  # noqa: E402
from kerbsight_models.training.recipe import load_recipe  # noqa: E402
from kerbsight_models.training.task import Context  # noqa: E402

RED, BLUE = (0, 0, 255), (255, 0, 0)
PLAIN = {"hue_deg": 0, "colour": 0}


def random(*shape):
    return torch.rand(shape, generator=torch.Generator().manual_seed(len(shape) + sum(shape)))


def write_set(root, split, count, names="red\nblue\n"):
    """Black 96x64 images with a red and a blue rectangle, in the YOLO layout."""
    rng = np.random.default_rng(len(split))
    for kind in ("images", "labels"):
        (root / kind / split).mkdir(parents=True)
    for index in range(count):
        image, lines = np.zeros((64, 96, 3), np.uint8), []
        for class_id, colour in enumerate((RED, BLUE)):
            x, y = 48 * class_id + rng.integers(2, 26), rng.integers(2, 46)
            image[y : y + 14, x : x + 20] = colour
            lines.append(f"{class_id} {(x + 10) / 96} {(y + 7) / 64} {20 / 96} {14 / 64}")
        cv2.imwrite(str(root / "images" / split / f"{index}.png"), image)
        (root / "labels" / split / f"{index}.txt").write_text("\n".join(lines))
    if names:
        (root / "classes.txt").write_text(names)
    return {"path": str(root)}


def tiny(source, **options):
    crop = {"size": [96, 64], "zoom": [1, 1], "mosaic": 0, "rotate": 0, "quarter_turns": False, **PLAIN}
    return {
        "options": {"train": [source], "validation": [source], "export_size": [96, 64], "crop": crop}
        | options
    }


def prepared(changes):
    task = task_for(load_recipe("btm-yolo-edge", changes), "")
    task.prepare(Context())
    return task


@pytest.fixture
def shapes(tmp_path):
    write_set(tmp_path / "shapes", "val", 3)
    return write_set(tmp_path / "shapes", "train", 12)


def test_the_paper_size_agrees_with_table_5(monkeypatch):
    for name in ("kaiming_uniform_", "uniform_"):  # only the shapes matter
        monkeypatch.setattr(torch.nn.init, name, lambda weights, *_, **__: weights.data.zero_())

    def size(*parts):
        network = BtmYolo("paper", 8, *parts).eval()
        with torch.no_grad(), FlopCounterMode(display=False) as counter:
            network(torch.zeros(1, 3, 32, 32))
        gflops = counter.get_total_flops() * (640 / 32) ** 2 / 1e9
        return np.array([sum(x.numel() for x in network.parameters()) / 1e6, gflops])

    base, head, whole = size(False, False, False, False), size(True, True, True, False), size()
    assert base == pytest.approx([37.01, 105.1], rel=0.03)
    assert head - base == pytest.approx([0.41, 11.7], rel=0.3)
    assert (whole - head)[0] == pytest.approx(0.20, rel=0.3)


@pytest.mark.parametrize("kernel", [3, 5])
def test_reassembly_equals_its_definition(kernel):
    x, logits = random(2, 3, 4, 5), 4 * random(2, 4 * kernel**2, 4, 5)
    mixed, padded = reassembled(x, logits, kernel), torch.nn.functional.pad(x, (kernel // 2,) * 4)
    for row, column in itertools.product(range(8), range(10)):
        top, left = row // 2, column // 2
        weights = logits[:, :, top, left].view(2, 2, 2, -1)[:, row % 2, column % 2].softmax(1)
        window = padded[:, :, top : top + kernel, left : left + kernel].flatten(2)
        torch.testing.assert_close(mixed[:, :, row, column], (window * weights[:, None]).sum(2))


def test_simam_is_the_sigmoid_of_the_inverse_energy():
    x = random(2, 3, 4, 5)
    variance, mean = torch.var_mean(x, (2, 3), correction=0, keepdim=True)
    energy = 4 * (variance + 1e-4) / ((x - mean) ** 2 + 2 * variance + 2e-4)
    torch.testing.assert_close(SimAm()(x), x * (1 / energy).sigmoid())


def test_iou_and_ciou_equal_torchvisions():
    ops = library("torchvision.ops")
    boxes, truth = 1 + 9 * random(2, 200, 4)
    corners = [ops.box_convert(x, "cxcywh", "xyxy") for x in (boxes, truth)]
    torch.testing.assert_close(iou(boxes, truth), ops.box_iou(*corners).diagonal())
    torch.testing.assert_close(ciou_loss(boxes, truth), ops.complete_box_iou_loss(*corners))


def test_mwiou_gives_the_median_box_more_gain_than_the_best_and_the_worst():
    shifts = torch.tensor([0.05, 0.4, 0.5, 0.6, 9.0])
    truth = torch.tensor([[0.0, 0, 10, 10]] * 5)
    boxes = truth + shifts[:, None] * torch.tensor([1, 0, 0, 0])
    plain = 2 * shifts / (10 + shifts)
    gain = mwiou_loss(boxes, truth) / plain / torch.exp(shifts**2 / ((10 + shifts) ** 2 + 100))
    assert gain[2].item() == pytest.approx(1.9**2 / 3, rel=1e-4)
    assert gain[0] < 0.3 * gain[2] and gain[4] < 0.3 * gain[2]


def test_an_object_takes_its_best_candidates_and_a_row_serves_one_object():
    overlaps = torch.tensor([[0.9, 0.8, 0.7, 0.99] + [0.0] * 8, [0.1, 0.95, 0.97] + [0.0] * 9])
    suitable = torch.ones(2, 12, dtype=torch.bool)
    suitable[0, 3] = False
    chosen = assigned(torch.arange(12).expand(2, 12), suitable, overlaps, torch.full((2, 12), 0.5))
    assert chosen.nonzero().tolist() == [[0, 0], [1, 1], [1, 2]]


@pytest.mark.parametrize("box", [(1, 1, 2, 2), (95, 63, 2, 2), (48, 32, 96, 2), (30, 20, 20, 14), None])
def test_any_box_is_answered_for_and_an_ignored_region_costs_nothing(box):
    heads = BtmYolo("edge", 2).all_heads()
    logits = [torch.zeros(2, 64 // x.stride, 96 // x.stride, 3, 7, requires_grad=True) for x in heads]
    boxes = torch.zeros(2, 3, 5)
    boxes[1, 1] = torch.tensor([*(box or (0,) * 4), 1])
    ignored = torch.tensor([False, True])[:, None, None].expand(2, 16, 24)
    sum(detection_loss(heads, logits, boxes, ignored, mwiou_loss).values()).backward()
    assert all(x.grad.isfinite().all() and (x.grad[0, ..., 4] > 0).all() for x in logits)
    touched = [
        (x.stride, *y)
        for x, z in zip(heads, logits, strict=True)
        for y in z.grad[1].any(3).nonzero().tolist()
    ]
    assert bool(touched) == bool(box)
    for stride, row, column, _ in touched:
        assert math.dist(box[:2], ((column + 0.5) * stride, (row + 0.5) * stride)) <= 1.42 * stride


@pytest.mark.parametrize("rotate", [0, 1])
def test_boxes_follow_their_objects_through_the_mosaic(rotate):
    image = np.zeros((200, 300, 3), np.uint8)
    image[40:60, 200:240] = RED
    boxes = Boxes(np.array([[200.0, 40, 240, 60]]), np.array([3]), np.array([False]))
    mosaic = Mosaic(size=(160, 128), on_object=0.8, quarter_turns=True, rotate=rotate, rotate_deg=45, **PLAIN)
    count = 0
    for seed in range(30):
        example = mosaic(lambda rng: (image, boxes), np.random.default_rng(seed), seed / 29)
        red = np.ptp(example["image"], axis=2) > 128
        covered = example["ignored"].repeat(4, 0).repeat(4, 1)
        for x, y, width, height, class_id in example["boxes"][example["boxes"][:, 2] > 0]:
            inside = np.s_[
                round(y - height / 2) : round(y + height / 2), round(x - width / 2) : round(x + width / 2)
            ]
            assert class_id == 3 and red[inside].mean() > (0.35 if rotate else 0.88)
            covered[inside], count = True, count + 1
        assert (red & ~covered).sum() <= (0.05 * red.sum() + 10 if rotate else 0)
    assert count > 50


def test_each_part_can_be_switched_off_and_the_rest_all_learns(shapes):
    losses = set()
    for off in (None, "small_head", "simam", "shallow_link", "ovrafe", "mwiou"):
        task = prepared(tiny(shapes, **({off: False} if off else {})))
        torch.manual_seed(0)
        network, example = task.build(), task.sample(np.random.default_rng(0), 0)
        loss = sum(task.loss(network, {k: torch.from_numpy(x[None]) for k, x in example.items()}, 0).values())
        loss.backward()
        assert all(x.grad is not None and x.grad.isfinite().all() for x in network.parameters()), off
        losses.add(loss.item())
    assert len(losses) == 6


def test_sources_are_joined_by_their_class_names(shapes, tmp_path):
    other = write_set(tmp_path / "other", "train", 1, "Pedestrian\nRED\n")
    third = write_set(tmp_path / "third", "train", 1, "person\nblue\n")
    task = prepared(tiny(shapes, train=[shapes | {"weight": 1e-9}, other, third | {"weight": 1e-9}]))
    assert task.options.classes == ("red", "blue", "Pedestrian")
    assert task.sample(np.random.default_rng(0), 0)["boxes"][:2, 4].tolist() == [2, 0]
    boxes = prepared(tiny(shapes, classes=["blue"])).sample(np.random.default_rng(0), 0)["boxes"]
    assert boxes[boxes[:, 2] > 0, 2:].tolist() == [pytest.approx([20, 14, 0])]


def test_coco_crowds_are_ignored_and_rare_classes_are_drawn_more(shapes, tmp_path):
    images = [
        {"id": x, "file_name": f"shapes/images/train/{x}.png", "width": 96, "height": 64} for x in range(10)
    ]
    objects = [{"image_id": x, "category_id": 7 + (x == 0), "bbox": [8, 8, 20, 20]} for x in range(10)]
    objects.append({"image_id": 0, "category_id": 7, "bbox": [40, 0, 16, 64], "iscrowd": 1})
    categories = [{"id": 7, "name": "red"}, {"id": 8, "name": "blue"}]
    (path := tmp_path / "a.json").write_text(
        json.dumps({"images": images, "annotations": objects, "categories": categories})
    )
    task = prepared(tiny(shapes, train=[{"path": str(path)}], image_weights=True))
    examples = [task.sample(np.random.default_rng(seed), 0) for seed in range(100)]
    rare = [x for x in examples if x["boxes"][0, 4] == 1]
    assert 35 < len(rare) < 65
    assert all(x["ignored"][:, 10:14].all() and not x["boxes"][1].any() for x in rare)


def test_data_that_would_train_the_wrong_thing_is_refused(shapes, tmp_path):
    unnamed = write_set(tmp_path / "unnamed", "train", 1, None)
    foreign = write_set(tmp_path / "foreign", "val", 1, "cat\ndog\n")
    for options, message in [
        ({"validation": [shapes | {"split": "train"}]}, "in both train and validation"),
        ({"classes": ["red", "bleu"]}, "no object of the class 'bleu'"),
        ({"classes": ["red", "Red"]}, "named twice"),
        ({"classes": ["red"], "train": [unnamed]}, "has an object of class 1"),
        ({"validation": [foreign]}, r"its classes \(cat, dog\) include none"),
        ({"train": [shapes | {"match": ["*.png", "DJI*"]}]}, "ends like 'DJI"),
        ({"export_size": [100, 64]}, "multiple of 32"),
    ]:
        with pytest.raises(ks.InputError, match=message):
            prepared(tiny(shapes, **options))


@pytest.mark.parametrize("name", ["btm-yolo-edge", "fast-gwcnet-edge", "stereo-edges"])
def test_the_fog_key_changes_the_images_of_any_training_and_not_the_truth(shapes, name):
    pairs = [{"rendered": 1, "first_seed": 2, "size": [128, 64]}]
    stereo = {"options": {"train": pairs, "validation": pairs, "crop": {"size": [128, 64]}}}

    def first_batch(fog):
        recipe = load_recipe(name, (tiny(shapes) if "yolo" in name else stereo) | {"fog": fog, "batch": 1})
        (task := task_for(recipe, "")).prepare(Context())
        with distributed_context("cpu") as group:
            return next(batches(task, recipe, group, [(0, 0)], 0))

    clear, fogged = first_batch(False), first_batch({"chance": 1, "density": [0.8, 0.8]})
    changed = {key for key in clear if not torch.equal(clear[key].nan_to_num(), fogged[key].nan_to_num())}
    assert changed in ({"image"}, {"left", "right"}, {"left", "costs"})


def test_fog_is_switched_by_a_word_and_never_passed_over():
    assert load_recipe("fast-gwcnet-edge", {"fog": True}).fog == Fog()
    line = library("line_network")
    with pytest.raises(ks.InputError, match="no image that can be fogged"):
        line.LineTask(line.Options()).fogged_sample(np.random.default_rng(0), 0, Fog())


def test_a_short_network_learns_and_its_export_scores_the_same(shapes, tmp_path, monkeypatch):
    """The blocks of plain convolutions shrink to one each, since converting takes time for every layer."""
    monkeypatch.setattr(blocks, "NORM_MOMENTUM", 0.4)  # to settle in so few steps
    for name, short in {
        "Elan": lambda channels, inner, link, out, *_, **__: blocks.conv(channels, out, 3),
        "Down": lambda channels, each: blocks.conv(channels, 2 * each, 1, 2),
        "PyramidPooling": blocks.conv,
    }.items():
        monkeypatch.setattr(f"kerbsight_models.btm_yolo.network.{name}", short)
    changes = tiny(shapes) | {"steps": 45, "batch": 2, "validations": 1, "fog": False, "average_weights": 0}
    scores = ks.train("btm-yolo-edge", tmp_path / "run", changes=changes, threads=1)["scores"]
    assert min(scores["AP50 red"], scores["AP50 blue"]) > 60
    ks.export(tmp_path / "run", out := tmp_path / "edge.onnx", threads=1)
    report = ks.evaluate(ks.Model.load(out, "cpu", 1), shapes["path"])
    assert report["score"] == pytest.approx(scores["mAP50-95"], abs=0.5)
    assert_tensorrt_builds(out)
