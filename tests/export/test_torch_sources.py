"""Modules, checkpoints and torch.export archives."""

import json
import zipfile

import numpy as np
import pytest

import kerbsight as ks
from conftest import library
from onnx_models import picture

torch = library("torch")
safetensors = library("safetensors.torch")

NETWORK = """
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, 2, 1), nn.BatchNorm2d(8), nn.GELU(), nn.Dropout(0.5))
        self.head = nn.Conv2d(8, 3, 1)

    def forward(self, image, unused=None):
        features = self.stem(image)
        logits = nn.functional.interpolate(self.head(features), size=image.shape[2:], mode="bilinear")
        return {"out": logits, "aux": features.mean((2, 3))}
"""
OPTIONS = {"preset": "segformer", "size": (64, 48)}


@pytest.fixture
def net(tmp_path, monkeypatch):
    """A trained network, whose class is also in `my_models/nets.py` in the working folder."""
    (tmp_path / "my_models").mkdir()
    (tmp_path / "my_models/nets.py").write_text(NETWORK)
    monkeypatch.chdir(tmp_path)
    exec(NETWORK, scope := {"__name__": __name__})
    torch.manual_seed(0)
    module = scope["Net"]()
    module(torch.rand(4, 3, 8, 8))  # moves the batch norm's statistics
    return module


def assert_runs_as(net, path):
    model = ks.Model.load(path)
    feeds = model.prepare(picture(0))[0]
    expected = net.eval()(torch.tensor(feeds["image"]))
    for name, output in model.run(feeds).items():
        np.testing.assert_allclose(output, expected[name].detach(), atol=1e-5)


def test_a_module_in_training_mode(net, tmp_path):
    ks.export(net, "out.onnx", **OPTIONS)
    assert net.training
    assert_runs_as(net, "out.onnx")
    written = (tmp_path / "out.onnx").read_bytes()
    assert b"stem.0/Conv" in written and b"BatchNormalization" not in written
    assert b"site-packages" not in written and b".py" not in written


@pytest.mark.parametrize("name", ["net.safetensors", "net.pth"])
def test_a_factory_with_a_checkpoint(net, name):
    if name == "net.pth":
        torch.save(
            {"epoch": 3, "state_dict": {f"module.{key}": x for key, x in net.state_dict().items()}}, name
        )
    else:
        safetensors.save_file(net.state_dict(), name)
    ks.export("my_models.nets:Net", "out.onnx", checkpoint=name, **OPTIONS)
    assert_runs_as(net, "out.onnx")


class LeavesAMark:
    def __reduce__(self):
        return open, ("ran", "w")


def test_bad_checkpoints_and_factories(net, tmp_path):
    torch.save({"model": LeavesAMark()}, "code.pt")
    torch.save({"head.bias": torch.zeros(3)}, "part.pt")
    (tmp_path / "cut.safetensors").write_bytes(b"\x10")
    for source, checkpoint, cause in [
        ("my_models.nets:Net", "code.pt", "code.pt: .*could run code"),
        ("my_models.nets:Net", "part.pt", "part.pt: does not fit.*stem.0.weight"),
        ("my_models.nets:Net", "cut.safetensors", "not a readable checkpoint"),
        ("my_models.nets:Missing", None, "no attribute 'Missing'"),
        ("part.pt", None, "needs its network"),
    ]:
        with pytest.raises(ks.InputError, match=cause):
            ks.export(source, "out.onnx", checkpoint=checkpoint, **OPTIONS)
    assert not (tmp_path / "ran").exists()


def archive(net, dynamic=False):
    open_axes = ({2: torch.export.Dim.AUTO, 3: torch.export.Dim.AUTO},) if dynamic else None
    example = torch.zeros(1, 3, 32, 32) if dynamic else torch.zeros(1, 3, 48, 64)
    torch.export.save(torch.export.export(net.eval(), (example,), dynamic_shapes=open_axes), "net.pt2")
    return "net.pt2"


@pytest.mark.parametrize("dynamic", [False, True])
def test_an_archive(net, dynamic):
    ks.export(archive(net, dynamic), "out.onnx", **OPTIONS)
    assert_runs_as(net, "out.onnx")


def changed(path, changes):
    """A copy of the archive. `changes` maps the end of a member's name to a function of its bytes."""
    with zipfile.ZipFile(path) as old, zipfile.ZipFile("changed.pt2", "w") as new:
        for name in old.namelist():
            change = next((f for end, f in changes.items() if name.endswith(end)), bytes)
            new.writestr(name, change(old.read(name)))
    return "changed.pt2"


def test_an_archive_runs_no_code(net, tmp_path):
    path, code = archive(net, dynamic=True), "open('ran', 'w')"
    torch.save(LeavesAMark(), "code.pt")
    pickled = (tmp_path / "code.pt").read_bytes()
    for changes in [
        {
            "weights_config.json": lambda x: x.replace(b'"use_pickle": false', b'"use_pickle": true'),
            "weight_0": lambda _: pickled,
        },
        {"model.json": lambda x: x.replace(b'"expr_str": "', f'"expr_str": "{code} and '.encode())},
        {"model.json": lambda x: x.replace(b"torch.ops.aten.gelu.default", b"torch.os.system")},
    ]:
        with pytest.raises(ks.InputError, match="could run code"):
            ks.export(changed(path, changes), "out.onnx", **OPTIONS)
    left_out = {
        "model.pt": lambda _: pickled,
        "model.json": lambda x: json.dumps(json.loads(x) | {"guards_code": [code]}),
    }
    ks.export(changed(path, left_out), "out.onnx", **OPTIONS)
    assert not (tmp_path / "ran").exists()


def test_a_size_that_the_network_cannot_take_is_named_with_the_nearest(tmp_path):
    module = torch.nn.Sequential(torch.nn.PixelUnshuffle(16), torch.nn.Conv2d(768, 3, 1))
    with pytest.raises(ks.InputError, match=r"cannot take 100x75; the nearest that it can is --size 96x80$"):
        ks.export(module, tmp_path / "out.onnx", preset="segformer", size=(100, 75))


def test_torchvisions_ssdlite_gives_its_own_boxes(tmp_path):
    detection = library("torchvision.models.detection")
    torch.manual_seed(0)
    network = detection.ssdlite320_mobilenet_v3_large(weights_backbone=None, num_classes=4, score_thresh=0.01)
    image = picture(0, (320, 320))
    tensor = torch.tensor(image[..., ::-1] / 255, dtype=torch.float32).permute(2, 0, 1)
    for layer in network.modules():
        layer.momentum = 1  # so that one batch gives the batch norms statistics, and the layers a signal
    features = network.backbone(2 * torch.stack([tensor, tensor.flip(1), tensor.flip(2), 1 - tensor]) - 1)
    network.head(list(features.values()))
    network.eval()
    scores = network([tensor])[0]["scores"].detach().numpy()[6:20]
    network.score_thresh = least = float(scores[np.argmin(np.diff(scores)) :][:2].mean())  # in the widest gap
    theirs = network([tensor])[0]
    assert ks.export(network, tmp_path / "out.onnx")["preset"] == "ssd"
    found = ks.Model.load(tmp_path / "out.onnx").but(min_score=least)(image)
    np.testing.assert_array_equal(found.class_ids, theirs["labels"])
    np.testing.assert_allclose(found.xyxy, theirs["boxes"].detach(), atol=0.05)
    assert len(found) > 5


class Branching(torch.nn.Module):
    def forward(self, x):
        return x if x.sum() > 0 else -x


def test_a_failed_trace_prints_no_graph(tmp_path, capfd):
    with pytest.raises(ks.InputError, match="cannot trace it"):
        ks.export(Branching(), tmp_path / "out.onnx", preset="raw", inputs=["x:1x3x4x4"])
    assert capfd.readouterr() == ("", "")


class Spectrum(torch.nn.Module):
    def forward(self, x):
        return torch.linalg.eigvalsh(x)


def test_an_unsupported_operator_is_named_with_its_layer(tmp_path):
    module = torch.nn.Sequential()
    module.add_module("neck", torch.nn.Sequential(torch.nn.ReLU(), Spectrum()))
    with pytest.raises(ks.InputError, match=r"operator aten\S*eig\S* in layer 'neck.1'"):
        ks.export(module, tmp_path / "out.onnx", preset="raw", inputs=["x:1x3x4x4"])
