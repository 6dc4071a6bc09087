"""The package as editors see it, and how the program starts and ends."""

import signal
import subprocess
import sys
import textwrap
from importlib import metadata

import pytest

import kerbsight as ks
from conftest import library


def python(script, *words, **options):
    command = [sys.executable, "-c", textwrap.dedent(script), *map(str, words)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, **options)


def test_the_version_is_the_packages(cli):
    assert ks.__version__ == metadata.version("kerbsight")
    assert cli("--version").stdout == f"kerbsight {ks.__version__}\n"


@pytest.mark.parametrize("words", [["--help"], ["run", "--help"], ["--version"]])
def test_help_loads_no_heavy_library(words):
    script = """
        import atexit, sys
        atexit.register(lambda: print({"numpy", "cv2", "kerbsight.config", "onnx"} & sys.modules.keys()))
        from kerbsight.__main__ import main
        main()
    """
    assert python(script, *words).stdout.endswith("set()\n")


def test_every_public_name_loads_without_torch():
    script = """
        import sys
        sys.modules["torch"] = None
        from kerbsight import *
        print(Frame.__name__, Source.__name__)
    """
    assert python(script).stdout == "Frame Source\n"


def test_a_type_checker_sees_every_public_name(tmp_path):
    library("mypy")
    lines = [
        "import kerbsight as ks",
        "for scene in ks.Pipeline(ks.Config(cameras=[{'source': 'sim'}])):",
        "    reveal_type(scene.objects[0].class_names)",
        "ks.Pipelne",
        *(f"reveal_type(ks.{name})" for name in [*ks.__all__, "__version__"]),
    ]
    (tmp_path / "use.py").write_text("\n".join(lines))
    said = python("from mypy.main import main; main()", "use.py", cwd=tmp_path).stdout.splitlines()
    assert (
        "tuple[" in said[0] and 'no attribute "Pipelne"' in said[1] and said[-1].startswith("Found 1 error")
    )
    assert len(said) == len(ks.__all__) + 4 and not [line for line in said if line.endswith('is "Any"')]


@pytest.mark.parametrize("module", ["threading", "typer", "rich.console", "numpy", "cv2", "pydantic_core"])
def test_ctrl_c_during_any_import_ends_quietly(module):
    script = """
        import os, signal, sys
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores it
        wanted = sys.argv.pop(1)
        sys.modules.pop(wanted, None)

        class Interrupter:
            def find_spec(self, name, *_):
                if name == wanted and self in sys.meta_path:
                    sys.meta_path.remove(self)
                    os.kill(os.getpid(), 2)

        sys.meta_path.insert(0, Interrupter())
        from kerbsight.__main__ import main
        main()
    """
    done = python(script, module, "run", "--source", "sim")
    assert (done.returncode, done.stderr) == (128 + signal.SIGINT, "")


def test_a_signal_inside_a_finaliser_is_not_lost():
    script = """
        import os, time
        from kerbsight.pipeline.shutdown import orderly_exit

        class Doomed:
            def __del__(self):
                os.kill(os.getpid(), 15)
                time.sleep(5)

        with orderly_exit(lambda: None):
            Doomed()
            print("drove on")
    """
    done = python(script)
    assert (done.returncode, done.stdout, done.stderr) == (128 + signal.SIGTERM, "", "")


def test_a_program_that_runs_while_it_is_imported_still_stops_at_once(tmp_path):
    (tmp_path / "robot.py").write_text(
        "import os, kerbsight as ks\n"
        "for scene in ks.Pipeline(ks.Config(cameras=[{'source': 'sim'}])):\n"
        "    print('scene')\n"
        "    os.kill(os.getpid(), 15)\n"
    )
    done = python("import robot", cwd=tmp_path)
    assert (done.returncode, done.stdout) == (128 + signal.SIGTERM, "scene\n")


@pytest.mark.parametrize(
    "allocation",
    [
        "np.ones(2**40, np.uint8)",
        "cv2.resize(np.ones((4, 4, 4)), (2**15, 2**15))",
        "[threading.Thread(target=time.sleep, args=[9], daemon=True).start() for _ in range(9999)]",
    ],
)
def test_running_out_of_memory_is_one_line_after_the_last_stop(allocation):
    script = f"""
        import resource, threading, time
        import cv2, numpy as np
        import kerbsight as ks
        from kerbsight.__main__ import main
        from kerbsight_bridge import outputs

        def match(*views):
            used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
            resource.setrlimit(resource.RLIMIT_AS, (used + 2**28, -1))
            {allocation}

        def Printer(address):
            return ks.Callback(lambda scene: print(scene.faults))

        ks.StereoMatcher.__call__, outputs.OUTPUTS["print"] = match, "__main__:Printer"
        main()
    """
    done = python(script, "run", "--source", "sim", "--output", "print:", "--json")
    assert (done.returncode, done.stderr.count("\n")) == (1, 1), done.stderr
    assert done.stderr.startswith("kerbsight: out of memory") and done.stdout.endswith("('exiting',)\n")
