"""edgecnn's int8 detector against Ultralytics' own, from one checkpoint. It needs the yolo extra.

python -m quantize.yolo_benchmark BCCD --work FOLDER
"""

import argparse
import os
import shutil
from pathlib import Path
from typing import Any

import numpy as np

from edgecnn.data.samples import Samples
from edgecnn.runs.folder import FLOAT_FILE, INT8_FILE, Run
from edgecnn.runs.photos import find_photos
from edgecnn.runtime import Detector
from edgecnn.runtime.decoding import read_picture
from edgecnn.runtime.preprocessing import photo_box_in_input
from edgecnn.runtime.text import file_size, points, times
from edgecnn.runtime.timing import interleaved_medians_ms
from edgecnn.settings import TrainSettings
from edgecnn.tasks import TASKS
from edgecnn.trainers.yolo.launch import ultralytics_environment
from edgecnn.workflows.bench import bench
from edgecnn.workflows.export import export
from edgecnn.workflows.train import train
from quantize.tables import markdown, publish

SIZE = 256
_FRAMES = 8

Maps = tuple[float, float]  # mAP50 and mAP50-95


def by_coco(model: Any, test: Samples) -> Maps:
    """Ultralytics' own predictions, in the evaluator that scores edgecnn's."""
    answers = []
    for photo in test.photos:
        assert photo.size
        [result] = model.predict(photo.path, imgsz=SIZE, conf=0.001, verbose=False)
        first, last = np.reshape(photo_box_in_input(photo.size, test.cache.preprocessing), (2, 2))
        edges = first + result.boxes.xyxyn.numpy().reshape(-1, 2, 2) * (last - first)
        answers.append(np.column_stack([result.boxes.cls, result.boxes.conf, edges.reshape(-1, 4)]))
    scores = TASKS["detection"].score(answers, test)
    return scores.accuracy, scores.map50_95 or 0


def by_ultralytics(model: Any, data: Path, *, square: bool = False) -> Maps:
    options = {
        "split": "test",
        "imgsz": SIZE,
        "plots": False,
        "project": data.parent,
        "rect": not square,
    }
    metrics = model.val(data=data, **options).box
    return metrics.map50, metrics.map


def cells(maps: Maps, reference: Maps) -> list[str]:
    if maps is reference:
        return [f"{score:.2%}" for score in maps]
    return [f"{new:.2%} ({points(new - old)})" for new, old in zip(maps, reference, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--work", required=True, type=Path)
    arguments = parser.parse_args()
    run, theirs = Run(arguments.work / "bccd"), arguments.work.absolute() / "ultralytics"
    if not run.exists():
        settings = TrainSettings(model="yolov8n", size=SIZE, epochs=30, pretrained=False)
        train(arguments.data, settings, out=run.path)
    if not run.shipped_export():
        export(run.path)
    ours = [(row.accuracy or 0, row.map50_95 or 0) for row in bench([run.path]).results]

    # It writes beside its checkpoint and among the labels, so it gets copies of both.
    if not theirs.exists():
        shutil.copytree(arguments.data, theirs, copy_function=shutil.copyfile)
        shutil.copyfile(run.torch_file, theirs / "model.pt")
    os.environ.update(ultralytics_environment(theirs))
    from ultralytics import YOLO
    from ultralytics.utils import NUM_THREADS

    data, checkpoint, file = theirs / "data.yaml", theirs / "model.pt", theirs / "model_int8.tflite"
    if not file.exists():
        YOLO(checkpoint).export(format="litert", quantize=8, imgsz=SIZE, data=data)
    [test] = find_photos(run, None, "test")
    float_maps, int8_maps = (by_ultralytics(YOLO(path), data) for path in (checkpoint, file))
    common = [by_coco(YOLO(path), test) for path in (checkpoint, file)]

    rival, detector = YOLO(file), Detector(run.path / INT8_FILE, threads=NUM_THREADS)
    frames = [np.asarray(read_picture(photo.path, None)) for photo in test.photos[:_FRAMES]]
    as_bgr = [np.ascontiguousarray(frame[..., ::-1]) for frame in frames]
    rival.predict(as_bgr[0], imgsz=SIZE, verbose=False)
    slow, quick = interleaved_medians_ms(
        [
            lambda: [rival.predict(frame, imgsz=SIZE, verbose=False) for frame in as_bgr],
            lambda: [detector.predict(frame) for frame in frames],
        ],
        seconds=10,
    )
    sizes = [
        file_size(path.stat().st_size)
        for path in (file, run.path / FLOAT_FILE, run.path / INT8_FILE)
    ]
    square = by_ultralytics(YOLO(checkpoint), data, square=True)
    rows = [
        ["The checkpoint, on square inputs", "Ultralytics'", *cells(square, square), "", ""],
        ["The checkpoint", "Ultralytics'", *cells(float_maps, float_maps), "", ""],
        ["Ultralytics' int8", "Ultralytics'", *cells(int8_maps, float_maps), sizes[0], times(1)],
        ["The checkpoint", "COCO's", *cells(common[0], common[0]), "", ""],
        ["Ultralytics' int8", "COCO's", *cells(common[1], common[0]), "", ""],
        ["edgecnn's float", "COCO's", *cells(ours[0], ours[0]), sizes[1], ""],
        ["edgecnn's int8", "COCO's", *cells(ours[1], ours[0]), sizes[2], times(slow / quick)],
    ]
    header = ["Model", "Evaluator", "mAP50", "mAP50-95", "File", "Speed, frame to boxes"]
    publish("yolo", markdown(header, rows))


if __name__ == "__main__":
    main()
