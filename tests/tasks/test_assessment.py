import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgecnn.tasks.assessment import CHECK_LABELS, Origin, assess
from edgecnn.tasks.classification.confidence import Abstention, Answered
from edgecnn.tasks.classification.metrics import score_classifier
from edgecnn.tasks.detection.metrics import score_detector
from tests.support import labelled
from tests.tasks.detection.test_metrics import perfect, scenes


def assessed(*classes, **known):
    """Each class is its number of test photos, and how many of those are right."""
    targets, answers = [], []
    for target, (photos, right) in enumerate(classes):
        targets += photos * [target]
        answers += right * [[target]] + (photos - right) * [[0 if target else 1]]
    return assess(score_classifier(answers, labelled(targets, len(classes))), "it", **known)


def kinds(assessment):
    return [problem.kind for problem in assessment.problems]


def test_a_good_model_is_set_beside_the_largest_class():
    assessment = assessed((60, 58), (40, 36), abstention=Abstention(Answered(100, 90, 88), 0.95))
    assert (assessment.grade, assessment.problems, assessment.advice) == ("good", (), ())
    assert assessment.summary == (
        "On 100 test photos, it has accuracy 94.0% (87.5–97.2%). "
        "Always answering 'c0' would score 60.0%.",
        "Weakest classes by recall: 'c1' 90.0% (40 photos), 'c0' 96.7% (60 photos).",
        "It answers 90 of 100 test photos (90.0%), and 97.8% of those are right.",
    )


@pytest.mark.parametrize(
    ("classes", "grade", "kind"),
    [
        ([(95, 95), (5, 0)], "poor", "chance"),
        ([(50, 27), (50, 28)], "poor", "chance"),
        ([(800, 640), (200, 120)], "poor", "largest_class"),
        ([(950, 890), (50, 48)], "doubtful", "largest_class"),
        ([(36, 36), (4, 3)], "doubtful", "largest_class"),
        ([(2, 2), (2, 2)], "doubtful", "few_photos"),
        ([(100, 100), (100, 100), (3, 0)], "poor", "dead_class"),
        ([(100, 100), (100, 100), (1, 0)], "doubtful", "dead_class"),
        ([(100, 100), (100, 100), (10, 3)], "doubtful", "weak_class"),
        ([(317, 289), (131, 76)], "doubtful", "weak_class"),
        ([(100, 100), (100, 100), (0, 0)], "doubtful", "untested_class"),
        ([(600, 590), *4 * [(100, 30)]], "poor", "low_score"),
        (10 * [(100, 40)], "poor", "low_score"),
    ],
)
def test_scores_that_are_no_success(classes, grade, kind):
    assessment = assessed(*classes)
    assert (assessment.grade, kinds(assessment)[0]) == (grade, kind)
    assert assessment.advice


@pytest.mark.parametrize(
    ("known", "grade", "words"),
    [
        ({"abstention": Abstention(Answered(100, 9, 9), 0.95)}, "poor", "unsure of 91.0%"),
        ({"abstention": Abstention(Answered(100, 0, 0), 0.95)}, "poor", "unsure of 100.0%"),
        ({"abstention": Abstention(Answered(100, 80, 72), 0.95)}, "doubtful", "misses the target"),
        ({"abstention": Abstention(Answered(100, 55, 55), 0.95, ("c1",))}, "poor", "'c1'"),
        ({"origin": Origin(may_have_seen_photos=True)}, "doubtful", "trained on these photos"),
    ],
)
def test_high_accuracy_is_not_enough(known, grade, words):
    assessment = assessed((60, 58), (40, 36), **known)
    [problem] = assessment.problems
    assert (assessment.grade, len(assessment.advice)) == (grade, 1)
    assert words in problem.text


@pytest.mark.parametrize(
    "classes", [[(10, 0), (10, 0)], [(10, 10), (10, 0)], [(30, 30), (30, 0), (30, 0), (30, 30)]]
)
def test_only_someone_elses_model_is_pointed_at_its_labels(classes):
    assert assessed(*classes, origin=Origin(labels_given_by_user=True)).advice[0] == CHECK_LABELS
    assert CHECK_LABELS not in assessed(*classes).advice


def test_the_advice_counts_a_weak_class_s_training_photos():
    origin = Origin(training_photos={"c0": 500, "c1": 400, "c2": 12})
    [advice] = assessed((100, 100), (100, 100), (10, 3), origin=origin).advice
    assert advice.startswith("Add photos of 'c2' (training has 12)")


def test_a_detector_is_graded_by_map_and_by_dead_classes():
    def assessed_with(boxes):
        return assess(score_detector([boxes] * 5, scenes(5)), "it")

    good = assessed_with(perfect())
    assert (good.grade, good.largest_class, good.answered) == ("good", None, None)
    dead = assessed_with(perfect()[:3])
    assert (dead.grade, kinds(dead)[0], dead.weakest[0].label) == ("poor", "dead_class", "rare")
    assert "low_score" in kinds(assessed_with(perfect()[:0]))


@given(st.integers(0, 10**6), st.integers(2, 6), st.integers(1, 200), st.floats(0, 1))
def test_good_means_above_the_largest_class_with_every_class_alive(seed, classes, count, skill):
    rng = np.random.default_rng(seed)
    targets = rng.choice(classes, count, p=rng.dirichlet(np.ones(classes)))
    answers = np.where(rng.random(count) < skill, targets, rng.integers(classes, size=count))
    scores = score_classifier(answers[:, np.newaxis].tolist(), labelled(targets, classes))
    assessment = assess(scores, "it")
    assert assessment.is_good != bool(assessment.advice)
    if assessment.is_good:
        assert np.mean(answers == targets) > np.bincount(targets).max() / count
        assert set(targets[answers == targets]) == set(range(classes))
