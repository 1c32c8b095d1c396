"""What a classifier and a detector have in common: a picture in, and a `Prediction` out."""

from __future__ import annotations

import os
import shlex
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from edgecnn.runtime.card import InputRange
from edgecnn.runtime.errors import InputError
from edgecnn.runtime.interpreter import ImageModel, TfliteModel
from edgecnn.runtime.preprocessing import ImageSource, Pixels, Size, preprocess_with_size
from edgecnn.runtime.third_party import resolve_card

# Each int8 export that passes the accuracy gate leaves a copy under this name, at the top of its
# run. One that fails leaves the earlier copy alone.
_INT8_FILE = "model-int8.tflite"


@dataclass(frozen=True)
class Found:
    """One object that a detector found."""

    label: str
    score: float
    # Left, top, right and bottom, in pixels of the upright photo.
    box: tuple[float, float, float, float]
    unsure: bool = False


@dataclass(frozen=True)
class Prediction:
    """A model's answer for one picture."""

    label: str
    score: float
    # Up to five (label, score) pairs, best first.
    top: tuple[tuple[str, float], ...]
    # The model abstains, and the label is only its best guess.
    unsure: bool = False
    objects: tuple[Found, ...] | None = None  # a detector's, best first
    size: Size | None = None  # of the photo that they are in
    reason: str | None = None  # why a classifier is unsure


class Predictor:
    """A model, ready to predict. Use one instance in each thread.

    `path` is a .tflite file, or a run's folder, which stands for its newest int8 file that passed
    the accuracy gate. `labels` and `pixel_range` are for others' files whose TFLite metadata lacks
    them. `min_score` replaces the threshold that is stored in the file, and 0 also lets a
    classifier answer for unfamiliar pictures.
    """

    task: ClassVar[str]

    def __init__(
        self,
        path: str | os.PathLike[str] | TfliteModel,
        *,
        threads: int = 1,
        labels: Sequence[str] | None = None,
        pixel_range: InputRange | None = None,
        min_score: float | None = None,
    ) -> None:
        model = path if isinstance(path, TfliteModel) else load_model(path, threads)
        self.card = resolve_card(model, labels, pixel_range)
        if self.card.task != self.task:
            raise InputError(f"{model.name} is for {self.card.task}, and this takes {self.task}.")
        self.labels = self.card.labels
        self.min_score = self.card.unsure.threshold if min_score is None else min_score
        self.always_answers = min_score == 0
        self.model = ImageModel(model, self.card.pixel_range)
        # The times of the latest prediction.
        self.resize_ms = 0.0
        self.inference_ms = 0.0

    def predict(self, image: ImageSource) -> Prediction:
        """Run the model on a file, a Pillow image or a uint8 array, of any size.

        An array is RGB of shape (H, W, 3), or grey of shape (H, W) or (H, W, 1).
        """
        start = time.perf_counter()
        pixels, size = preprocess_with_size(image, self.card.preprocessing)
        self.resize_ms = 1000 * (time.perf_counter() - start)
        prediction = self._postprocess(self.model.run(pixels), pixels, size)
        self.inference_ms = self.model.invoke_ms
        return prediction

    def output_distribution(self, pixels: Pixels) -> NDArray[np.float32]:
        """Return the whole output for a preprocessed picture, as a vector that sums to at most 1.

        A deploy's self-test compares these between the workstation and the board.
        """
        raise NotImplementedError

    def _postprocess(
        self, outputs: list[NDArray[np.float32]], pixels: Pixels, size: Size
    ) -> Prediction:
        raise NotImplementedError


def load_model(path: str | os.PathLike[str], threads: int) -> TfliteModel:
    """Load a .tflite file, or a run's newest int8 file that passed the accuracy gate."""
    if not os.path.isdir(path):  # noqa: PTH112 - unlike Path's, it never raises
        return TfliteModel(path, threads)
    run = Path(path)
    if (run / _INT8_FILE).is_file():
        return TfliteModel(run / _INT8_FILE, threads)
    if not (run / "run.json").is_file():
        raise InputError(
            f"{run} is a folder, but not a run. Give a .tflite file or a run's folder."
        )
    raise InputError(
        f"{run} has no int8 model that passed the accuracy gate. "
        f"Run `edgecnn export {shlex.quote(str(run))} --int8` first, or name a .tflite file."
    )
