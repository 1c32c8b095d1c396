"""Training batches. Each depends only on the seed, the epoch and the step, so a run can resume."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgecnn.data.samples import Indices, Samples
from edgecnn.settings import ResolvedTraining
from edgecnn.training.augment import Views
from edgecnn.training.objectives import objective_for
from edgecnn.training.validation import sample_weights

Batch = tuple[Any, ...]  # inputs, targets, and perhaps a weight for each photo


@dataclass(frozen=True, kw_only=True)
class LabelledBatches:
    """Shuffled, augmented batches of pixels, targets and sample weights."""

    samples: Samples
    settings: ResolvedTraining
    size: int | None = None  # of the model's input, if the samples are larger for sharper crops
    steps: int | None = None  # in an epoch, if that is not one pass over the photos

    def __len__(self) -> int:
        return self.steps or self._steps_in_pass

    def epoch(self, number: int) -> Iterator[Batch]:
        passes_done, first_step = divmod((number - 1) * len(self), self._steps_in_pass)
        passes = map(self._pass, itertools.count(passes_done + 1))
        steps = itertools.chain.from_iterable(passes)
        for views, indices in itertools.islice(steps, first_step, first_step + len(self)):
            yield self.batch(views, indices)

    def batch(self, views: Views, indices: Indices) -> Batch:
        """Return the batch that shows these photos in these views."""
        weights = self._weights[indices, np.newaxis]
        targets = objective_for(self.samples.task).targets(self.samples, indices)
        # In a blend of two photos, each one's label keeps the weight of its class.
        mixed_weights = views.mix(indices, weights)
        mixed_targets = views.mix(indices, weights * targets) / mixed_weights
        return self.pixels(views, indices), mixed_targets, mixed_weights[:, 0]

    def pixels(self, views: Views, indices: Indices) -> NDArray[np.float32]:
        return views.apply(indices, self.samples.pixels(indices), self.size).astype(np.float32)

    def views(self, number: int) -> Views:
        """Draw one augmented view of every photo, with alternating flips (Jordan 2024)."""
        seed = self.settings.seed
        # Each photo is mirrored every other pass, which repeats itself less than chance would.
        mirrored = np.random.default_rng(seed).integers(2, size=len(self.samples)) == number % 2
        return Views.draw(self.settings.augment, np.random.default_rng([seed, number, 1]), mirrored)

    @property
    def _steps_in_pass(self) -> int:
        # Whole batches only: one of a photo or two would upset BatchNorm.
        return max(1, len(self.samples) // self.settings.batch_size)

    @cached_property
    def _weights(self) -> NDArray[np.float32]:
        return sample_weights(self.samples.targets, balance=self.settings.balance)

    def _pass(self, number: int) -> Iterator[tuple[Views, Indices]]:
        order = np.random.default_rng([self.settings.seed, number]).permutation(len(self.samples))
        views = self.views(number)
        size = self.settings.batch_size
        for step in range(self._steps_in_pass):
            yield views, order[step * size : (step + 1) * size]
