"""The lines here have the shapes that the boards' tools print. Their values are made up."""

import shlex
from pathlib import Path
from statistics import fmean

import pytest

from edgecnn.benchmark.conditions import summarise_conditions
from edgecnn.runs.folder import INT8_FILE
from edgecnn.runtime.agent import readings
from edgecnn.runtime.agent.readings import Reading
from edgecnn.runtime.agent.sensors import with_linux_sensors
from edgecnn.workflows.bench import bench
from tests.support import edgecnn, in_chromium

PMIC = """\
   3V3_SYS_A current(1)=0.10000000A
  VDD_CORE_A current(7)=4.00000000A
   0V8_AON_A current(16)=0.50000000A
  VDD_CORE_V volt(15)=0.90000000V
   3V3_SYS_V volt(9)=3.30000000V
   0V8_AON_V volt(19)=0.80000000V
     EXT5V_V volt(24)=5.10000000V
"""
MEMORY = "RAM 400/3964MB (lfb 7x4MB) SWAP 0/1982MB (cached 0MB) IRAM 0/252kB(lfb 252kB)"


def test_the_pis_rails_are_paired_by_name():
    assert readings.pi_power(PMIC)[0] == pytest.approx(0.33 + 3.6 + 0.4)


@pytest.mark.parametrize(
    "text",
    ['error=1 error_msg="Command not registered"', "Can't open device file: /dev/vcio", ""],
)
def test_a_failing_vcgencmd_is_no_reading(text):
    assert readings.pi_flags(text) == readings.pi_power(text) == (None, None)
    assert readings.pi_celsius(text) is readings.pi_megahertz(text) is None


@pytest.mark.parametrize(
    ("line", "celsius", "megahertz", "watts"),
    [
        ("CPU [5%@102,9%@1479] GR3D_FREQ 0%@76 CPU@23.5C PMIC@100C POM_5V_IN 900/950 "
         "POM_5V_CPU 84/105", 23.5, 1479, 0.9),
        ("CPU [57%@2188,off,off] GR3D_FREQ 39% Tdiode@37.75C PMIC@50C", 37.75, 2188, None),
        ("GPU@28C PMIC@100C GPU 1000/1155 CPU 400/385 SYS5V 2600/2692", 28, None, 4),
        ("CV0@-256C tj@41.5C VDD_GPU_SOC 2000mW/2390mW NC 0mW/0mW VIN_SYS_5V0 3500mW/1mW",
         41.5, None, 5.5),
        ("CPU [2%@729] GR3D_FREQ 12%@[1300,1300] cpu@45.5C/99C VDD_IN 3500mW/1mW/2mW "
         "VDD_SOC 9mW/9mW/9mW", 45.5, 729, 3.5),
        ("tj@50C EMC_FREQ 12 VDD_IN 28500mW", 50, None, 28.5),
        ("GR3D_FREQ @[1000,1000,1000]", None, None, None),
    ],
)  # fmt: skip
def test_every_form_of_tegrastats(line, celsius, megahertz, watts):
    reading = readings.tegra_reading(f"01-02-2026 08:38:09 {MEMORY} {line}\n", 0)
    assert (reading.celsius, reading.megahertz, reading.watts) == (celsius, megahertz, watts)
    assert reading.flags is None


def test_the_power_mode_is_found_among_warnings():
    text = "NVPM WARN: fan mode is not set!\nNV Power Mode: MODE_15W_6CORE\n2\nNVPM ERROR: 13"
    assert readings.jetson_power_mode(text) == "MODE_15W_6CORE"


@pytest.mark.parametrize(
    ("states", "throttled", "flags"),
    [
        ([0x0, 0x0], False, ()),
        ([0x50000, 0x50000], False, ()),
        ([0x0, 0x10000], True, ("under-voltage",)),
        ([0x40000, 0x40004, 0x40000], True, ("throttled",)),
        ([None, None], None, ()),
    ],
)
def test_only_throttling_during_the_run_counts(states, throttled, flags):
    texts = ["" if bits is None else f"throttled={bits:#x}" for bits in states]
    taken = [Reading(0, None, None, None, None, *readings.pi_flags(text)) for text in texts]
    conditions = summarise_conditions(taken, [], 1)
    assert (conditions.throttled, conditions.flags) == (throttled, flags)


def test_energy_comes_from_the_power_while_the_model_ran():
    taken = [Reading(time, watts=watts) for time, watts in ((0, 2), (1, 6), (2, 8), (3, 2))]
    assert summarise_conditions(taken, [(0.5, 2.5)], mean_ms=10).energy_mj == 70


def test_the_kernels_sensors_fill_the_gaps(tmp_path):
    files = {
        "class/thermal/thermal_zone0/temp": "61500",
        "devices/system/cpu/cpu0/cpufreq/scaling_cur_freq": "1500000",
        "class/thermal/cooling_device0/type": "pwm-fan",
        "class/thermal/cooling_device0/cur_state": "2",
        "class/thermal/cooling_device1/type": "thermal-cpufreq-0",
        "class/thermal/cooling_device1/cur_state": "0",
    }
    assert with_linux_sensors(Reading(0), tmp_path) == Reading(0)
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    assert with_linux_sensors(Reading(0), tmp_path) == Reading(0, 61.5, 1500, flags=())
    (tmp_path / "class/thermal/cooling_device1/cur_state").write_text("3")
    assert with_linux_sensors(Reading(0), tmp_path).flags == ("throttled",)


def test_a_board_that_trips_mid_run_is_marked_everywhere(run, fake_board):
    vcgencmd = f"""
        calls=$(cat "$HOME/calls" 2>/dev/null | wc -l)
        case $1 in
            get_throttled) echo >> "$HOME/calls"; echo throttled=0x$((calls == 4 ? 4 : 0)) ;;
            measure_temp) echo "temp=$((50 + calls)).0'C" ;;
            measure_clock) echo "frequency(0)=2400000000" ;;
            pmic_read_adc) printf %s {shlex.quote(PMIC)} ;;
        esac"""
    fake_board("hot", {"vcgencmd": vcgencmd})
    fake_board("orin", {"tegrastats": "while echo tj@50C VDD_IN 5000mW/1mW; do sleep 0.1; done"})
    devices = "--device", "hot", "--device", "orin"
    printed = edgecnn(
        "bench", run.path / INT8_FILE, *devices, "--sustain", 0.02, "--out", "b.html"
    ).stdout
    for shown in (printed, run.report_file.read_text(), in_chromium(Path("b.html"))):
        for words in ("THROTTLED", "hot was slowed", "unknown", "USB, HATs", "VDD_IN"):
            assert words in shown
        assert "The temperature went from" in shown
    assert 'alt="Accuracy against latency"' in run.report_file.read_text()

    [result] = bench([run.path / INT8_FILE], device="orin", limit=1).results
    assert result.conditions.watts == 5
    mean_ms = fmean(run.benchmarks(result.sha256)[-1].samples_ms)
    assert result.conditions.energy_mj == pytest.approx(5 * mean_ms, rel=0.001)
