"""The speed of fine-tuning, beside that of another release. Writes its table in docs/results.md.

    python -m train.step_benchmark DATA OTHER --work FOLDER

OTHER is a checkout of the other release. Both fine-tune the same layers of the default model, with
their own batch size. A step includes its augmentation. Run it on an idle machine.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np

from edgecnn.runtime.text import times
from quantize.tables import markdown, publish

_CASES = ((96, 1.0), (224, 0.65))  # the input size, and the share of the MACs that learn
_PHOTOS_PER_CLASS = 100
_EPOCHS = 3

# Runs the command of either release, and notes when each step begins and how many photos it has.
_TIMED_COMMAND = """
import json, pathlib, runpy, sys, time
from edgecnn.framework import configure_frameworks
configure_frameworks()
import keras

steps, train_on_batch = [], keras.Model.train_on_batch
def timed(model, pixels, *arguments, **options):
    steps.append((time.perf_counter(), len(pixels)))
    return train_on_batch(model, pixels, *arguments, **options)
keras.Model.train_on_batch = timed
try:
    runpy.run_module("edgecnn", run_name="__main__")
finally:
    pathlib.Path("steps.json").write_text(json.dumps(steps))
"""


def ms_per_photo(checkout: Path, data: Path, recipe: str, work: Path) -> float:
    recipe_file = work / "step.toml"
    recipe_file.write_text(recipe)
    out = work / f"step-{checkout.name}"
    command = [sys.executable, "-c", _TIMED_COMMAND, "train", str(data), "--out", str(out)]
    command += ["--recipe", str(recipe_file), "--force", "--split-from", "none"]
    environment = os.environ | {"PYTHONPATH": str(checkout)}
    subprocess.run(command, env=environment, cwd=work, check=True, stdout=subprocess.DEVNULL)
    starts, photos = np.transpose(json.loads((work / "steps.json").read_text()))
    # The median leaves out the first step's tracing, and the validation between epochs.
    return float(1000 * np.median(np.diff(starts) / photos[:-1]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("other", type=Path)
    parser.add_argument("--work", required=True, type=Path)
    arguments = parser.parse_args()
    work = arguments.work.resolve()
    work.mkdir(parents=True, exist_ok=True)
    rows = []
    for size, unfreeze in _CASES:
        recipe = f"size = {size}\nunfreeze = {unfreeze}\nepochs = {_EPOCHS}\n"
        recipe += f"per_class = {_PHOTOS_PER_CLASS}\nval_fraction = 0.03\n"
        data = arguments.data.resolve()
        other = ms_per_photo(arguments.other.resolve(), data, recipe, work)
        ours = ms_per_photo(Path(__file__).parent.parent, data, f'{recipe}head = "mean"', work)
        rows.append(
            [f"{size} px", f"{unfreeze:.0%}", f"{other:.2f}", f"{ours:.2f}", times(other / ours)]
        )
    header = ["Input", "MACs that learn", "0.4.0, ms a photo", "Now, ms a photo", "Speed"]
    publish("step", markdown(header, rows))


if __name__ == "__main__":
    main()
