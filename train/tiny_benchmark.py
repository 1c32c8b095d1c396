"""train/cifar10-tiny.toml beside MLPerf Tiny's reference model. Writes docs/results.md's table.

    python -m train.tiny_benchmark CIFAR10 pretrainedResnet_quant.tflite --work FOLDER

CIFAR10 has `train` and `test` folders. Run it on an idle machine.
"""

import argparse
from pathlib import Path

from edgecnn.runs.folder import INT8_FILE, Run
from edgecnn.runs.photos import find_photos
from quantize.baselines import accuracy, edgecnn
from quantize.benchmark import speed_ratios
from quantize.tables import markdown, publish

RECIPE = Path(__file__).with_name("cifar10-tiny.toml")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cifar10", type=Path)
    parser.add_argument("reference", type=Path)
    parser.add_argument("--work", required=True, type=Path)
    arguments = parser.parse_args()
    run = Run(arguments.work / "cifar10-tiny")
    if not (run.exists() and run.record().finished):
        resume = ["--resume"] if run.exists() else []
        edgecnn("train", arguments.cifar10, "--recipe", RECIPE, "--out", run.path, *resume)
    if not (ours := run.path / INT8_FILE).exists():
        edgecnn("export", run.path, "--int8")
    [test] = find_photos(run, None, "test")
    [speed] = speed_ratios(str(arguments.reference), str(ours))
    minutes = sum(epoch.seconds for epoch in run.history().epochs) / 60
    rows = [
        [name, f"{accuracy(path, test):.2%}", f"{path.stat().st_size:,}", f"{time:.2f}", training]
        for name, path, time, training in (
            ("MLPerf Tiny's ResNet-8", arguments.reference, 1, ""),
            ("edgecnn's `tinyconv`", ours, 1 / speed, f"{minutes:.0f} min"),
        )
    ]
    header = ["int8 model", f"Accuracy on {len(test):,}", "Bytes", "Relative time", "Training"]
    publish("tiny", markdown(header, rows))


if __name__ == "__main__":
    main()
