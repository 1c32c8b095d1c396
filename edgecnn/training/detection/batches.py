"""A detector's training batches."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from edgecnn.data.samples import Indices
from edgecnn.training.batches import Batch, LabelledBatches, Pictures
from edgecnn.training.detection.mosaics import Mosaics
from edgecnn.training.detection.targets import grid_targets


@dataclass(frozen=True, kw_only=True)
class BoxBatches(LabelledBatches):
    """Shuffled mosaics, with targets for each cell of the grid."""

    def batch(self, views: Pictures, indices: Indices) -> Batch:
        assert isinstance(views, Mosaics)
        class_count, preprocessing = len(self.samples.classes), self.samples.cache.preprocessing
        targets = [grid_targets(views.boxes(i), class_count, preprocessing) for i in indices]
        return self.pixels(views, indices), np.stack(targets), np.ones(len(indices), np.float32)

    def _draw(self, rng: np.random.Generator, mirrored: NDArray[np.bool_]) -> Pictures:
        return Mosaics.draw(self.samples, self.settings.augment, rng, mirrored)
