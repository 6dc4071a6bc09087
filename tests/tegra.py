"""A Jetson's sensors. The tegrastats lines are real, from the tests of Beszel and the Datadog Agent."""

import os

ORIN_NANO = (
    "06-18-2025 11:25:24 RAM 3452/7620MB (lfb 25x4MB) SWAP 1518/16384MB (cached 174MB) "
    "CPU [1%@1420,2%@1420,0%@1420,2%@1420,2%@729,1%@729] GR3D_FREQ 0% cpu@50.031C soc2@49.031C soc0@50C "
    "gpu@49.031C tj@50.25C soc1@50.25C VDD_IN 4824mW/4824mW VDD_CPU_GPU_CV 518mW/518mW VDD_SOC 1475mW/1475mW"
)
XAVIER_NX = (
    "RAM 4412/7772MB (lfb 237x4MB) SWAP 139/3886MB (cached 2MB) "
    "CPU [9%@1190,6%@1190,6%@1190,5%@1190,4%@1190,8%@1267] EMC_FREQ 10%@1600 GR3D_FREQ 62%@306 APE 150 "
    "MTS fg 0% bg 0% AO@41.5C GPU@43C PMIC@100C AUX@41.5C CPU@43.5C thermal@42.55C VDD_IN 4067/4067 "
    "VDD_CPU_GPU_CV 738/738 VDD_SOC 1353/1353"
)
NANO = (
    "RAM 534/3964MB (lfb 98x4MB) SWAP 5/1982MB (cached 1MB) IRAM 0/252kB(lfb 252kB) "
    "CPU [16%@204,9%@204,0%@204,0%@204] EMC_FREQ 0%@204 GR3D_FREQ 0%@76 APE 25 PLL@34C CPU@36.5C PMIC@100C "
    "GPU@36C AO@39.5C thermal@36.25C POM_5V_IN 1022/1022 POM_5V_GPU 0/0 POM_5V_CPU 204/204"
)


def fake_tegrastats(folder, monkeypatch):
    program = folder / "tegrastats"
    program.write_text(f"#!/bin/sh\necho $$ >'{folder}/pid'\nwhile echo '{ORIN_NANO}'; do sleep 0.02; done\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")


def write_sysfs(root, capped=0, over_currents=7, gpu_mhz=918):
    """Made up, in an Orin's formats. Its fan runs and an alert is up, which is not throttling."""
    folders = {
        "sys/bus/i2c/devices/1-0040/hwmon/hwmon1": {
            **{"in1_label": "VDD_IN", "in1_input": 5000, "curr1_input": 1500},
            **{"in2_label": "NC", "in2_input": 1, "curr2_input": 1},
            **{"in7_label": "Sum of shunt voltages", "in7_input": 1, "curr7_input": 1},
        },
        "sys/devices/virtual/thermal/thermal_zone0": {"type": "gpu-thermal", "temp": 71500},
        "sys/devices/virtual/thermal/thermal_zone1": {"type": "cv0-thermal"},
        "sys/devices/virtual/thermal/cooling_device0": {"type": "devfreq-17000000.gpu", "cur_state": capped},
        "sys/devices/virtual/thermal/cooling_device1": {"type": "pwm-fan", "cur_state": 2},
        "sys/devices/virtual/thermal/cooling_device2": {"type": "gpu-throttle-alert", "cur_state": 1},
        "sys/class/hwmon/hwmon3": {"oc3_event_cnt": over_currents},
        "sys/class/devfreq/15340000.vic": {"cur_freq": 115_200_000},
        "sys/class/devfreq/17000000.gpu": {"cur_freq": gpu_mhz * 10**6, "device/load": 990},
        "sys/devices/system/cpu/cpufreq/policy0": {"scaling_cur_freq": 1_728_000},
        "etc": {
            "nvpmodel.conf": "< POWER_MODEL ID=0 NAME=15W >\n< POWER_MODEL ID=1 NAME=25W >",
            "nv_tegra_release": "# R36 (release), REVISION: 4.3",
        },
        "var/lib/nvpmodel": {"status": "pmode:0001"},
        "proc/device-tree": {"model": "NVIDIA Jetson Orin Nano Developer Kit\0"},
    }
    for folder, files in folders.items():
        for name, value in files.items():
            (path := root / folder / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"{value}\n")
