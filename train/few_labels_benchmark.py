"""`edgecnn run` on 30 labels a class, alone and with the rest unlabelled. Writes docs/results.md.

    python -m train.few_labels_benchmark DATA... --work FOLDER

The 30 include the validation photos. The test photos, and the run with all the labels, are those
of `train.benchmark`.
"""

import argparse
from functools import partial
from pathlib import Path

from edgecnn.runs.folder import Run
from edgecnn.runs.photos import find_splits
from edgecnn.runtime.text import percent, points
from quantize.benchmark import kept
from quantize.tables import markdown, publish
from train.animals_data import copy_photos, of_class
from train.benchmark import baseline_rows, run_row

_LABELS_PER_CLASS = 30


def withhold_labels(run: Run, folder: Path) -> tuple[Path, Path]:
    """Copy a run's photos, and return the folder with a few labels and that of the others."""
    splits = find_splits(run, None)
    for label in splits.train.classes:
        photos = of_class([*splits.train.photos, *splits.val.photos], label)
        copy_photos(photos[:_LABELS_PER_CLASS], folder / "labelled" / "train" / label)
        copy_photos(of_class(splits.test.photos, label), folder / "labelled" / "test" / label)
        copy_photos(photos[_LABELS_PER_CLASS:], folder / "unlabelled")
    return folder / "labelled", folder / "unlabelled"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="+", type=Path)
    parser.add_argument("--work", required=True, type=Path)
    arguments = parser.parse_args()
    lines = []
    for data in arguments.data:
        default_run, everything, _ = baseline_rows(data, arguments.work)
        folder = arguments.work / f"{data.stem}-few"
        labelled, unlabelled = withhold_labels(default_run, folder)
        alone, pooled = (
            kept(folder / f"{name}.json", partial(run_row, labelled, Run(folder / name), *options))
            for name, options in (("alone", ()), ("pooled", ("--unlabelled", unlabelled)))
        )
        gain = f"{percent(pooled['int8'])} ({points(pooled['int8'] - alone['int8'])})"
        cost = f"{pooled['seconds'] / 60:.1f} min, {pooled['peak_bytes'] / 1e9:.1f} GB"
        lines.append([data.stem, percent(alone["int8"]), gain, percent(everything["int8"]), cost])
    header = ["Data", "30 labels a class", "With `--unlabelled`", "All the labels"]
    publish("few-labels", markdown([*header, "`run --unlabelled` took"], lines))


if __name__ == "__main__":
    main()
