"""Training batches. Each depends only on the seed, the epoch and the step, so a run can resume."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgecnn.data.samples import Indices, Samples
from edgecnn.settings import TrainSettings
from edgecnn.training.augment import augment

Batch = tuple[Any, ...]  # inputs, targets, and perhaps a weight for each photo


@dataclass(frozen=True)
class LabelledBatches:
    samples: Samples
    settings: TrainSettings

    def __len__(self) -> int:
        # Whole batches only: one of a photo or two would upset BatchNorm.
        return max(1, len(self.samples) // self.settings.batch_size)

    def epoch(self, number: int) -> Iterator[Batch]:
        rng = np.random.default_rng([self.settings.seed, number])
        order = rng.permutation(len(self.samples))
        classes = np.arange(len(self.samples.classes))
        weights = photo_weights(self.samples.targets, balance=self.settings.balance)
        size = self.settings.batch_size
        for step in range(len(self)):
            chosen = order[step * size : (step + 1) * size]
            pixels = augment(self.samples.pixels(chosen), self.settings.augment, rng)
            one_hot = self.samples.targets[chosen, np.newaxis] == classes
            yield pixels.astype(np.float32), one_hot.astype(np.float32), weights[chosen]


def photo_weights(targets: Indices, *, balance: bool) -> NDArray[np.float32]:
    """With `balance`, every class weighs the same in the loss. The mean is 1."""
    weights = 1 / np.bincount(targets)[targets] if balance else np.ones(len(targets))
    return np.asarray(weights / weights.mean(), np.float32)
