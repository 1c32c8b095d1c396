"""edgecnn's detector beside YOLOv8n. Writes docs/results.md's tables. It needs the yolo extra.

    python -m train.detector_benchmark DATA... --work FOLDER [--pi FOLDER]

YOLOv8n trains from scratch, through edgecnn's own route, for as long as edgecnn's detector did.
The first DATA's detector is also pruned.
With --pi, from `emulated-pi.sh build`, both models' ARM instructions are counted too.
Finished steps are kept in FOLDER. Run it on an idle machine.
"""

import argparse
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from edgecnn.runs.folder import INT8_FILE, Run
from edgecnn.runs.photos import find_photos
from edgecnn.runtime import Detector
from edgecnn.runtime.boxes import decode_boxes
from edgecnn.runtime.decoding import read_picture
from edgecnn.runtime.text import file_size, milliseconds, percent, points, span, times
from edgecnn.runtime.timing import interleaved_medians_ms
from firmware_bench.instructions import CORES, count_on_each_core
from quantize.baselines import edgecnn
from quantize.benchmark import Row, kept
from quantize.tables import markdown, publish

_FRAMES = 16
_OURS, _PRUNED, _YOLO = "edgecnn", "With `--prune 0.5`", "YOLOv8n"


def training_seconds(run: Run) -> float:
    return sum(epoch.seconds for epoch in run.history().epochs)


def exported_row(run: Run) -> Row:
    export, baseline = run.shipped_export(), run.baseline().scores
    assert export
    scores = export.test_scores
    assert scores
    return {
        "file": str(run.path / "exports" / export.recipe / INT8_FILE),
        "map50": scores.accuracy,
        "interval": scores.accuracy_interval,
        "map50_95": scores.map50_95,
        "float": (baseline.accuracy, baseline.map50_95),
        "training": training_seconds(run),
    }


def default_row(data: Path, run: Run) -> Row:
    command = edgecnn("run", data, "--out", run.path, "--force")
    return exported_row(run) | {"seconds": command.seconds, "peak_bytes": command.peak_bytes}


def pruned_row(run: Run) -> Row:
    # The wider gate is for what pruning loses, and must not excuse the file from its repair.
    edgecnn("export", run.path, "--int8", "--max-drop", 3, "--prune", 0.5, "--method", "refine")
    assert run.exports()[-1].verdict.passed, "the pruned file failed the gate"
    return exported_row(run)


def yolo_row(data: Path, run: Run, seconds: float) -> Row:
    def train(epochs: int) -> None:
        options = "--model", "yolov8n", "--no-pretrained", "--epochs", epochs
        edgecnn("train", data, *options, "--out", run.path, "--force")

    if not (run.exists() and run.record().finished):
        train(2)  # only to time an epoch
    if len(epochs := run.history().epochs) == 2:
        train(round(seconds / epochs[-1].seconds))
    edgecnn("export", run.path, "--int8", "--max-drop", 3)
    return exported_row(run)


def timings(run: Run, files: list[str]) -> list[Row]:
    """Time each file from the test frames to their boxes, and its decoding beside its invoke()."""
    [test] = find_photos(run, None, "test")
    test = replace(test, photos=test.photos[:_FRAMES])
    frames = [np.asarray(read_picture(photo.path, None)) for photo in test.photos]
    detectors = [Detector(file) for file in files]

    def predict_all(detector: Detector) -> None:
        for frame in frames:
            detector.predict(frame)

    frame_ms = interleaved_medians_ms([partial(predict_all, d) for d in detectors], seconds=8)
    invoke_ms = interleaved_medians_ms([d.model.model.invoke for d in detectors], seconds=3)
    rows = []
    for detector, whole, invoke in zip(detectors, frame_ms, invoke_ms, strict=True):
        pictures = test.decoded_as(detector.card.preprocessing).pixels(range(len(test)))
        outputs = list(map(detector.model.run, pictures))
        boxes, scores = outputs[0]
        outputs.append([boxes, np.random.default_rng(0).uniform(0.9, 1, scores.shape).astype("f")])
        calls = [partial(decode_boxes, each, detector.card, detector.min_score) for each in outputs]
        *ordinary, full = interleaved_medians_ms(calls, seconds=1)
        decoding = float(np.mean(ordinary))
        rows.append(
            {"frame": whole / len(frames), "invoke": invoke, "decode": decoding, "full": full}
        )
    return rows


def accuracy_cells(row: Row) -> list[str]:
    card = Detector(row["file"]).card.preprocessing
    float_map50, float_map50_95 = row["float"]
    return [
        f"{card.width}×{card.height}",
        str(len(Run(Path(row["file"]).parents[2]).history().epochs)),
        f"{percent(row['map50'])} ({span(row['interval'])})",
        percent(row["map50_95"]),
        f"{points(row['map50'] - float_map50)}, {points(row['map50_95'] - float_map50_95)}",
        file_size(Path(row["file"]).stat().st_size),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="+")
    parser.add_argument("--work", required=True, type=Path)
    parser.add_argument("--pi", type=Path)
    arguments = parser.parse_args()
    work = arguments.work
    work.mkdir(parents=True, exist_ok=True)
    accuracies, speeds, costs = [], [], []
    defaults = {
        data: kept(work / f"{data.name}.json", partial(default_row, data, Run(work / data.name)))
        for data in arguments.data
    }
    for data, default in defaults.items():
        ours, yolo = Run(work / data.name), Run(work / f"{data.name}-yolo")
        costs.append(
            f"{data.name} takes {default['seconds'] / 60:.1f} minutes and "
            f"{file_size(default['peak_bytes'])}, with "
            f"{default['training'] / 60:.1f} minutes in its epochs"
        )
        rows = {_OURS: default}
        if data == arguments.data[0]:
            rows[_PRUNED] = kept(work / f"{data.name}-pruned.json", partial(pruned_row, ours))
        rows[_YOLO] = kept(
            work / f"{data.name}-yolo.json", partial(yolo_row, data, yolo, default["training"])
        )
        files = [row["file"] for row in rows.values()]
        timed = timings(ours, files)
        counts = count_on_each_core(arguments.pi, files) if arguments.pi else []
        for number, (name, row) in enumerate(rows.items()):
            own = timed[number]
            accuracies.append([data.name, name, *accuracy_cells(row)])
            speeds.append(
                [
                    data.name,
                    name,
                    f"{milliseconds(own['frame'])} ({times(timed[-1]['frame'] / own['frame'])})",
                    milliseconds(own["invoke"]),
                    f"{own['decode'] / own['invoke']:.1%}",
                    milliseconds(own["full"]),
                    *(f"{by_file[number] / 1e6:,.0f} M" for by_file in counts),
                ]
            )
    header = ["Data", "Model", "Input", "Epochs", "int8 mAP50 (95% interval)", "mAP50-95"]
    table = markdown([*header, "Both against float", "File"], accuracies)
    publish("detectors", f"{table}\n\nA default `run` on {', and on '.join(costs)}.")
    header = ["Data", "Model", "Frame to boxes, ms", "`invoke()`, ms", "Decoding and NMS, of that"]
    cores = [f"Instructions, {board}" for board in CORES.values()] if arguments.pi else []
    publish("detector-speeds", markdown([*header, "With every cell a box, ms", *cores], speeds))


if __name__ == "__main__":
    main()
