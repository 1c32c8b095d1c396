"""DINOv2's features of each photo, which are computed once and kept in the cache."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from threading import Lock

import numpy as np

from edgecnn.data.database import CacheTable
from edgecnn.data.photos import Photo
from edgecnn.graph.graph import Array
from edgecnn.models.dinov2 import PATCH, build_dinov2
from edgecnn.models.registry import DINOV2
from edgecnn.models.weights import download_weights
from edgecnn.runtime.card import Preprocessing
from edgecnn.runtime.preprocessing import preprocess
from edgecnn.training.frozen_model import Forward, can_use_litert, frozen_forward

# At 224 px it takes twice as long, for under a point.
_SIZE = 12 * PATCH
_REMEDY = "Try again with a connection, or drop --unlabelled."


class DinoFeatures:
    """The features of photos that are framed as the student's preprocessing frames them."""

    def __init__(self, preprocessing: Preprocessing) -> None:
        self._preprocessing = replace(preprocessing, width=_SIZE, height=_SIZE)
        source = (DINOV2.sha256, self._preprocessing, can_use_litert())
        digest = hashlib.sha256(repr(source).encode()).hexdigest()[:12]
        self._table = CacheTable(f"dinov2-{digest}", ["features"])
        self._loading = Lock()

    def add(self, photos: Sequence[Photo]) -> dict[str, str]:
        """Run the model on the new photos. Return why each unreadable one failed, by hash."""
        return self._table.fill(photos, "Running DINOv2 on", self._row)

    def of(self, photos: Sequence[Photo]) -> Array:
        """Return the (photos, features) of photos that have been added."""
        rows = self._table.require([photo.sha256 for photo in photos], "features")
        return np.stack([np.frombuffer(row, np.float16) for (row,) in rows]).astype(np.float32)

    def _row(self, path: Path) -> tuple[bytes]:
        pixels = preprocess(path, self._preprocessing)
        with self._loading:  # several threads ask at once
            forward = self._forward
        return (forward(pixels[np.newaxis]).astype(np.float16).tobytes(),)

    @cached_property
    def _forward(self) -> Forward:
        model = build_dinov2(download_weights(DINOV2, _REMEDY), _SIZE)
        return frozen_forward(model, math.inf, int8_weights=True)
