"""`edgecnn run` with no options, beside the textbook model. Writes its table in docs/results.md.

    python -m train.benchmark DATA... --timed FILE --work FOLDER

The textbook model is ImageNet MobileNetV2 at 224 px, frozen, with a linear head and stock int8
conversion. Its head is fitted on the training and validation photos together, since it has no
other use for the second. Speeds are against --timed, which is Google's own int8 MobileNetV2. That
is faster than the stock conversion of this one, and so is the harder mark.

Run this on an idle machine.
"""

import argparse
from dataclasses import replace
from functools import partial
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from sklearn.linear_model import LogisticRegression

from edgecnn.data.photos import SPLITS
from edgecnn.data.pixel_cache import PixelCache
from edgecnn.models.build import build_backbone
from edgecnn.models.registry import MODELS
from edgecnn.models.weights import download_weights, load_weights
from edgecnn.runs.folder import INT8_FILE, Run
from edgecnn.runs.photos import find_photos
from edgecnn.runtime.card import Preprocessing
from edgecnn.runtime.text import percent
from edgecnn.training.inference import predict
from quantize.baselines import accuracy, auroc, edgecnn, stock_int8
from quantize.benchmark import Row, kept, speed_ratios
from quantize.tables import markdown, publish


def textbook_row(run: Run) -> Row:
    cache = PixelCache(Preprocessing(224, 224))
    training, val, test = (replace(split, cache=cache) for split in find_photos(run, None, *SPLITS))
    seen = replace(training, photos=[*training.photos, *val.photos])
    cache.add([*seen.photos, *test.photos])

    spec = MODELS["mobilenetv2"]
    assert spec.checkpoint
    backbone = build_backbone(spec, 224)
    load_weights(backbone, download_weights(spec.checkpoint))
    features = predict(backbone, seen)
    regression = LogisticRegression(C=0.05 / features.var(), max_iter=1000)
    regression.fit(features, seen.targets)
    head = keras.layers.Dense(len(seen.classes), activation="softmax")
    model = keras.Model(backbone.input, head(backbone.output))
    kernel, bias = regression.coef_.T, regression.intercept_
    if len(seen.classes) == 2:  # it then gives only the second class's logit
        kernel, bias = np.hstack([0 * kernel, kernel]), np.hstack([0, bias])
    head.set_weights([kernel, bias])
    path = run.path / "textbook.tflite"
    float_file = tf.lite.TFLiteConverter.from_keras_model(model).convert()
    path.with_name("textbook-float.tflite").write_bytes(float_file)  # for its instruction count
    stock_int8(model, training, path)
    return {"file": str(path), "int8": accuracy(path, test), "auroc": auroc(path, test)}


def run_row(data: Path, run: Run, *options: object) -> Row:
    command = edgecnn("run", data, *options, "--out", run.path, "--force")
    float_file, int8_file = command.result["bench"]["results"]
    [test] = find_photos(run, None, "test")
    return {
        "auroc": auroc(run.path / INT8_FILE, test),
        "images": int8_file["images"],
        "float": float_file["accuracy"],
        "int8": int8_file["accuracy"],
        "seconds": command.seconds,
        "peak_bytes": command.peak_bytes,
    }


def baseline_rows(data: Path, work: Path) -> tuple[Run, Row, Row]:
    """The default run, its figures, and the textbook model's."""
    run = Run(work / f"{data.stem}-default")
    ours = kept(Path(f"{run.path}.json"), partial(run_row, data, run))
    return run, ours, kept(work / f"{data.stem}-textbook.json", partial(textbook_row, run))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="+", type=Path, help="class folders, or CSVs")
    parser.add_argument("--timed", required=True)
    parser.add_argument("--work", required=True, type=Path)
    arguments = parser.parse_args()
    arguments.work.mkdir(parents=True, exist_ok=True)
    lines = []
    for data in arguments.data:
        run, ours, textbook = baseline_rows(data, arguments.work)
        [speed] = speed_ratios(arguments.timed, str(run.path / INT8_FILE))
        scores = map(percent, (textbook["int8"], ours["float"], ours["int8"]))
        cost = f"{ours['seconds'] / 60:.1f} min, {ours['peak_bytes'] / 1e9:.1f} GB"
        areas = f"{textbook['auroc']:.3f}, {ours['auroc']:.3f}" if ours["auroc"] else ""
        lines.append([data.stem, f"{ours['images']:,}", *scores, areas, f"{speed:.2f}×", cost])
    header = ["Data", "Test photos", "Textbook int8", "edgecnn float", "edgecnn int8"]
    header.append("AUROC of the two int8 files")
    publish("defaults", markdown([*header, "Speed against textbook", "`run` took"], lines))


if __name__ == "__main__":
    main()
