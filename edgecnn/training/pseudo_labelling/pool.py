"""Give a pool of unlabelled photos pseudo-labels, and try them on the validation photos."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from scipy.special import softmax

from edgecnn.data.photos import Dataset, Photo
from edgecnn.data.samples import Samples, Splits
from edgecnn.graph.graph import Array
from edgecnn.runs.pool import ClassScores, PhotoToLabel, Pool, PoolTrial
from edgecnn.runs.searches import ValScore
from edgecnn.settings import ResolvedTraining
from edgecnn.tasks.classification.review import review_classifier
from edgecnn.training.initial_model import build_network
from edgecnn.training.linear_probe import MOST_PHOTOS, LinearProbe, Regression
from edgecnn.training.pseudo_labelling.features import DinoFeatures
from edgecnn.training.pseudo_labelling.propagation import (
    is_familiar,
    most_worth_labelling,
    propagate_labels,
    without_surplus,
)
from edgecnn.training.validation import brier_errors, is_clearly_greater, validation_metrics

_INVERSE_PENALTY = 0.1
_PHOTOS_TO_LABEL = 100
_CLASSES_TO_STORE = 3
# Propagation blurs the scores, and this power makes them about as sure as they are right.
_SHARPENING = 2
_TRIAL_PHOTOS = 2000
_FEW_VALIDATION_PHOTOS = 100


def label_pool(
    pool: Pool, unlabelled: Dataset, splits: Splits, probe_settings: ResolvedTraining
) -> Pool:
    """Fill in a pool's record from its photos, none of which is a copy of a held-out one.

    `probe_settings` name the pretrained backbone whose linear probe tries the pseudo-labels.
    """
    train = splits.train
    if len(train) > MOST_PHOTOS:
        train = train.balanced_sample(MOST_PHOTOS, 0)
    store = DinoFeatures(train.cache.preprocessing)
    store.add([*train.photos, *splits.val.photos, *splits.test.photos])
    photos = unlabelled.without_unreadable(store.add(unlabelled.photos)).photos
    if not photos:
        return pool
    train_features, val_features = store.of(train.photos), store.of(splits.val.photos)
    regression = Regression(len(train.classes), balance=True, inverse_penalty=_INVERSE_PENALTY)
    kernel, bias = regression.fit(train_features, train.targets)

    def probabilities(features: Array) -> Array:
        return np.asarray(softmax(features @ kernel + bias, axis=1), np.float32)

    review = review_classifier(
        (train, regression.out_of_fold_probabilities(train_features, train.targets)),
        (splits.val, probabilities(val_features)),
        (splits.test, probabilities(store.of(splits.test.photos))),
    )
    features = store.of(photos)
    familiar = np.flatnonzero(is_familiar(features, train_features, val_features))
    pool = replace(pool, unfamiliar=len(photos) - len(familiar))
    if not len(familiar):
        return pool
    photos = tuple(photos[row] for row in familiar)
    features = features[familiar]
    scores = propagate_labels(features, probabilities(features), train_features, train.targets)
    to_label = tuple(
        PhotoToLabel(
            photos[row].sha256,
            unlabelled.name_of(photos[row].path),
            _top_classes(scores[row], train.classes),
        )
        for row in most_worth_labelling(features, scores, _PHOTOS_TO_LABEL)
    )
    pseudo_labels = {
        photos[row].sha256: _top_classes(scores[row] ** _SHARPENING, train.classes)
        for row in without_surplus(scores, train.targets)
    }
    enlarged = with_pseudo_labels(splits.train, photos, pseudo_labels)
    teacher_logits = val_features @ kernel + bias
    trial, helps = _try_pool(teacher_logits, splits.train, enlarged, splits.val, probe_settings)
    return replace(
        pool,
        surplus=len(photos) - len(pseudo_labels),
        trial=trial,
        pseudo_labels=pseudo_labels if helps else None,
        to_label=to_label,
        review=replace(review, mistakes=(), examples=(), checked_by="DINOv2"),
    )


def with_pseudo_labels(
    train: Samples, unlabelled: Sequence[Photo], pseudo_labels: Mapping[str, ClassScores]
) -> Samples:
    """Add the photos that have pseudo-labels to the training photos, and decode them."""
    by_hash = {photo.sha256: photo for photo in unlabelled}
    photos = [by_hash[sha256] for sha256 in sorted(pseudo_labels.keys() & by_hash.keys())]
    unreadable = train.cache.add(photos)
    added = []
    soft_labels = {}
    for photo in photos:
        if photo.sha256 not in unreadable:
            scores = pseudo_labels[photo.sha256]
            row = np.array([scores.get(name, 0) for name in train.classes], np.float32)
            soft_labels[photo.sha256] = row / row.sum()
            added.append(replace(photo, label=train.classes[int(row.argmax())], split="train"))
    return replace(train, photos=[*train.photos, *added], soft_labels=soft_labels)


def _top_classes(scores: Array, classes: Sequence[str]) -> ClassScores:
    likeliest = np.argsort(-scores, kind="stable")[:_CLASSES_TO_STORE].tolist()
    return {classes[index]: round(float(scores[index] / scores.sum()), 3) for index in likeliest}


def _try_pool(
    teacher_logits: Array,
    labelled: Samples,
    enlarged: Samples,
    val: Samples,
    settings: ResolvedTraining,
) -> tuple[PoolTrial, bool]:
    """Score a linear probe with and without the pool, and say whether to use it.

    Fine-tuning gains more from new photos than a probe does, so a draw goes to the pool.
    """
    # The same share of each, so that the trial is quick and keeps their proportions.
    share = min(1, _TRIAL_PHOTOS / len(labelled), 2 * _TRIAL_PHOTOS / len(enlarged))
    added = replace(enlarged, photos=enlarged.photos[len(labelled) :])
    labelled = labelled.balanced_sample(max(round(share * len(labelled)), _TRIAL_PHOTOS), 0)
    enlarged = replace(added, photos=[*labelled.photos, *added.photos[: round(share * len(added))]])
    labelled, enlarged, val = (s.at_size(settings.size) for s in (labelled, enlarged, val))
    graph = build_network(settings, labelled)
    without_pool, with_pool = (
        LinearProbe(graph, photos, val, settings).val_logits() for photos in (labelled, enlarged)
    )
    baseline = brier_errors(without_pool, val.targets)
    # Where labels are this few a pool nearly always helps, so it takes more to turn it down.
    standard_errors = 2 if len(val) < _FEW_VALIDATION_PHOTOS else 1
    harms = any(
        is_clearly_greater(
            brier_errors(logits, val.targets), baseline, val.targets, standard_errors
        )
        for logits in (teacher_logits, with_pool)
    )
    scores = (
        ValScore.of(validation_metrics(logits, val.targets))
        for logits in (teacher_logits, without_pool, with_pool)
    )
    return PoolTrial(*scores), not harms
