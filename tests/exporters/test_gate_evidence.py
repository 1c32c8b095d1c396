"""Every export route asks one `Gate` for its verdict, so these hold for all of them."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import softmax

from edgecnn.exporters.job import ExportJob, Gate
from edgecnn.settings import ExportSettings
from edgecnn.tasks import TASKS
from tests.support import labelled

CLASSES = 5


def verdict_after(damage, rare_val_photos=3, max_drop=1):
    """Judge a file whose logits `damage` has changed. Class 0 is the rare one."""
    val = labelled(np.repeat(range(CLASSES), [rare_val_photos, 100, 100, 100, 100]), CLASSES)
    training = labelled(np.repeat(range(CLASSES), 30), CLASSES)
    settings = ExportSettings(max_drop=max_drop)
    test = replace(val, photos=[])
    job = ExportJob(TASKS["classification"], training, val, settings, 0, test, None, {}, seen=None)
    targets = job.gate_photos.targets
    logits = np.random.default_rng(0).normal(size=(len(targets), CLASSES))
    logits += 6 * np.eye(CLASSES)[targets]
    before, after = (
        [[row] for row in softmax(model, axis=1).astype(np.float32)]
        for model in (logits, damage(logits.copy(), targets))
    )
    return Gate(job, before, before).verdict(after)


def never_answer_the_rare_class(logits, _):
    logits[:, 0] = -50
    return logits


def barely_prefer_the_rare_class(logits, targets):
    logits[targets == 0] = 0.1 * np.eye(CLASSES)[0]
    return logits


@pytest.mark.parametrize("rare_val_photos", [0, 1, 3])
@pytest.mark.parametrize("damage", [never_answer_the_rare_class, barely_prefer_the_rare_class])
def test_a_class_that_dies_or_is_always_unsure_fails(damage, rare_val_photos):
    [failure] = verdict_after(damage, rare_val_photos).failures
    assert failure.startswith("'c0'")
    assert verdict_after(damage, rare_val_photos, max_drop=100).passed


def test_training_photos_are_not_counted_in_the_accuracy():
    assert verdict_after(lambda logits, _: logits).candidate.images == 403


def test_scores_that_calibration_restores_are_no_failure():
    assert verdict_after(lambda logits, _: logits / 3).passed
