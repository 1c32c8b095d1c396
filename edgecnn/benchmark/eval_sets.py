"""Evaluation sets: the photos that a model is scored on, preprocessed as that model expects."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from edgecnn.data.photos import Dataset, Photo
from edgecnn.data.pixel_cache import PixelCache
from edgecnn.data.samples import Samples, keep_readable
from edgecnn.progress import working
from edgecnn.runs.model_files import ModelFile
from edgecnn.runtime.card import ModelCard
from edgecnn.runtime.errors import InputError
from edgecnn.runtime.interpreter import ImageModel
from edgecnn.tasks import TASKS, Answer, Outputs
from edgecnn.tasks.compare import Answers


@dataclass(frozen=True)
class EvalSet:
    """A model's card, and the photos with that card's preprocessing and class numbers."""

    card: ModelCard
    samples: Samples

    def answered(self, answers: Sequence[Answer]) -> Answers:
        """Pair the photos with the model's answers to them."""
        return Answers(self.card.labels, self.samples, answers, self.card.unsure.threshold)


def make_eval_sets(
    cards: Sequence[ModelCard | None], dataset: Dataset, limit: int | None
) -> list[EvalSet | None]:
    """Make an eval set of the same photos for each card, and None where there is no card.

    Classes that are in the photos but not in a model are numbered after the model's classes.
    """
    caches = {card.preprocessing: PixelCache(card.preprocessing) for card in cards if card}
    for cache in caches.values():
        dataset = _first_readable(dataset, cache, limit)

    def eval_set_for(card: ModelCard) -> EvalSet:
        classes = (*card.labels, *sorted(dataset.classes_present() - {*card.labels}))
        return EvalSet(card, Samples(dataset.photos, classes, caches[card.preprocessing]))

    return [eval_set_for(card) if card else None for card in cards]


def outputs_on_host(file: ModelFile, eval_set: EvalSet) -> list[Outputs]:
    """Run a file on this machine, and return its condensed outputs for each photo."""
    card = eval_set.card
    model = ImageModel(file.model, card.pixel_range)
    condense = TASKS[card.task].condense
    outputs: list[Outputs] = []
    with working(f"Running {file.path.name}", len(eval_set.samples)) as advance:
        for batch in eval_set.samples.batches():
            outputs += [condense(model.run(pixels), card) for pixels in batch]
            advance(len(batch))
    return outputs


def _first_readable(dataset: Dataset, cache: PixelCache, limit: int | None) -> Dataset:
    """Keep the first `limit` readable photos. They are in hash order, so that is a fair sample."""
    wanted = limit or len(dataset.photos)
    untried = dataset.photos
    kept: tuple[Photo, ...] = ()
    while untried and len(kept) < wanted:
        missing = wanted - len(kept)
        kept += keep_readable(replace(dataset, photos=untried[:missing]), cache).photos
        untried = untried[missing:]
    if not kept:
        raise InputError(f"None of the test photos in {dataset.root} can be read.")
    return replace(dataset, photos=kept)
