"""Count the ARM instructions of one inference, on emulated cores. Writes docs/results.md's table.

    python -m firmware_bench.instructions PI_FOLDER NAME=MODEL.tflite...

These are counts and not times: cores differ in what each instruction costs, and in their memory.
PI_FOLDER is from `emulated-pi.sh build`. It needs gcc, and qemu 7 or 8.
"""

import argparse
import os
import re
import subprocess
import tempfile
from pathlib import Path

from quantize.tables import markdown, publish

HERE = Path(__file__).parent
CORES = {"cortex-a53": "Pi 3", "cortex-a72": "Pi 4", "cortex-a76": "Pi 5"}

# The first inference also prepares the kernels, so the second is the one that is counted.
_GUEST = """
import os, sys
from ai_edge_litert.interpreter import Interpreter
for path in sys.argv[1:]:
    model = Interpreter(path, num_threads=1)
    model.allocate_tensors()
    model.invoke()
    os.getppid()
    model.invoke()
    os.getppid()
"""


def count(pi: Path, core: str, plugin: Path, models: list[str]) -> list[int]:
    subprocess.run([HERE / "emulated-pi.sh", "cpu", pi, core], check=True)
    # An idle thread of NumPy's would be counted too.
    env = os.environ | {"QEMU_PLUGIN": str(plugin), "OPENBLAS_NUM_THREADS": "1"}
    command = [str(pi / "bin" / "python3"), "-E", "-c", _GUEST, *models]
    log = subprocess.run(command, env=env, capture_output=True, text=True, check=True).stderr
    marks = [int(mark) for mark in re.findall(r"^instructions (\d+)", log, re.M)][
        -2 * len(models) :
    ]
    return [after - before for before, after in zip(marks[::2], marks[1::2], strict=True)]


def count_on_each_core(pi: Path, models: list[str]) -> list[list[int]]:
    with tempfile.TemporaryDirectory() as scratch:
        plugin = Path(scratch, "count.so")
        source = HERE / "count_instructions.c"
        subprocess.run(["gcc", "-O2", "-shared", "-fPIC", source, "-o", plugin], check=True)
        return [count(pi, core, plugin, models) for core in CORES]


def _cell(instructions: int, of_first_model: int) -> str:
    return f"{instructions / 1e6:,.1f} M ({of_first_model / instructions:.1f}×)"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pi", type=Path)
    parser.add_argument("models", nargs="+", metavar="NAME=MODEL")
    arguments = parser.parse_args()
    names, paths = zip(*(model.split("=", 1) for model in arguments.models), strict=True)
    counts = count_on_each_core(arguments.pi, list(paths))
    first = [by_model[0] for by_model in counts]
    rows = [
        [name, *map(_cell, by_core, first)] for name, *by_core in zip(names, *counts, strict=True)
    ]
    cores = [f"{core.title()} ({board})" for core, board in CORES.items()]
    publish("instructions", markdown(["Model", *cores], rows))


if __name__ == "__main__":
    main()
