"""One ResNet-8 in edgecnn, in plain Keras and in plain PyTorch. Writes docs/results.md's table.

    python -m train.speed_benchmark CIFAR10

It needs PyTorch. edgecnn reads its photo cache and augments; the others get ready arrays. The
contenders take turns, and the second epoch of each turn is timed. Run it on an idle machine.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from edgecnn.data.pixel_cache import PixelCache
from edgecnn.data.readers.formats import read_classes
from edgecnn.data.samples import Samples
from edgecnn.settings import PLACEHOLDERS, Augmentation, TrainSettings
from edgecnn.training.hardware import find_hardware
from edgecnn.training.initial_model import build_base_graph
from edgecnn.training.supervised import train_network
from quantize.tables import markdown, publish

_PHOTOS, _ROUNDS = 3840, 3
_ONEDNN = "TF_ENABLE_ONEDNN_OPTS"
_SETTINGS = TrainSettings(
    model="resnet8",
    size=32,
    pretrained=False,
    epochs=2,
    batch_size=128,
    augment=Augmentation(shift=0.1, flip=True),
).resolve(PLACEHOLDERS)


def in_edgecnn(photos: Samples, policy: str) -> float:
    val = replace(photos, photos=photos.photos[:100])
    graph = build_base_graph(_SETTINGS, len(photos.classes))
    _, history = train_network(graph, photos, val, _SETTINGS, dtype_policy=policy)
    return len(photos) / history.epochs[-1].seconds


def in_script(photos: Samples, name: str, *arguments: str, **variables: str) -> float:
    """In a process of its own, with its framework's defaults."""
    environment = {key: x for key, x in os.environ.items() if key != _ONEDNN} | variables
    with tempfile.NamedTemporaryFile(suffix=".npz") as arrays:
        np.savez(arrays.name, pixels=photos.pixels(range(len(photos))), targets=photos.targets)
        script = Path(__file__).with_name(f"{name}_resnet8.py")
        command = [sys.executable, str(script), arrays.name, str(_SETTINGS.batch_size), *arguments]
        return float(subprocess.check_output(command, env=environment))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cifar10", type=Path)
    dataset = read_classes(parser.parse_args().cifar10)
    photos = Samples(dataset.photos[:_PHOTOS], dataset.classes, PixelCache(_SETTINGS.preprocessing))
    photos.cache.add(photos.photos)
    contenders: dict[str, Callable[[], float]] = {
        "Keras `fit`, float32": partial(in_script, photos, "keras"),
        "PyTorch, float32": partial(in_script, photos, "torch", "float32"),
        "Keras `fit`, with oneDNN switched on": partial(
            in_script, photos, "keras", **{_ONEDNN: "1"}
        ),
        "edgecnn, float32": partial(in_edgecnn, photos, "float32"),
    }
    if find_hardware().bfloat16:
        contenders["PyTorch, bfloat16"] = partial(in_script, photos, "torch", "bfloat16")
        contenders["edgecnn, bfloat16 (its default here)"] = partial(
            in_edgecnn, photos, "mixed_bfloat16"
        )
    rounds = np.array([[run() for run in contenders.values()] for _ in range(_ROUNDS)])
    rows = [
        [
            name,
            f"{statistics.median(speeds):,.0f}",
            *(f"{statistics.median(speeds / rounds[:, rival]):.2f}×" for rival in (0, 1)),
        ]
        for name, speeds in zip(contenders, rounds.T, strict=True)
    ]
    header = ["Trainer", "Images a second", "Against Keras", "Against float32 PyTorch"]
    publish("speed", markdown(header, rows))


if __name__ == "__main__":
    main()
