"""The commands of docs/own-model.md, with tiny models."""

import json
import re
import shlex
import shutil
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest

import kerbsight as ks
from conftest import library
from kerbsight.__main__ import main

torch, transformers = library("torch"), library("transformers")
library("timm")

ROOT = Path(__file__).parents[2]
TINY = "pretrained=false", "input_size=[64,64]", "crop.size=null"
SMALLER = {
    "train sidewalk-edge": "train sidewalk-edge --steps 3 --set validations=1 --set options."
    + " --set options.".join(TINY),
    "--precision fp16": "--precision fp16 --allowance 100",
    "--frames 100": "--frames 2",
    "hf:nvidia/segformer-b0-finetuned-cityscapes-1024-1024": "hf:segformer",
    "1024x512": "64x32",
}


def label_streets(folder):
    rng = np.random.default_rng(0)
    for part in ("images", "masks"):
        (folder / part).mkdir(parents=True)
    (folder / "classes.txt").write_text("Road\nPavement\nCrossing\n")
    for index in range(32):
        ids = rng.integers(0, 3, (3, 4), np.uint8).repeat(16, 0).repeat(16, 1)
        cv2.imwrite(f"{folder}/masks/{index:04}.png", ids)
        cv2.imwrite(f"{folder}/images/{index:04}.jpg", 200 * np.eye(3, dtype=np.uint8)[ids])


def save_segformer(folder):
    sizes = {"hidden_sizes": [8], "depths": [1], "num_attention_heads": [1], "sr_ratios": [4]}
    steps = {"patch_sizes": [7], "strides": [4], "mlp_ratios": [1], "num_encoder_blocks": 1}
    torch.manual_seed(0)
    config = transformers.SegformerConfig(**sizes, **steps, id2label={0: "road", 1: "sidewalk"})
    transformers.SegformerForSemanticSegmentation(config).save_pretrained(folder)


def test_the_pages_commands_run(tmp_path, monkeypatch, capsys, request):
    def run(command):
        monkeypatch.setattr(sys, "argv", shlex.split(command))
        with pytest.raises(SystemExit) as end:
            main()
        printed = capsys.readouterr()
        assert not end.value.code, f"{command}\n{printed.err}"
        return printed.out

    monkeypatch.chdir(tmp_path)
    label_streets(tmp_path / "my-streets")
    save_segformer("segformer")
    shutil.copy(ROOT / "examples/robot.yaml", tmp_path)
    page = (ROOT / "docs/own-model.md").read_text()
    for full, small in SMALLER.items():
        assert full in page
        page = page.replace(full, small)
    commands = re.findall("^kerbsight .*", page, re.MULTILINE)
    (build,) = [x for x in commands if x.startswith("kerbsight build")]
    printed = "".join(run(x) for x in commands if x != build)

    assert "on 5 images" in printed and cv2.imread("mask.png").shape == (48, 64, 3)
    assert ks.Model.load("streets.onnx").metadata.preset.walkable == ("Pavement", "Crossing")
    for log in ("scenes.jsonl", "city.jsonl"):
        scenes = [json.loads(line) for line in Path(log).read_text().splitlines()]
        assert any(x["corridor"] and not x["faults"] for x in scenes)
    request.getfixturevalue("bench")  # only now, because stereo is slow on the simulated GPU
    assert "Gate passed" in run(build)
