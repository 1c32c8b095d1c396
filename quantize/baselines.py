"""What the benchmarks compare edgecnn with, and how they measure it."""

import contextlib
import io
import json
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras
import numpy as np
import psutil
import tensorflow as tf
from numpy.typing import NDArray
from sklearn.metrics import roc_auc_score

from edgecnn.data.samples import Samples
from edgecnn.runtime.interpreter import ImageModel, TfliteModel


@dataclass(frozen=True)
class Command:
    result: dict[str, Any]
    seconds: float
    peak_bytes: int  # of the command and its children together


def edgecnn(*arguments: object) -> Command:
    """Run the real command. A missed gate is a result too."""
    start, peak = time.monotonic(), 0
    with tempfile.TemporaryFile() as output:
        command = [sys.executable, "-m", "edgecnn", *map(str, arguments), "--json"]
        process = psutil.Popen(command, stdout=output)
        while process.poll() is None:
            try:
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(member.memory_info().rss for member in family))
            except psutil.NoSuchProcess:
                continue
            time.sleep(0.25)
        if process.returncode not in (0, 1):
            raise subprocess.CalledProcessError(process.returncode, command)
        output.seek(0)
        return Command(json.load(output), time.monotonic() - start, peak)


def stock_int8(model: keras.Model, training: Samples, path: Path) -> None:
    """Full-integer conversion as TensorFlow's guide gives it, on 200 photos."""
    photos = training.balanced_sample(200, seed=0)
    converter = tf.lite.TFLiteConverter.from_keras_model(model)
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: ([b.astype(np.float32)] for b in photos.batches(1))
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
    converter.inference_input_type = tf.uint8
    with contextlib.redirect_stdout(io.StringIO()):  # it lists every weight
        path.write_bytes(converter.convert())


def accuracy(path: Path, photos: Samples) -> float:
    return float(np.mean(_scores(path, photos).argmax(axis=1) == photos.targets))


def auroc(path: Path, photos: Samples) -> float | None:
    """The area under the ROC curve, where there are two classes."""
    if len(photos.classes) != 2:
        return None
    return float(roc_auc_score(photos.targets, _scores(path, photos)[:, 1]))


def _scores(path: Path, photos: Samples) -> NDArray[np.float32]:
    model = ImageModel(TfliteModel(path), (0, 255))
    return np.stack(
        [model.run(pixels)[0].ravel() for batch in photos.batches() for pixels in batch]
    )
