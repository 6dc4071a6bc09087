"""The C receiver under sanitizers, on a simulated ATmega328P, and on a Cortex-M3 under QEMU."""

import re
import subprocess
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from bridge_rig.c_receiver import SOURCES
from conftest import unavailable
from doubles import IN_VIEW, MS, busy_scene, clear_scene, eventually, stop_scene
from kerbsight_bridge.mcu import fields
from kerbsight_bridge.mcu.output import encode, encode_limit
from kerbsight_bridge.outputs import make_output
from kerbsight_runtime.base.clock import SimulatedClock
from kerbsight_runtime.types.scene import Scene, Sectors

HERE, EXAMPLES, LIBRARY = Path(__file__).parent, SOURCES.parent / "examples", sorted(SOURCES.glob("*.c"))
STRICT = "-std=c99", "-pedantic", "-Wall", "-Wextra", "-Wconversion", "-Werror"
AVR = "-mmcu=atmega328p", "-Os"
ARDUINO = Path("/usr/share/arduino/hardware/arduino/avr")


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, timeout=600, **options)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout.decode()


def test_a_million_damaged_frames_under_sanitizers(program, tmp_path):
    flags = "-O2", "-flto", "-fsanitize=address,undefined", "-fno-sanitize-recover=all", f"-I{SOURCES}"
    run(program("gcc"), *STRICT, *flags, HERE / "fuzz_receiver.c", *LIBRARY, "-o", tmp_path / "fuzz")
    rng, frames = np.random.default_rng(0), []
    for session in range(256):
        range_m = np.where(rng.random(72) < 0.3, rng.uniform(0, 90, 72), np.nan)
        sectors = Sectors.measured(range_m, rng.uniform(-9, 90, 72), rng.random(72) < 0.9, 90)
        scene = busy_scene() if session % 2 else Scene(0, 150 * MS, sectors)
        frames += [encode(scene, session, sequence, 0) for sequence in (0, 1)]
    assert run(tmp_path / "fuzz", 10**6, input=b"".join(frames)) == "1000000 damaged, 0 accepted, 0 missed\n"


def test_the_whole_library_fits_4_kb_of_flash_and_512_bytes_of_ram(program, tmp_path):
    (tmp_path / "state.c").write_text('#include "kerbsight.h"\nkerbsight receiver = {0};\n')
    sources, elf = (*LIBRARY, tmp_path / "state.c"), tmp_path / "all.elf"
    run(
        program("avr-gcc"), *AVR, *STRICT[:4], "-Werror", "-nostartfiles", f"-I{SOURCES}", *sources, "-o", elf
    )
    text, data, bss = map(int, run(program("avr-size"), elf).split()[6:9])
    print(f"flash {text + data}, RAM {data + bss}")
    assert text + data <= 4096 and 424 < data + bss <= 512
    assert not re.search(r"malloc|sf3", run(program("avr-nm"), elf))  # no heap, and no floating point


def test_the_sketch_brakes_an_atmega328p(program, tmp_path):
    core = ARDUINO / "cores/arduino"
    if not core.is_dir():
        unavailable("arduino-core-avr is not installed")
    sources = [core / name for name in ("main.cpp", "HardwareSerial.cpp", "HardwareSerial0.cpp", "Print.cpp")]
    sources += [
        core / name for name in ("WMath.cpp", "hooks.c", "wiring.c", "wiring_analog.c", "wiring_digital.c")
    ]
    (tmp_path / "Brake.cpp").write_text(f'#include <Arduino.h>\n#include "{EXAMPLES}/Brake/Brake.ino"\n')
    flags = (
        "-DF_CPU=16000000L",
        "-ffunction-sections",
        "-fdata-sections",
        "-Wl,--gc-sections",
        "-std=gnu++11",
        "-std=gnu11",
    )
    includes = (f"-I{each}" for each in (core, ARDUINO / "variants/standard", SOURCES))
    run(
        program("avr-gcc"),
        *AVR,
        *flags,
        *includes,
        tmp_path / "Brake.cpp",
        *sources,
        *LIBRARY,
        "-o",
        tmp_path / "elf",
    )
    run(program("gcc"), HERE / "run_sketch.c", "-I/usr/include/simavr", "-lsimavr", "-o", tmp_path / "run")

    frames = []
    for count, word in enumerate("ggggggsssggggwwwgggg"):
        now_ns = count * 100 * MS // 3
        scene = Scene(now_ns, now_ns + 150 * MS, (stop_scene() if word == "s" else clear_scene()).sectors)
        if word == "w":
            scene.sectors.clear_m[IN_VIEW] = 0.85
        frames.append(encode_limit(scene, count) + encode(scene, 1, count, now_ns))
    printed = run(tmp_path / "run", tmp_path / "elf", input=b"".join(frames))
    print(printed)
    assert re.search(r"brake 1{1,3}0{4,6}1{2,4}0{3,5}1{2,4}0{9,11}1+ stack", printed)


@pytest.fixture
def cortex_m3(program, tmp_path):
    """The STM32 example, which here reports its speed limit as its speed. Its time runs at half speed."""
    example, elf = EXAMPLES / "stm32", tmp_path / "brake.elf"
    flags = (
        "-mcpu=cortex-m3",
        "-mthumb",
        "-Os",
        "-nostartfiles",
        "-DCORE_HZ=240000000",
        "-DMEASURED_MMPS=limit_mmps",
    )
    sources = "-T", example / "stm32.ld", f"-I{SOURCES}", example / "main.c", *LIBRARY
    run(program("arm-none-eabi-gcc"), *STRICT, *flags, *sources, "-o", elf)
    options = "-M", "netduino2", "-display", "none", "-monitor", "none", "-serial", "pty", "-kernel", elf
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen([program("qemu-system-arm"), *options], **pipes) as qemu:
        try:
            yield re.search(r"/dev/pts/\d+", qemu.stdout.readline())[0]
        finally:
            qemu.kill()


def test_a_cortex_m3_follows_the_real_sender_and_stops_when_it_dies(cortex_m3, monkeypatch):
    output, clock, decode = make_output(f"serial://{cortex_m3}"), SimulatedClock(), fields.motion
    limits_mps = []

    def on_uplink(record, now_ns):
        """On a busy machine QEMU loses timer ticks, so the firmware's reports are the sender's clock."""
        clock.sleep_until(now_ns + 20 * MS)
        limits_mps.append(decode(record, now_ns).velocity_mps[0])

    def limit_becomes(low_mps, high_mps, clear_m=None):
        for _ in range(30):
            count = len(limits_mps)
            if clear_m is not None:
                scene = clear_scene(clock.now_ns(), 400 * MS)
                scene.sectors.clear_m[36] = clear_m
                output.send(scene)
            eventually(lambda count=count: len(limits_mps) >= count + 8)
            if all(low_mps <= each <= high_mps for each in limits_mps[-2:]):
                return
        pytest.fail(f"the limit stays at {limits_mps[-1]} m/s")

    monkeypatch.setattr(fields, "motion", on_uplink)
    output.open(clock)
    with closing(output):
        limit_becomes(0, 0)
        limit_becomes(4.2, 5, clear_m=10)
        limit_becomes(1, 1.51, clear_m=1.96)
        limit_becomes(0, 0, clear_m=0.85)
        limit_becomes(4.2, 5, clear_m=10)
        limit_becomes(0, 0)
