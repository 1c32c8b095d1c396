"""The photos that each model is scored on, preprocessed and numbered as it expects them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from edgecnn.data.photos import Dataset
from edgecnn.data.pixel_cache import PixelCache
from edgecnn.data.samples import Samples, keep_readable
from edgecnn.runtime.card import ModelCard
from edgecnn.runtime.errors import InputError


@dataclass(frozen=True)
class EvalSet:
    card: ModelCard
    samples: Samples


def make_eval_sets(
    cards: Sequence[ModelCard | None], dataset: Dataset, limit: int | None
) -> list[EvalSet | None]:
    """All get the same photos. Classes that a model lacks are numbered after its own."""
    caches = {card.preprocessing: PixelCache(card.preprocessing) for card in cards if card}
    for cache in caches.values():
        dataset = _first_readable(dataset, cache, limit)

    def exam(card: ModelCard) -> EvalSet:
        classes = (*card.labels, *sorted(dataset.classes_present() - {*card.labels}))
        return EvalSet(card, Samples(dataset.photos, classes, caches[card.preprocessing]))

    return [exam(card) if card else None for card in cards]


def _first_readable(dataset: Dataset, cache: PixelCache, limit: int | None) -> Dataset:
    """Photos are in hash order, so the first ones are a fair sample."""
    waiting, kept = dataset.photos, dataset.photos[:0]
    while waiting and (wanted := (limit or len(dataset.photos)) - len(kept)):
        kept += keep_readable(replace(dataset, photos=waiting[:wanted]), cache).photos
        waiting = waiting[wanted:]
    if not kept:
        raise InputError(f"None of the test photos in {dataset.root} can be read.")
    return replace(dataset, photos=kept)
