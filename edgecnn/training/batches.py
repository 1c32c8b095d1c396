"""Training batches. Each depends only on the seed, the epoch and the step, so a run can resume."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgecnn.data.samples import Indices, Samples
from edgecnn.settings import ResolvedTraining
from edgecnn.training.augment import Views

Batch = tuple[Any, ...]  # inputs, targets, and perhaps a weight for each photo
Targets = Callable[[Indices], NDArray[np.float32]]


@dataclass(frozen=True)
class LabelledBatches:
    samples: Samples
    settings: ResolvedTraining

    def __len__(self) -> int:
        # Whole batches only: one of a photo or two would upset BatchNorm.
        return max(1, len(self.samples) // self.settings.batch_size)

    def epoch(self, number: int) -> Iterator[Batch]:
        order = np.random.default_rng([self.settings.seed, number]).permutation(len(self.samples))
        views, targets = self.views(self.view_number(number)), self.targets(number)
        weights = sample_weights(self.samples.targets, balance=self.settings.balance)
        size = self.settings.batch_size
        for step in range(len(self)):
            chosen = order[step * size : (step + 1) * size]
            pixels = views.show(chosen, self.samples.pixels(chosen))
            yield pixels.astype(np.float32), targets(chosen), weights[chosen]

    def view_number(self, epoch: int) -> int:
        return epoch

    def targets(self, epoch: int) -> Targets:
        classes = np.arange(len(self.samples.classes))
        return lambda chosen: (self.samples.targets[chosen, None] == classes).astype(np.float32)

    def views(self, number: int) -> Views:
        seed = self.settings.seed
        # Each photo is mirrored every other epoch, which repeats itself less than chance would.
        mirrored = np.random.default_rng(seed).integers(2, size=len(self.samples)) == number % 2
        return Views.draw(self.settings.augment, np.random.default_rng([seed, number, 1]), mirrored)


def sample_weights(targets: Indices, *, balance: bool) -> NDArray[np.float32]:
    """With `balance`, every class weighs the same in the loss. The mean is 1."""
    weights = 1 / np.bincount(targets)[targets] if balance else np.ones(len(targets))
    return np.asarray(weights / weights.mean(), np.float32)
