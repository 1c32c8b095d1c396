"""What a classifier and a detector have in common: a picture in, and a `Prediction` out."""

from __future__ import annotations

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from edgecnn.runtime.card import InputRange
from edgecnn.runtime.errors import InputError
from edgecnn.runtime.images import ImageSource, Pixels, Size, preprocess_with_size
from edgecnn.runtime.interpreter import ImageModel, TfliteModel
from edgecnn.runtime.third_party import resolve_card


@dataclass(frozen=True)
class Found:
    label: str
    score: float
    # Left, top, right and bottom, in pixels of the upright photo.
    box: tuple[float, float, float, float]
    unsure: bool = False


@dataclass(frozen=True)
class Prediction:
    label: str
    score: float
    # Up to five (label, score) pairs, best first.
    top: tuple[tuple[str, float], ...]
    # The label is then only the best guess.
    unsure: bool = False
    objects: tuple[Found, ...] | None = None  # a detector's, best first
    size: Size | None = None  # of the photo that they are in


class Predictor:
    """A model file, ready to predict. Use one instance in each thread.

    `labels` and `pixel_range` are for others' files whose TFLite metadata lacks them. `min_score`
    replaces the file's own threshold.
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
        model = path if isinstance(path, TfliteModel) else TfliteModel(path, threads)
        self.card = resolve_card(model, labels, pixel_range)
        if self.card.task != self.task:
            raise InputError(f"{model.name} is for {self.card.task}, and this takes {self.task}.")
        self.labels = self.card.labels
        self.min_score = self.card.unsure.threshold if min_score is None else min_score
        self.model = ImageModel(model, self.card.pixel_range)
        self.resize_ms = self.inference_ms = 0.0  # of the latest prediction

    def predict(self, image: ImageSource) -> Prediction:
        """For a file, a Pillow image or an RGB uint8 array of any size."""
        start = time.perf_counter()
        pixels, size = preprocess_with_size(image, self.card.preprocessing)
        self.resize_ms = 1000 * (time.perf_counter() - start)
        prediction = self._answer(self.model.run(pixels), pixels, size)
        self.inference_ms = self.model.invoke_ms
        return prediction

    def output_distribution(self, pixels: Pixels) -> NDArray[np.float32]:
        """Its whole answer for a preprocessed picture, as shares that add up to at most 1."""
        raise NotImplementedError

    def _answer(self, outputs: list[NDArray[np.float32]], pixels: Pixels, size: Size) -> Prediction:
        raise NotImplementedError
