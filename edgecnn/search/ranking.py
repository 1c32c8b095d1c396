"""Rank the candidates that fit with a linear probe each, and pick the few to fine-tune."""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from edgecnn.data.pixel_cache import DownscaledCache
from edgecnn.data.samples import Splits
from edgecnn.runs.searches import Architecture, Candidate, ValScore
from edgecnn.settings import ResolvedTraining, TrainSettings
from edgecnn.training.initial_model import build_network
from edgecnn.training.linear_probe import LinearProbe

_FINALISTS = 3
_SHORTLIST = 10
# A network whose Brier score is over this many times the best will not catch up. One whose last
# layers were cut off has more to gain from fine-tuning.
_MAX_BRIER_RATIO = 1.2
_MAX_BRIER_RATIO_IF_SHALLOWER = 2
# Networks with swish activations lose about this much to int8 at small sizes, even after repair.
# A winner that then fails the gate leaves no time to train another.
_SWISH_HANDICAP = 1.15
_MODELS_WITH_SWISH = ("mobilenetv3-small", "efficientnet-b0")
_DETECTOR_SECONDS_PER_PIXEL = 5e-8  # a first guess, until the epochs are timed
_PROBE_PHOTOS = 800
_MIN_PHOTOS_PER_CLASS = 10


def settings_for(
    shape: Architecture, given: TrainSettings, tuned: Mapping[str, Any]
) -> TrainSettings:
    """Return a candidate's settings: the user's, then those that the validation photos chose."""
    if shape.pretrained:
        # Its input is smaller than the one that any layer of it was trained for.
        return shape.fixed_in(given).over({**tuned, "unfreeze": 1.0})
    # A small network that starts from nothing underfits, and only mirrors come free.
    flips = {key: on for key, on in tuned.get("augment", {}).items() if key.startswith("flip")}
    return shape.fixed_in(given).over({"augment": flips} if flips else {})


def capacity(shape: Architecture) -> float:
    """Guess how well an architecture does, from how much input size, depth and width it keeps."""
    return shape.size * shape.depth**2 * math.sqrt(shape.width)


def expected_brier(shape: Architecture, score: ValScore) -> float:
    """Return the Brier score to expect in int8, from the one in float."""
    return score.brier * (_SWISH_HANDICAP if shape.model in _MODELS_WITH_SWISH else 1)


def shortlist(fitting: Sequence[Candidate]) -> list[Candidate]:
    """Return the pretrained candidates that are worth a linear probe, the most promising first."""
    pretrained = [candidate for candidate in fitting if candidate.shape.pretrained]
    return sorted(pretrained, key=lambda c: -capacity(c.shape))[:_SHORTLIST]


def score_with_linear_probe(
    candidate: Candidate, settings: ResolvedTraining, splits: Splits
) -> Candidate:
    """Return the candidate with its linear probe's score, and the time that its features took.

    A width-scaled network gets the score of the one that it would be pruned from.
    """
    class_count = len(splits.train.classes)
    photo_count = max(_PROBE_PHOTOS, _MIN_PHOTOS_PER_CLASS * class_count)
    cache = DownscaledCache(splits.train.cache, settings.size)
    train = replace(splits.train.balanced_sample(photo_count, 0), cache=cache)
    val = replace(splits.val.balanced_sample(photo_count, 0), cache=cache)
    graph = build_network(settings, train)

    start = time.perf_counter()
    _, _, epoch = LinearProbe(graph, train, val, settings).fit_head()
    seconds_per_photo = (time.perf_counter() - start) / (len(train) + len(val))
    return replace(candidate, head=ValScore.of(epoch.metrics), seconds_per_photo=seconds_per_photo)


def detector_finalists(fitting: Sequence[Candidate]) -> list[Candidate]:
    """Pick the detectors that keep the most input and network. They have no linear probe."""
    return [
        replace(candidate, seconds_per_photo=_DETECTOR_SECONDS_PER_PIXEL * candidate.shape.size**2)
        for candidate in sorted(fitting, key=lambda c: -capacity(c.shape))[:_FINALISTS]
    ]


def pick_finalists(
    candidates: Sequence[Candidate], fitting: Sequence[Candidate]
) -> list[Candidate]:
    """Pick the best full-width, pruned, from-scratch and shallower candidates, and any close ones.

    A linear probe is unfair to a depth-truncated network, flatters one that is yet to be pruned,
    and says nothing of one without weights. Only fine-tuning can compare those.
    """
    brier = {c: expected_brier(c.shape, c.head) for c in candidates if c.head}
    ranked = sorted(brier, key=brier.__getitem__)
    full_width = [c for c in ranked if c.shape.width == 1]
    pruned = [c for c in ranked if c.shape.width < 1]
    scratch = [c for c in fitting if not c.shape.pretrained]
    scratch.sort(key=lambda c: -c.shape.size * c.bytes)
    shallower = [
        c
        for c in full_width
        if c.shape.depth < full_width[0].shape.depth
        and brier[c] < _MAX_BRIER_RATIO_IF_SHALLOWER * brier[ranked[0]]
    ]
    best_of_each = [kind[0] for kind in (full_width, pruned, scratch, shallower) if kind]
    close = [c for c in ranked if brier[c] <= _MAX_BRIER_RATIO * brier[ranked[0]]]
    return list(dict.fromkeys([*best_of_each, *close, *scratch]))[:_FINALISTS]
