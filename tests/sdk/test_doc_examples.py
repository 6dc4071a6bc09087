"""Every command and code block in the docs is run or, where it needs a user's files, loaded."""

import ast
import inspect
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
import typer

import kerbsight as ks
from conftest import library
from kerbsight.cli import build_app
from kerbsight_bridge import outputs
from kerbsight_models.training.recipe import load_recipe
from kerbsight_runtime import sources
from kerbsight_runtime.base.addresses import scheme_of
from kerbsight_runtime.base.yaml_file import parse_yaml, validate
from kerbsight_runtime.models.preset import load_preset

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCE = re.compile(r"(?ms)^ *```(\w*)\n(.*?)^ *```")
BLOCKS = [(page.name, language, text) for page in PAGES for language, text in FENCE.findall(page.read_text())]
APP = typer.main.get_command(build_app())
# Programs that change the machine. A line of theirs is only checked as shell syntax.
SYSTEM = {"sudo", "source", ".", "python3", "/usr/bin/python3"}
SELF_CONTAINED = re.compile(
    r"kerbsight run (--source (sim --frames|drive.mcap)|examples/robot.yaml --frames)"
)


def blocks(language):
    return [pytest.param(text, id=page) for page, own, text in BLOCKS if own == language]


def commands(lines):
    return {" ".join(part.split()) for line in lines for part in line.split("&&") if part.strip()}


SHELL_LINES = commands(
    x for _, own, text in BLOCKS if own == "sh" for x in text.replace("\\\n", "").splitlines()
)
INLINE = re.compile(r"`((?:PYTHONPATH=\S+ )?(?:kerbsight|python|pip install) [^`…]+)`")
INLINE_LINES = commands(x for page in PAGES for x in INLINE.findall(FENCE.sub("", page.read_text())))


def words_of(line):
    """The program and its arguments, without variables that are set before it."""
    words = shlex.split(line, comments=True)
    while re.match(r"[A-Z_]+=", words[0]):
        del words[0]
    return words


def test_every_block_says_its_language():
    assert {language for _, language, _ in BLOCKS} <= {"sh", "yaml", "python", "c", "toml", "text"}
    assert not [text for _, language, text in BLOCKS if language == "text" and "kerbsight " in text]


def check_addresses(source_addresses, output_addresses):
    assert all(sources.is_path(x) or scheme_of(x) in (*sources.SOURCES, "push") for x in source_addresses)
    for address in output_addresses:
        try:
            outputs.make_output(address)
        except ks.InputError as error:
            assert re.search("is not installed|ros2:// needs", str(error)), error


def check_kerbsight(words, whole=True):
    if words[0].startswith("--"):
        assert words[0] in ("--help", "--version")
        return
    command = APP.commands[words[0]]
    if len(words) == 1 or not whole:  # a sentence may name only the options that it is about
        options = {name for each in command.params for name in each.opts}
        assert {word for word in words if word.startswith("--")} <= options
        return
    with mock.patch("kerbsight_runtime.models.decoders.registry.import_decoder"):  # the user's own module
        given = command.make_context(words[0], words[1:]).params
    check_addresses(filter(None, [given.get("source")] * (words[0] == "run")), given.get("output") or ())
    for key, load in (("preset", load_preset), ("recipe", load_recipe)):
        if given.get(key) and not Path(given[key]).suffix and not given[key].isupper():
            load(given[key])


def check_benchmark(words):
    """Its options are read from its source, since it may need libraries that only it installs."""
    calls = [x for x in ast.walk(ast.parse((ROOT / words[0]).read_text())) if isinstance(x, ast.Call)]
    options = {x.args[0].value for x in calls if getattr(x.func, "attr", "") == "add_argument" and x.args}
    assert {word for word in words if word.startswith("--")} <= options


@pytest.mark.parametrize("line", sorted(SHELL_LINES | INLINE_LINES))
def test_each_command_is_understood(line):
    subprocess.run(["bash", "-n", "-c", line], check=True)
    program, *words = words_of(line)
    if program.endswith("kerbsight"):
        check_kerbsight(words, whole=line in SHELL_LINES)
    elif program == "torchrun":
        check_kerbsight(words[words.index("kerbsight") + 1 :])
    elif program == "python" and words[0] == "-m":
        assert any(ROOT.glob(f"*/{words[1].replace('.', '/')}.py"))
    elif program == "python":
        check_benchmark(words)
    elif program.endswith("pip"):
        extras = {x for group in re.findall(r"\.\[([\w,]+)\]", line) for x in group.split(",")}
        assert extras <= set(re.findall(r"(?m)^(\w+) = \[", (ROOT / "pyproject.toml").read_text()))
        assert "-r" not in words or (ROOT / words[words.index("-r") + 1]).is_file()
    else:
        assert program in SYSTEM or program == ".venv/bin/pytest" or os.access(ROOT / program, os.X_OK)


@pytest.mark.parametrize(
    "text", [*blocks("yaml"), *(x.read_text() for x in sorted(ROOT.glob("examples/*.yaml")))]
)
def test_each_yaml_block_loads_as_what_it_is(text, tmp_path):
    (file := tmp_path / "block.yaml").write_text(text)
    keys = parse_yaml(text, file)
    if "ros__parameters" in text:
        assert keys["collision_monitor"]["ros__parameters"]["kerbsight"]["topic"] == "/kerbsight/scan"
    elif "focal_px" in keys:
        assert ks.StereoRig.load(file).focal_px == keys["focal_px"]
    elif "--preset" in text:
        assert load_preset(str(file)).classes
    elif {"base", "fog"} & keys.keys():
        file.write_text(text if "base" in keys else f"base: btm-yolo-edge\n{text}")
        assert load_recipe(file).steps
    else:
        config = validate({"cameras": [{"source": "sim"}]} | keys, ks.Config, "the block")
        check_addresses([camera.source for camera in config.cameras], config.outputs)


@pytest.mark.parametrize("text", blocks("toml"))
def test_each_toml_block_names_the_real_entry_point_groups(text):
    groups = library("tomllib" if sys.version_info >= (3, 11) else "tomli").loads(text)["project"][
        "entry-points"
    ]
    assert groups.keys() <= {sources.REGISTRY.group, outputs.REGISTRY.group}


@pytest.mark.parametrize("text", blocks("python"))
def test_each_call_of_the_api_fits_its_signature(text):
    compile(text, "the block", "exec")
    for call in (node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Call)):
        if re.fullmatch(r"ks(\.\w+)+", name := ast.unparse(call.func)):
            inspect.signature(eval(name)).bind(*call.args, **{each.arg: each for each in call.keywords})


@pytest.fixture
def checkout(tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    return tmp_path


@pytest.mark.parametrize("text", [x for x in blocks("python") if x.values[0].startswith("import ")])
def test_each_whole_python_example_runs(text, checkout):
    """The drive is cut short, the view takes any free port, and there is a pair of images."""
    shutil.copy(ROOT / "tests/doubles.py", checkout)
    prelude = (
        "import kerbsight_runtime.sim.source as a, kerbsight.view.address as b\n"
        "a.ROUTE_M, b.DEFAULT_PORT = 0.3, 0\n"
        "from doubles import textured_pair; left, right = textured_pair()"
    )
    done = subprocess.run(
        [sys.executable, "-c", f"{prelude}\n{text}"], cwd=checkout, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("text", [x for x in blocks("sh") if SELF_CONTAINED.search(x.values[0])])
def test_each_command_that_needs_no_file_runs(text, checkout, cli):
    for line in filter(SELF_CONTAINED.match, text.splitlines()):
        done = cli(*words_of(line)[1:], cwd=checkout)
        assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("text", blocks("c"))
def test_each_c_block_compiles(text, program):
    head, _, body = text.rpartition("\n\n")
    arduino = "extern struct Port { int available(); int read(); } Serial; unsigned long millis();"
    source = f"{head}\n{arduino}\nvoid loop() {{ {body} }}"
    include = ROOT / "firmware_bridge/firmware/src"
    subprocess.run(
        [program("g++"), "-fsyntax-only", "-I", include, "-xc++", "-"], input=source, text=True, check=True
    )


def test_ci_runs_the_readmes_two_commands_before_it_installs_anything_else():
    script = (ROOT / ".ci/run").read_text()
    demo, tests = (text.strip() for page, _, text in BLOCKS[:2] if page == "README.md")
    assert script.index(demo) < script.index(tests) < script.index("pip install -q")
