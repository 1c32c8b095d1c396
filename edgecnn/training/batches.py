"""Training batches. Each depends only on the seed, the epoch and the step, so a run can resume."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from edgecnn.data.samples import Indices, Samples
from edgecnn.runtime.preprocessing import Pixels
from edgecnn.settings import ResolvedTraining
from edgecnn.training.augment import Views
from edgecnn.training.validation import sample_weights

Batch = tuple[Any, ...]  # inputs, targets, and perhaps a weight for each photo


class Pictures(Protocol):
    """One augmented picture for each photo, which can be shown at any preprocessing."""

    def show(self, samples: Samples, indices: Indices, size: int | None = None) -> Pixels: ...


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
        return itertools.starmap(self.batch, self.steps_of(number))

    def steps_of(self, epoch: int) -> Iterator[tuple[Pictures, Indices]]:
        """Yield the views and the photos of each step."""
        passes_done, first_step = divmod((epoch - 1) * len(self), self._steps_in_pass)
        passes = map(self._pass, itertools.count(passes_done + 1))
        steps = itertools.chain.from_iterable(passes)
        return itertools.islice(steps, first_step, first_step + len(self))

    def batch(self, views: Pictures, indices: Indices) -> Batch:
        """Return the batch that shows these photos in these views."""
        assert isinstance(views, Views)
        weights = self._weights[indices, np.newaxis]
        targets = _class_probabilities(self.samples, indices)
        # In a blend of two photos, each one's label keeps the weight of its class.
        mixed_weights = views.mix(indices, weights)
        mixed_targets = views.mix(indices, weights * targets) / mixed_weights
        return self.pixels(views, indices), mixed_targets, mixed_weights[:, 0]

    def pixels(self, views: Pictures, indices: Indices) -> NDArray[np.float32]:
        return views.show(self.samples, indices, self.size).astype(np.float32)

    def views(self, number: int) -> Pictures:
        """Draw one augmented view of every photo, with alternating flips (Jordan 2024)."""
        seed = self.settings.seed
        # Each photo is mirrored every other pass, which repeats itself less than chance would.
        mirrored = np.random.default_rng(seed).integers(2, size=len(self.samples)) == number % 2
        return self._draw(np.random.default_rng([seed, number, 1]), mirrored)

    def _draw(self, rng: np.random.Generator, mirrored: NDArray[np.bool_]) -> Pictures:
        return Views.draw(self.settings.augment, rng, mirrored)

    @property
    def _steps_in_pass(self) -> int:
        # Whole batches only: one of a photo or two would upset BatchNorm.
        return max(1, len(self.samples) // self.settings.batch_size)

    @cached_property
    def _weights(self) -> NDArray[np.float32]:
        return sample_weights(self.samples.targets, balance=self.settings.balance)

    def _pass(self, number: int) -> Iterator[tuple[Pictures, Indices]]:
        order = np.random.default_rng([self.settings.seed, number]).permutation(len(self.samples))
        views = self.views(number)
        size = self.settings.batch_size
        for step in range(self._steps_in_pass):
            yield views, order[step * size : (step + 1) * size]


def _class_probabilities(samples: Samples, indices: Indices) -> NDArray[np.float32]:
    classes = np.arange(len(samples.classes))
    rows = np.asarray(samples.targets[indices, np.newaxis] == classes, np.float32)
    for row, index in zip(rows, indices, strict=True):
        row[:] = samples.soft_labels.get(samples.photos[index].sha256, row)
    return rows
