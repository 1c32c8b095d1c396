import itertools

import pytest

from edgecnn.runtime.agent.profiling import op_times
from edgecnn.runtime.machine import describe_machine
from edgecnn.runtime.timing import summarise_latency, time_calls


def timed(durations):
    now = [0.0]

    def call():
        now[0] += next(durations)

    return time_calls(call, clock=lambda: now[0])


def test_warm_up_is_left_out():
    samples = timed(itertools.chain([0.5], itertools.repeat(0.004)))
    assert max(samples) == pytest.approx(4)
    assert len(samples) == pytest.approx(500, abs=1)


def test_a_slow_model_stops_early_and_has_no_p99():
    latency = summarise_latency(timed(itertools.repeat(1.0)))
    assert (latency.samples, latency.p50, latency.p99) == (20, 1000, None)


def test_percentiles():
    latency = summarise_latency(range(101))
    assert (latency.p50, latency.p95, latency.p99) == (50, 95, 99)


@pytest.mark.parametrize(
    ("files", "model", "board"),
    [
        ({"proc/device-tree/model": "Raspberry Pi 5 Model B Rev 1.0\0"},
         "Raspberry Pi 5 Model B Rev 1.0", "pi"),
        ({"proc/device-tree/model": "NVIDIA Orin Nano Developer Kit\0",
          "etc/nv_tegra_release": "# R36 (release)"}, "NVIDIA Orin Nano Developer Kit", "jetson"),
        ({"proc/cpuinfo": "model\t\t: 1\nmodel name\t: Some CPU\n"}, "Some CPU", None),
    ],
)  # fmt: skip
def test_boards_are_recognised(files, model, board, tmp_path):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    machine = describe_machine(tmp_path)
    assert (machine.model, machine.board, machine.emulated) == (model, board, False)


def test_op_times_are_for_one_run_however_many_were_profiled():
    def summary(mean_ms, calls):
        row = f"  Delegate/Add (ND)  0.000  0.300  {mean_ms}  50.0%  50.0%  0.000  {calls}  add"
        return f"=== Run Order ===\n{row}\n=== Top by Computation Time ===\n{row}\n"

    assert op_times(summary(0.3, 2), summary(0.25, 100)) == [("XNNPACK Add (ND)", 0.5)]
