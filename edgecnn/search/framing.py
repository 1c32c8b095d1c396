"""Whether a small picture's pixels are better spent on the centre than on the whole frame.

A crop can cut away what matters, so it needs more evidence than the search's other choices.
"""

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


def is_better_cropped(settings: TrainSettings, train: Samples, val: Samples) -> bool:
    """By a linear head on each framing of the same photos."""
    train, val = ranking_sample(train), ranking_sample(val)
    if np.bincount(val.targets, minlength=len(val.classes)).min() < _FEWEST_PER_CLASS:
        return False
    graph, scores = starting_graph(settings, len(train.classes)), []
    for framed in (settings, settings.over({"resize": "crop"})):
        cache = PixelCache(framed.preprocessing)
        cache.add([*train.photos, *val.photos])
        probe = Probe(graph, replace(train, cache=cache), replace(val, cache=cache), framed)
        scores.append(brier_scores(probe.val_logits(), val.targets))
    return is_clear_gain(scores[0] - scores[1], val.targets)


def is_clear_gain(gains: NDArray[np.float32], targets: Indices) -> bool:
    """The photos as a whole gain by more than chance would give, and no class so loses."""

    def is_clear(values: NDArray[np.float32]) -> bool:
        return bool(values.mean() > _STANDARD_ERRORS * values.std(ddof=1) / np.sqrt(len(values)))

    return is_clear(gains) and not any(is_clear(-gains[targets == t]) for t in np.unique(targets))
