"""How well --target-recall holds on test photos, over five splits. Writes docs/results.md's table.

    python -m train.recall_benchmark CSV --work FOLDER [OPTIONS OF TRAIN]

CSV has the columns path, label and group, and a class `defect`. Each group is tested in one split.
"""

import argparse
import csv
from functools import partial
from pathlib import Path
from statistics import fmean

import numpy as np
from sklearn.metrics import roc_curve
from sklearn.model_selection import StratifiedGroupKFold

from edgecnn.runs.folder import INT8_FILE, Run
from edgecnn.runs.photos import find_photos
from edgecnn.runtime import Classifier
from edgecnn.runtime.text import percent
from quantize.baselines import edgecnn
from quantize.benchmark import Row, kept
from quantize.tables import markdown, publish

_LABEL = "defect"
_TARGET = 0.95
_SPLITS = 5


def write_splits(table: Path, work: Path) -> list[Path]:
    with table.open(encoding="utf-8", newline="") as stream:
        rows = list(csv.DictReader(stream))
    labels, groups = ([row[title] for row in rows] for title in ("label", "group"))
    folds = StratifiedGroupKFold(_SPLITS, shuffle=True, random_state=0).split(rows, labels, groups)
    paths = []
    for number, (_, test) in enumerate(folds, 1):
        paths.append(work / f"split-{number}.csv")
        with paths[-1].open("w", encoding="utf-8", newline="") as stream:
            writer = csv.writer(stream)
            writer.writerow(["path", "label", "group", "split"])
            for index, row in enumerate(rows):
                photo = table.resolve().parent / row["path"]
                split = "test" if index in test else "train"
                writer.writerow([photo, row["label"], row["group"], split])
    return paths


def split_row(table: Path, options: list[str]) -> Row:
    run = Run(table.with_suffix(""))
    if not (run.exists() and run.record().finished):
        edgecnn("train", table, "--out", run.path, "--force", "--split-from", "none", *options)
    # The gate is off, so that every split gives a figure.
    target = "--target-recall", f"{_LABEL}={_TARGET}", "--max-drop", 100, "--method", "refine"
    export = edgecnn("export", run.path, "--int8", *target).result
    classifier = Classifier(run.path / INT8_FILE)
    [test] = find_photos(run, None, "test")
    answers = [classifier.predict(photo.path) for photo in test.photos]
    is_defect = np.array([photo.label == _LABEL for photo in test.photos])
    flagged = np.array([answer.label == _LABEL for answer in answers])
    false_alarms, recalls, _ = roc_curve(is_defect, [dict(a.top)[_LABEL] for a in answers])
    recall = flagged[is_defect].mean()
    return {
        "groups": export["operating_point"]["targets"][0]["groups"],
        "recall": recall,
        "false_alarms": flagged[~is_defect].mean(),
        "best": false_alarms[recalls >= recall - 1e-9].min(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument("--work", required=True, type=Path)
    arguments, options = parser.parse_known_args()
    arguments.work.mkdir(parents=True, exist_ok=True)
    rows = [
        kept(table.with_suffix(".json"), partial(split_row, table, options))
        for table in write_splits(arguments.table, arguments.work)
    ]
    keys = "recall", "false_alarms", "best"
    lines = [
        [str(number), str(row["groups"]), *(percent(row[key]) for key in keys)]
        for number, row in enumerate(rows, 1)
    ]
    lines.append(["Mean", "", *(percent(fmean(row[key] for row in rows)) for key in keys)])
    header = ["Split", "Validation tiles with a defect", "Recall", "False alarms"]
    publish("recall", markdown([*header, "Fewest possible at that recall"], lines))


if __name__ == "__main__":
    main()
