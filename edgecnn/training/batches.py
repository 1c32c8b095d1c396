"""Training batches. Each depends only on the seed, the epoch and the step, so a run can resume."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgecnn.data.samples import Indices, Samples
from edgecnn.settings import ResolvedTraining
from edgecnn.training.augment import Views
from edgecnn.training.objectives import objective_for
from edgecnn.training.validation import sample_weights

Batch = tuple[Any, ...]  # inputs, targets, and perhaps a weight for each photo
Targets = Callable[[Indices], NDArray[np.float32]]


@dataclass(frozen=True)
class LabelledBatches:
    """Shuffled, augmented batches of pixels, targets and sample weights."""

    samples: Samples
    settings: ResolvedTraining

    def __len__(self) -> int:
        # Whole batches only: one of a photo or two would upset BatchNorm.
        return max(1, len(self.samples) // self.settings.batch_size)

    def epoch(self, number: int) -> Iterator[Batch]:
        order = np.random.default_rng([self.settings.seed, number]).permutation(len(self.samples))
        views = self.views(self.view_number(number))
        targets = self.targets(number)
        weights = sample_weights(self.samples.targets, balance=self.settings.balance)
        size = self.settings.batch_size
        for step in range(len(self)):
            indices = order[step * size : (step + 1) * size]
            pixels = views.apply(indices, self.samples.pixels(indices))
            yield pixels.astype(np.float32), targets(indices), weights[indices]

    def view_number(self, epoch: int) -> int:
        """Return which set of augmented views an epoch shows."""
        return epoch

    def targets(self, epoch: int) -> Targets:
        """Return a function from photos' indices to their targets in this epoch."""
        return partial(objective_for(self.samples.task).targets, self.samples)

    def views(self, number: int) -> Views:
        """Draw one augmented view of every photo, with alternating flips (Jordan 2024)."""
        seed = self.settings.seed
        # Each photo is mirrored every other epoch, which repeats itself less than chance would.
        mirrored = np.random.default_rng(seed).integers(2, size=len(self.samples)) == number % 2
        return Views.draw(self.settings.augment, np.random.default_rng([seed, number, 1]), mirrored)
