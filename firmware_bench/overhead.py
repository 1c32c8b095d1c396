"""What edgecnn adds to what it measures: its start-up, and bench's p50 against a bare loop.

python -m firmware_bench.overhead MODEL.tflite
"""

import argparse
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

from ai_edge_litert.interpreter import Interpreter

from edgecnn.workflows.bench import bench

ROUNDS = 7


def median_seconds(call: Callable[[], object], repeats: int) -> float:
    samples = []
    for _ in range(repeats):
        start = time.perf_counter()
        call()
        samples.append(time.perf_counter() - start)
    return statistics.median(samples)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a .tflite outside any run")
    model = parser.parse_args().model

    command = [str(Path(sys.executable).with_name("edgecnn")), "--help"]
    start_up = median_seconds(lambda: subprocess.check_output(command), ROUNDS)
    print(f"edgecnn --help: {start_up:.2f} s")

    bare = Interpreter(str(model), num_threads=1)
    bare.allocate_tensors()
    ratios = []
    for _ in range(ROUNDS):
        latency = bench([model]).results[0].latency_ms
        ratios.append(latency.p50 / (1000 * median_seconds(bare.invoke, latency.samples)))
    print(
        f"bench p50 over a bare loop's: {statistics.median(ratios):.3f} "
        f"({min(ratios):.3f} to {max(ratios):.3f} in {ROUNDS} rounds)"
    )


if __name__ == "__main__":
    main()
