"""Rank the candidates that fit with a linear head each, and choose the few that are fine-tuned."""

import math
import time
from collections.abc import Sequence
from dataclasses import replace

from edgecnn.data.pixel_cache import DownscaledCache
from edgecnn.data.samples import Samples
from edgecnn.runs.records import Metrics
from edgecnn.runs.searches import Architecture, Candidate, ValScore
from edgecnn.settings import PLACEHOLDERS, TrainSettings
from edgecnn.training.initial_model import build_base_graph
from edgecnn.training.linear_probe import LinearProbe

FINALISTS = 4

_MOST_RANKED = 10
# Of the best Brier score. A network that is cut short and further behind will not catch up.
_CLOSE = 2
_PHOTOS, _PHOTOS_PER_CLASS = 800, 10


def settings_for(shape: Architecture, given: TrainSettings) -> TrainSettings:
    return given.model_validate(given.given() | vars(shape))


def standing(metrics: Metrics) -> ValScore:
    return ValScore(metrics["val_accuracy"], metrics["val_brier"])


def worth_ranking(fitting: Sequence[Candidate]) -> list[Candidate]:
    """Those that keep the most of their picture and of their network, best first."""

    def promise(shape: Architecture) -> float:
        return shape.size * shape.depth**2 * math.sqrt(shape.width)

    pretrained = [candidate for candidate in fitting if candidate.shape.pretrained]
    return sorted(pretrained, key=lambda c: -promise(c.shape))[:_MOST_RANKED]


def ranked(candidate: Candidate, given: TrainSettings, train: Samples, val: Samples) -> Candidate:
    """A narrower network gets the score of the one that it would be pruned from."""
    settings = settings_for(candidate.shape, given).resolve(PLACEHOLDERS)
    cache = DownscaledCache(train.cache, settings.size)
    count = max(_PHOTOS, _PHOTOS_PER_CLASS * len(train.classes))
    some = [replace(side.balanced_sample(count, 0), cache=cache) for side in (train, val)]
    graph, start = build_base_graph(settings, len(train.classes), train.task), time.perf_counter()
    metrics = LinearProbe(graph, some[0], some[1], settings).fit_head()[2].metrics
    seconds = (time.perf_counter() - start) / sum(map(len, some))
    return replace(candidate, head=standing(metrics), seconds_per_photo=seconds)


def finalists(candidates: Sequence[Candidate], fitting: Sequence[Candidate]) -> list[Candidate]:
    """The best of each kind, and then the best of the rest.

    A head is unfair to a network that is cut short, flatters one that is yet to be pruned, and
    says nothing of one without weights. Only fine-tuning can compare those.
    """
    by_rank = sorted((c for c in candidates if c.head), key=lambda c: c.head.brier if c.head else 0)
    scratch = [c for c in fitting if not c.shape.pretrained]
    scratch.sort(key=lambda c: -c.shape.size * c.bytes)

    def is_close(c: Candidate) -> bool:
        best = by_rank[0].head
        return bool(c.head and best and c.head.brier < _CLOSE * best.brier)

    whole = [c for c in by_rank if c.shape.width == 1]
    kinds = (
        whole,
        [c for c in by_rank if c.shape.width < 1],
        scratch,
        [c for c in whole if c.shape.depth < whole[0].shape.depth and is_close(c)],
    )
    firsts = [kind[0] for kind in kinds if kind]
    return list(dict.fromkeys([*firsts, *by_rank, *scratch]))[:FINALISTS]
