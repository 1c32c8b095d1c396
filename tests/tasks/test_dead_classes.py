from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax

from edgecnn.tasks.classification.compare import accuracy_changes, tally_classifiers
from edgecnn.tasks.classification.gate import judge_classifier
from edgecnn.tasks.compare import Answers
from edgecnn.tasks.dead_classes import Tally, collapsed_classes, dead_classes, training_evidence
from edgecnn.tasks.detection.compare import compare_detectors
from edgecnn.tasks.detection.gate import judge_detector
from tests.support import labelled
from tests.tasks.detection.test_metrics import CLASSES, perfect, scenes


def judged(per_class, right, training=None, max_drop=1.0):
    """Ten classes that float gets right. Of the first, int8 gets only `right` photos right."""
    targets = np.repeat(range(10), per_class)
    answers = np.where((targets == 0) & (np.arange(len(targets)) >= right), 1, targets)
    confident = np.eye(10, dtype=np.float32) * 0.9 + 0.01
    before, after = ([[confident[answer]] for answer in model] for model in (targets, answers))
    return judge_classifier(before, after, labelled(targets, 10), max_drop, training)


@pytest.mark.parametrize("per_class", [1, 2, 3])
def test_the_gate_fails_a_dead_class_however_few_its_photos(per_class):
    assert "'c0' is dead" in judged(per_class, right=0).failures[-1]
    assert not judged(per_class, right=0, max_drop=99).passed
    assert judged(per_class, right=0, max_drop=100).passed


def test_the_gate_fails_a_nearly_dead_class_unless_that_drop_is_allowed():
    assert "'c0' is nearly dead" in judged(4, right=1).failures[-1]
    assert judged(4, right=1, max_drop=80).passed


def test_training_photos_clear_a_class_of_one_or_two_lost_photos_but_not_of_three():
    alive = {"c0": Tally(total=10, before=10, after=10)}
    assert [judged(count, 0, alive).passed for count in (1, 2, 3)] == [True, True, False]


def test_training_photos_convict_a_class_that_validation_photos_do_not():
    assert judged(1, right=1).passed
    assert not judged(1, right=1, training={"c0": Tally(20, 20, 2, lost=18)}).passed
    assert not judged(1, right=1, training={"c0": Tally(20, 20, 10, lost=10)}).passed
    assert "'unseen' is dead" in judged(1, 1, {"unseen": Tally(3, 3, 0, lost=3)}).failures[0]


def test_a_class_that_was_never_recognised_cannot_die():
    held_out = {"a": Tally(50, 50, 50), "b": Tally(20, 1, 0, lost=1), "c": Tally(20, 0, 0)}
    assert not collapsed_classes(held_out, {}, max_drop=0)


def test_a_weak_class_that_loses_two_marginal_photos_has_not_collapsed():
    held_out = {"a": Tally(500, 500, 500), "b": Tally(40, 3, 1, lost=2)}
    assert not collapsed_classes(held_out, {}, max_drop=1)


def test_one_lost_photo_among_many_lost_photos_is_only_a_doubt():
    held_out = {f"c{n}": Tally(1, 1, int(n >= 8), lost=int(n < 8)) for n in range(100)}
    assert len(collapsed_classes(held_out, {}, max_drop=0)) == 8
    assert not dead_classes(held_out, {}, max_drop=0)


def test_healthy_exports_of_many_small_classes_pass():
    rng = np.random.default_rng(0)
    val, training = (labelled(np.repeat(range(50), count), 50) for count in (2, 6))

    def both_models(samples, skill):
        logits = rng.normal(size=(len(samples), 50)) + skill * np.eye(50)[samples.targets]
        return logits, logits + rng.normal(0, 0.1, logits.shape)

    lost_a_photo, failures = 0, []
    for _ in range(40):
        answers = (logits.argmax(axis=1)[:, np.newaxis] for logits in both_models(training, 4.5))
        tallies = tally_classifiers(*(Answers(val.classes, training, top) for top in answers))
        outputs = (softmax(logits, axis=1)[:, np.newaxis] for logits in both_models(val, 3))
        verdict = judge_classifier(*outputs, val, 1, tallies)
        pairs = zip(verdict.reference.classes, verdict.candidate.classes, strict=True)
        lost_a_photo += any(before.recall and not after.recall for before, after in pairs)
        failures += [failure for failure in verdict.failures if failure.startswith("'")]
    assert lost_a_photo >= 10
    assert not failures


@pytest.mark.parametrize("count", [1, 2, 3])
def test_compare_calls_a_dead_class_a_regression(count):
    answers = count * [("a", "a", "b")] + 20 * [("b", "b", "b"), ("c", "c", "c")]
    assert [row.regressed for row in accuracy_changes(answers, max_drop=0)[1]] == [
        True,
        False,
        False,
    ]


def test_a_detector_class_whose_scores_fall_under_the_threshold_is_dead():
    samples, faint = scenes(3), perfect()
    faint[3, 1] = 0.2  # its boxes are as good as ever, so its AP is too
    verdict = judge_detector([[perfect()]] * 3, [[faint]] * 3, samples, 1)
    assert verdict.failures == ("'rare' is dead, down from 3 to 0 right of its 3 objects",)
    old, new = (Answers(CLASSES, samples, [boxes] * 3) for boxes in (perfect(), faint))
    assert [row.regressed for row in compare_detectors(old, new, 0).classes] == [False, True]


@given(st.integers(2, 150), st.integers(0, 25), st.integers(1, 30))
def test_every_scarce_class_gets_training_photos_at_a_bounded_cost(classes, held_out, training):
    val, pool = (labelled(np.repeat(range(classes), n), classes) for n in (held_out, training))
    chosen = Counter(p.label for p in training_evidence(val.classes, val.photos, pool.photos))
    assert chosen.total() <= max(300, 3 * classes)
    if held_out < 20:
        assert all(chosen[label] >= min(3, training) for label in val.classes)
    else:
        assert not chosen
