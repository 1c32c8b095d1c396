"""Choose a classifier's photos for review: its mistakes, and the labels that are probably wrong."""

from collections import Counter
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from edgecnn.data.samples import Samples
from edgecnn.tasks.classification.confidence import (
    Probabilities,
    apply_temperature,
    fit_temperature,
)
from edgecnn.tasks.classification.label_issues import outlying_mistakes
from edgecnn.tasks.classification.mistakes import Mistake, as_mistakes, find_mistakes
from edgecnn.tasks.review import GALLERY_PHOTOS, Review

Scored: TypeAlias = tuple[Samples, Probabilities]

_RIGHT_PHOTOS_OF_A_CELL = 6
_MOST_EXAMPLES = 120  # each adds about 15 kB to the report


def review_classifier(train: Scored, val: Scored, test: Scored) -> Review:
    """List the mistakes on test photos, and the suspect labels in all three splits.

    Training photos get a temperature of their own, since their scores may come from another head.
    """
    train_photos, train_scores = train
    val_photos, val_scores = val
    test_photos, test_scores = test
    train_temperature = fit_temperature(train_scores, train_photos.targets)
    train_scores = apply_temperature(train_scores, train_temperature)
    held_out = replace(val_photos, photos=[*val_photos.photos, *test_photos.photos])
    temperature = fit_temperature(val_scores, val_photos.targets)
    held_out_scores = apply_temperature(np.concatenate([val_scores, test_scores]), temperature)
    test_scores = held_out_scores[len(val_photos) :]

    suspects = _suspects(train_scores, train_photos) + _suspects(held_out_scores, held_out)
    review = Review(
        mistakes=tuple(find_mistakes(test_scores, test_photos)),
        examples=_examples_of_each_cell(test_scores, test_photos),
        suspects=tuple(sorted(suspects, key=lambda suspect: -suspect.score)),
    )
    return review.limited_to_known_classes(_recalls(held_out_scores, held_out))


def _examples_of_each_cell(probabilities: Probabilities, samples: Samples) -> tuple[Mistake, ...]:
    """Take the most confident photo of each confusion-matrix cell in turn, mistakes first."""
    turns = Counter[tuple[str, str]]()
    ranked = []
    for answer in as_mistakes(range(len(samples)), probabilities, samples):
        cell = answer.label, answer.answer
        turns[cell] += 1
        is_right = answer.label == answer.answer
        if turns[cell] <= (_RIGHT_PHOTOS_OF_A_CELL if is_right else GALLERY_PHOTOS):
            ranked.append((turns[cell], is_right, answer))
    ranked.sort(key=lambda entry: entry[:2])
    return tuple(answer for *_, answer in ranked[:_MOST_EXAMPLES])


def _suspects(probabilities: Probabilities, samples: Samples) -> list[Mistake]:
    rows = outlying_mistakes(probabilities, samples.targets)
    return as_mistakes(rows.tolist(), probabilities, samples)


def _recalls(probabilities: Probabilities, samples: Samples) -> dict[str, float | None]:
    is_right = probabilities.argmax(axis=1) == samples.targets
    photos = np.bincount(samples.targets, minlength=len(samples.classes)).tolist()
    right = np.bincount(samples.targets, is_right, len(samples.classes)).tolist()
    return {
        label: hits / count if count else None
        for label, hits, count in zip(samples.classes, right, photos, strict=True)
    }
