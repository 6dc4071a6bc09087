"""The trainer, on a network of a few weights that is entered in the table as any other would be."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

import kerbsight as ks
from conftest import library
from doubles import eventually
from kerbsight_models.networks import NETWORKS, task_for
from kerbsight_models.training.recipe import Optimizer, load_recipe, recipe_names
from kerbsight_models.training.result import load_result

torch = library("torch")

RECIPE = {
    "network": "line",
    "steps": 60,
    "batch": 4,
    "validations": 3,
    "average_weights": 0.8,
    "optimizer": {"learning_rate": 0.2},
}
COMMAND = [sys.executable, str(Path(__file__).parents[1] / "line_network.py"), "train"]


@pytest.fixture
def recipe(tmp_path, monkeypatch):
    monkeypatch.setitem(NETWORKS, "line", "line_network:LineTask")
    monkeypatch.chdir(tmp_path)
    Path("line.yaml").write_text(yaml.safe_dump(RECIPE))
    return "line.yaml"


def weights(run):
    return torch.nn.utils.parameters_to_vector(load_result(run)[1].parameters()).detach()


@pytest.mark.parametrize("optimizer", [{"name": "adamw"}, {"name": "sgd", "learning_rate": 0.05}])
def test_a_run_learns_and_leaves_its_log_and_pictures(recipe, optimizer):
    report = ks.train(recipe, "run", changes={"optimizer": optimizer})
    assert weights("run").tolist() == pytest.approx([2, -1, 0.5], abs=0.05)
    log = [json.loads(line) for line in Path("run/log.jsonl").read_text().splitlines()]
    assert [entry["step"] for entry in log] == [20, 40, 60] and log[-1]["scores"] == report["scores"]
    assert len(list(Path("run/pictures").glob("*.png"))) == 3
    assert load_result("run")[0].options.prepared
    assert ks.train("run/recipe.yaml", "run") == report


def test_the_seed_alone_decides_the_result(recipe):
    for run, seed, loaders in (("a", 1, 0), ("b", 1, 1), ("c", 2, 0)):
        ks.train(recipe, run, changes={"seed": seed, "steps": 5, "options.dropout": 0.2}, loaders=loaders)
    assert torch.equal(weights("a"), weights("b")) and not torch.equal(weights("a"), weights("c"))


def test_a_killed_run_resumes_to_the_same_weights(recipe):
    changes = {"checkpoint_s": 0, "steps": 12, "options.dropout": 0.2}
    words = [f"--set={key}={value}" for key, value in changes.items()]
    with subprocess.Popen(
        [*COMMAND, recipe, "--out", "run", *words], env=os.environ | {"HANG": "1"}
    ) as child:
        try:
            eventually(Path("hanging").exists, 300)
            with pytest.raises(ks.InputError, match="another run is training here"):
                ks.train(recipe, "run", changes=changes)
        finally:
            child.send_signal(signal.SIGKILL)
    steps = []
    ks.train(recipe, "run", changes=changes, progress=lambda _, done, total: steps.append(done))
    ks.train(recipe, "whole", changes=changes)
    assert steps == list(range(7, 13)) and torch.equal(weights("run"), weights("whole"))


def test_two_processes_under_torchrun_learn_what_one_does(recipe):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    words = [*torchrun, "--nproc-per-node=2", *COMMAND[1:], recipe, "--out", "two", "--steps=10", "--json"]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    done = subprocess.run(
        [*words, "--device=cpu"], capture_output=True, text=True, timeout=600, env=environment
    )
    assert done.returncode == 0, done.stderr
    one, two = ks.train(recipe, "one", changes={"steps": 10}, device="cpu"), json.loads(done.stdout)
    assert two["processes"] == 2 and two["loss"] == pytest.approx(one["loss"], rel=1e-4)
    assert weights("two") == pytest.approx(weights("one"), abs=1e-4)


def test_a_time_limit_ends_the_run_and_a_result_starts_the_next(recipe):
    assert ks.train(recipe, "short", changes={"steps": None, "minutes": 1e-9})["step"] == 1
    changes = {"start_from": "short", "seed": 5, "steps": 1, "optimizer.learning_rate": 1e-9}
    ks.train(recipe, "next", changes=changes)
    assert weights("next") == pytest.approx(weights("short"), abs=1e-6)


def test_earlier_work_is_never_lost(recipe):
    ks.train(recipe, "run", changes={"steps": 2})
    before = Path("run/model.safetensors").read_bytes()
    with pytest.raises(ks.InputError, match="holds a run with other steps"):
        ks.train(recipe, "run")
    Path("run/checkpoint.pt").write_bytes(b"cut short")
    with pytest.raises(ks.InputError, match=r"checkpoint\.pt: damaged"):
        ks.train(recipe, "run")
    Path("run/checkpoint.pt").unlink()
    with pytest.raises(ks.InputError, match="would be lost"):
        ks.train(recipe, "run")
    with pytest.raises(ks.InputError, match="is also an input"):
        ks.export("run", "run/model.safetensors")
    assert Path("run/model.safetensors").read_bytes() == before


def test_a_diverging_run_stops_without_a_result(recipe):
    with pytest.raises(ks.KerbsightError, match="not finite at step"):
        ks.train(recipe, "run", changes={"optimizer": {"name": "sgd", "learning_rate": 1e9}})
    assert not Path("run/model.safetensors").exists()


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"network": "lime"}, "did you mean 'line'"),
        ({"steps": None}, "give steps or minutes"),
        ({"optimizer.learning_rte": 1}, "did you mean 'learning_rate'"),
        ({"options.dropuot": 1}, "options: dropuot: unknown key"),
        ({"start_from": "nowhere"}, "nowhere: no such file"),
        ({"start_from": "line.yaml"}, "not a readable safetensors file"),
    ],
)
def test_a_bad_recipe_names_its_cause(recipe, changes, cause):
    with pytest.raises(ks.InputError, match=cause):
        ks.train(recipe, "run", changes=changes)


def test_bad_data_in_a_loader_process_is_still_one_line(recipe):
    with pytest.raises(ks.InputError, match=r"^x\.png: damaged$"):
        ks.train(recipe, "run", changes={"options.damaged": True}, loaders=1)


def test_schedules():
    halving = Optimizer(learning_rate=8, warmup=0, schedule="halving", halve_at=(0.5, 0.75))
    assert [halving.rate(done) for done in (0, 0.5, 0.9)] == [8, 4, 2]
    cosine = Optimizer(learning_rate=1, warmup=0.1, final_rate=0)
    assert [cosine.rate(done) for done in (0, 0.5, 1)] == pytest.approx([0.05, 0.5, 0])


@pytest.mark.parametrize("name", recipe_names())
def test_each_built_in_recipe_suits_its_network(name):
    recipe = load_recipe(name)
    assert task_for(recipe, name).options.model_fields_set == set(recipe.options)


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_mixed_precision_learns_on_a_gpu(recipe):
    assert ks.train(recipe, "run", device="cuda")["device"] == "cuda"
    assert weights("run").tolist() == pytest.approx([2, -1, 0.5], abs=0.1)
