"""Make the file that ships recognise photos that are unlike its training photos."""

import math

import numpy as np

from edgecnn.data.samples import Indices, Samples
from edgecnn.exporters.artifact import Artifact
from edgecnn.exporters.job import ExportJob
from edgecnn.progress import working
from edgecnn.runs.exports import UnfamiliarCheck
from edgecnn.runtime.card import RAW_PIXELS
from edgecnn.runtime.interpreter import ImageModel, TfliteModel
from edgecnn.runtime.text import counted
from edgecnn.tasks.classification.familiarity import (
    ClassGaussians,
    Floats,
    choose_max_distance,
    normalised,
)
from edgecnn.tflite.unfamiliarity import Branch, Dense, with_maps_as_outputs, with_unfamiliarity

_MAX_TRAINING_PHOTOS = 1000
_MIN_VALIDATION_PHOTOS = 5
_MAX_SHARE_OF_BYTES = 0.1


def with_unfamiliar_check(judged: Artifact, job: ExportJob) -> tuple[Artifact, UnfamiliarCheck]:
    """Return the file with its `unfamiliarity` output, or as it was with the reason why not.

    The output changes no probability, so the gate's verdict stands.
    """
    if job.settings.accept_unfamiliar:
        return judged, UnfamiliarCheck(left_out="--accept-unfamiliar was given")
    if len(job.val) < _MIN_VALIDATION_PHOTOS:
        needed = counted(_MIN_VALIDATION_PHOTOS, "validation photo")
        return judged, UnfamiliarCheck(left_out=f"its threshold takes {needed}")
    if not (backbone := with_maps_as_outputs(judged.content)):
        return judged, UnfamiliarCheck(left_out="the model has no feature maps")

    train = job.train.balanced_sample(_MAX_TRAINING_PHOTOS, job.seed)
    pooled = _pooled_features(TfliteModel(judged.file.name, content=backbone), train)
    # One mean for all the classes takes fewer bytes than one for each.
    for targets in (train.targets, np.zeros_like(train.targets)):
        branch = _fit_branch(pooled, targets)
        unscaled = judged.edited(with_unfamiliarity(judged.content, branch, 1))
        if not (excess := _excess(judged, unscaled, job)):
            break
    else:
        return judged, UnfamiliarCheck(left_out=excess)

    # The threshold is for the file's own arithmetic.
    distances = np.array([outputs[1].item() for outputs in unscaled.run(job.val)])
    groups = {job.group_of.get(photo.sha256, photo.sha256) for photo in job.val.photos}
    max_distance = choose_max_distance(distances, job.val.targets, len(groups))
    if not 1e-9 < max_distance < math.inf:
        return judged, UnfamiliarCheck(left_out="the photos' features do not vary")
    finished = judged.edited(with_unfamiliarity(judged.content, branch, max_distance))
    return finished, UnfamiliarCheck(bytes=finished.file.bytes - judged.file.bytes)


def _pooled_features(backbone: TfliteModel, photos: Samples) -> list[Floats]:
    """Return (photos, channels) for each stage."""
    model = ImageModel(backbone, RAW_PIXELS)
    rows = []
    with working("Learning what is familiar", len(photos)) as advance:
        for batch in photos.batches():
            rows += [[maps.mean(axis=(0, 1)) for maps in model.run(pixels)] for pixels in batch]
            advance(len(batch))
    return [np.array(stage, np.float64) for stage in zip(*rows, strict=True)]


def _fit_branch(pooled: list[Floats], targets: Indices) -> Branch:
    features = normalised(pooled)
    fit = ClassGaussians.fit(features, targets)
    directions = Dense(fit.directions, np.zeros(len(fit.directions)))
    classes = Dense(fit.class_rows, fit.class_biases)
    return Branch(fit.centre, directions, classes, pooled, features - fit.centre)


def _excess(before: Artifact, after: Artifact, job: ExportJob) -> str | None:
    """Say why the check takes too many bytes, if it does."""
    added = after.file.bytes - before.file.bytes
    if added > _MAX_SHARE_OF_BYTES * before.file.bytes:
        return f"its {added:,} bytes would add over {_MAX_SHARE_OF_BYTES:.0%} to the file"
    budget = job.settings.max_bytes
    if budget and after.with_seen_photos(job.seen).file.bytes > budget:
        return f"its {added:,} bytes would take the file over the budget of {budget:,}"
    return None
