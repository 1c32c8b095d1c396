"""edgecnn's export beside stock TFLite conversion. Writes the tables in docs/results.md.

    python -m quantize.benchmark DATA... --work FOLDER

Finished rows are kept in FOLDER, so an interrupted benchmark carries on. Run it on an idle machine.
"""

import argparse
import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import keras

from edgecnn.models.registry import MODELS
from edgecnn.runs.folder import INT8_FILE, Run
from edgecnn.runs.photos import find_photos
from edgecnn.runtime.interpreter import TfliteModel
from edgecnn.runtime.text import file_size, percent, points
from edgecnn.runtime.timing import interleaved_medians_ms
from quantize.baselines import accuracy, edgecnn, stock_int8
from quantize.tables import markdown, publish

BACKBONES = [name for name, spec in MODELS.items() if spec.checkpoint]
SIZE = 160
# About as fast as half the multiply-accumulates at SIZE.
SMALLER_SIZE = 120

Row = dict[str, Any]


def trained(data: Path, model: str, size: int, work: Path) -> Run:
    """The head alone: its narrow margins make it the harder case for int8, and it is quick."""
    run = Run(work / f"{data.name}-{model}-{size}")
    if not (run.exists() and run.record().finished):
        options = "--model", model, "--size", size, "--epochs", 0, "--out", run.path, "--force"
        edgecnn("train", data, *options)
    return run


def exported(run: Run, *options: object) -> Row:
    command = edgecnn("export", run.path, "--int8", *options)
    path = run.path / "exports" / command.result["recipe"] / INT8_FILE
    [test] = find_photos(run, None, "test")
    passed = command.result["passed"]
    return {
        "file": str(path) if passed else None,
        "float": run.baseline().scores.accuracy,
        "int8": accuracy(path, test) if passed else None,
        "method": command.result["method"],
        "bytes": command.result["files"][-1]["bytes"],
        "seconds": command.seconds,
        "peak_bytes": command.peak_bytes,
    }


def repair_row(data: Path, model: str, work: Path) -> Row:
    run = trained(data, model, SIZE, work)
    training, test = find_photos(run, None, "train", "test")
    stock = run.path / "stock.tflite"
    stock_int8(keras.saving.load_model(run.keras_file), training, stock)
    return exported(run) | {"stock": accuracy(stock, test), "stock_file": str(stock)}


def kept(path: Path, measure: Callable[[], Row]) -> Row:
    if not path.exists():
        path.write_text(json.dumps(measure()))
    row: Row = json.loads(path.read_text())
    return row


def speed_ratios(reference: str, *files: str) -> list[float]:
    first, *others = interleaved_medians_ms(
        [TfliteModel(f).invoke for f in (reference, *files)], seconds=4
    )
    return [first / other for other in others]


def repair_table(data_sets: list[Path], work: Path) -> str:
    lines = []
    for model in BACKBONES:
        rows = [
            kept(work / f"{data.name}-{model}.json", partial(repair_row, data, model, work))
            for data in data_sets
        ]
        for data, row in zip(data_sets, rows, strict=True):
            shipped = ["rejected", "", ""]
            if row["file"]:
                [speed] = speed_ratios(row["stock_file"], row["file"])
                change = points(row["int8"] - row["float"])
                shipped = [f"{percent(row['int8'])} ({change})", row["method"], f"{speed:.2f}×"]
            cost = f"{row['seconds']:.0f} s, {row['peak_bytes'] / 1e9:.1f} GB"
            lines.append(
                [model, data.name, percent(row["float"]), percent(row["stock"]), *shipped, cost]
            )
        if len(rows) > 1 and all(row["file"] for row in rows):
            stock, ours = (
                points(fmean(r[key] - r["float"] for r in rows)) for key in ("stock", "int8")
            )
            lines.append(["", "mean change", "", stock, f"**{ours}**", "", "", ""])
    header = [
        "Backbone",
        "Data",
        "Float",
        "Stock int8",
        "edgecnn int8",
        "Stage",
        "Speed against stock",
        "Export",
    ]
    return markdown(header, lines)


def pruning_table(data_sets: list[Path], work: Path) -> str:
    model, lines = "mobilenetv2", []

    def variant(data: Path, size: int, *options: object) -> Row:
        return exported(trained(data, model, size, work), *options)

    for data in data_sets:
        stem = work / f"{data.name}-{model}"
        whole = kept(Path(f"{stem}.json"), partial(repair_row, data, model, work))
        # The gate is off, so that the table shows a figure whatever it is.
        pruning = "--prune", 0.5, "--method", "refine", "--max-drop", 100
        rows = {
            f"{SIZE} px": whole,
            f"{SIZE} px, `--prune 0.5`": kept(
                Path(f"{stem}-pruned.json"), partial(variant, data, SIZE, *pruning)
            ),
            f"{SMALLER_SIZE} px": kept(
                Path(f"{stem}-smaller.json"), partial(variant, data, SMALLER_SIZE)
            ),
        }
        speeds = [1.0, *speed_ratios(*(row["file"] for row in rows.values()))]
        for (name, row), speed in zip(rows.items(), speeds, strict=True):
            score = f"{percent(row['int8'])} ({points(row['int8'] - whole['int8'])})"
            size = f"{file_size(row['bytes'])} ({row['bytes'] / whole['bytes']:.0%})"
            lines.append([data.name, name, score, f"{speed:.2f}×", size, f"{row['seconds']:.0f} s"])
    return markdown(["Data", "MobileNetV2", "int8 accuracy", "Speed", "File", "Export"], lines)


def main() -> None:
    tables = {"repair": repair_table, "pruning": pruning_table}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="+", type=Path, help="folders of class folders")
    parser.add_argument("--work", required=True, type=Path)
    parser.add_argument("--only", choices=tables)
    arguments = parser.parse_args()
    arguments.work.mkdir(parents=True, exist_ok=True)
    for name in [arguments.only] if arguments.only else tables:
        publish(name, tables[name](arguments.data, arguments.work))


if __name__ == "__main__":
    main()
