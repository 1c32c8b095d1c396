"""Whether a small picture's pixels are better spent on the centre than on the whole frame.

A crop can cut away what matters, so it needs more evidence than the search's other choices.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from edgecnn.data.cache import PixelCache
from edgecnn.data.samples import Indices, Samples
from edgecnn.search.ranking import ranking_sample
from edgecnn.settings import TrainSettings
from edgecnn.training.classifier import starting_graph
from edgecnn.training.head import Probe
from edgecnn.training.validation import brier_scores

# With fewer validation photos of some class, a loss in it could go unseen.
_FEWEST_PER_CLASS = 15
_STANDARD_ERRORS = 2


def is_better_cropped(models: Sequence[TrainSettings], train: Samples, val: Samples) -> bool:
    """By linear heads. The best of all must be a cropped one, and owe that to its crop."""
    train, val = ranking_sample(train), ranking_sample(val)
    if np.bincount(val.targets, minlength=len(val.classes)).min() < _FEWEST_PER_CLASS:
        return False
    pairs = [_both_framings(settings, train, val) for settings in models]
    whole, cropped = min(pairs, key=lambda pair: min(scores.mean() for scores in pair))
    return is_clear_gain(whole - cropped, val.targets)


def is_clear_gain(gains: NDArray[np.float32], targets: Indices) -> bool:
    """The photos as a whole gain by more than chance would give, and no class so loses."""

    def is_clear(values: NDArray[np.float32]) -> bool:
        return bool(values.mean() > _STANDARD_ERRORS * values.std(ddof=1) / np.sqrt(len(values)))

    return is_clear(gains) and not any(is_clear(-gains[targets == t]) for t in np.unique(targets))


def _both_framings(
    settings: TrainSettings, train: Samples, val: Samples
) -> list[NDArray[np.float32]]:
    """Each validation photo's Brier score, whole and cropped."""
    graph, scores = starting_graph(settings, len(train.classes)), []
    for framed in (settings, settings.over({"resize": "crop"})):
        cache = PixelCache(framed.preprocessing)
        cache.add([*train.photos, *val.photos])
        probe = Probe(graph, replace(train, cache=cache), replace(val, cache=cache), framed)
        scores.append(brier_scores(probe.val_logits(), val.targets))
    return scores
