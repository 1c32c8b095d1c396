"""A good model finds wrong labels, and a weak model's mistakes are not taken for them."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import softmax

from edgecnn.storage import write_record
from edgecnn.tasks.classification.mistakes import Mistake
from edgecnn.tasks.classification.review import review_classifier
from edgecnn.tasks.review import Review
from edgecnn.workflows.report import report
from tests.support import labelled


def reviewed(looks_like, labels, skill):
    """Review a model whose logit for the class that a photo looks like is `skill` above noise."""
    classes = max(labels) + 1
    logits = np.random.default_rng(0).normal(size=(len(labels), classes))
    logits[np.arange(len(labels)), looks_like] += skill
    scores, samples = softmax(3 * logits, axis=1).astype(np.float32), labelled(labels, classes)
    splits = [(replace(samples, photos=samples.photos[n::3]), scores[n::3]) for n in range(3)]
    review = review_classifier(*splits)
    return review, np.array([int(suspect.sha256, 16) for suspect in review.suspects])


@pytest.mark.parametrize(("classes", "photos"), [(2, 200), (2, 2000), (5, 2000)])
@pytest.mark.parametrize("share", [0.02, 0.1])
def test_a_good_model_finds_planted_labels_and_few_others(classes, photos, share):
    truth, planted = np.arange(photos) % classes, round(share * photos)
    labels = np.where(np.arange(photos) < planted, (truth + 1) % classes, truth)
    review, suspects = reviewed(truth, labels, skill=5)
    assert (suspects < planted).sum() >= 0.75 * planted
    assert (suspects >= planted).sum() <= 0.1 * len(suspects)
    assert review.unchecked_classes == ()


@pytest.mark.parametrize("skill", [0, 1, 2, 3])
def test_right_labels_are_not_suspected_however_many_mistakes_there_are(skill):
    truth = np.arange(3000) % 5
    review, suspects = reviewed(truth, truth, skill)
    assert len(review.mistakes) > 30
    assert len(suspects) <= 1


def test_defects_that_the_model_cannot_see_are_not_called_good_parts():
    labels = np.repeat([0, 1], [900, 300])
    looks_like = np.repeat([0, 1], [1005, 195])
    review, suspects = reviewed(looks_like, labels, skill=8)
    assert (len(suspects), review.unchecked_classes) == (0, ("c1",))


def test_the_suspects_that_an_old_run_stored_are_held_to_its_recall(run):
    baseline = run.baseline()
    weak, *others = baseline.scores.classes
    known = others[0].label
    suspects = (
        Mistake("0" * 64, "test", weak.label, known, 0.99),
        Mistake("1" * 64, "test", known, weak.label, 0.99),
    )
    write_record(run.review_file, Review(suspects=suspects))

    def page_with(*classes):
        scores = replace(baseline.scores, classes=classes)
        write_record(run.baseline_file, replace(baseline, scores=scores))
        return report(run.path).report.read_text()

    assert "were not checked" in page_with(replace(weak, recall=0.6), *others)
    assert run.review().suspects == suspects[1:]
    assert "No label was checked" in page_with(*(replace(c, recall=0.3) for c in (weak, *others)))
    assert run.review().suspects == ()
