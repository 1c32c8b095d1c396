import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn import metrics

from edgecnn.tasks.classification.gate import judge_classifier
from edgecnn.tasks.classification.metrics import score_classifier
from edgecnn.tasks.statistics import paired_drop_interval, wilson_interval
from tests.support import labelled


def judge(targets, before, after, max_drop=1.0):
    count = max(*targets, *before, *after) + 1
    confident = np.eye(count, dtype=np.float32) * 0.9 + 0.1 / count
    outputs = ([[confident[answer]] for answer in answers] for answers in (before, after))
    return judge_classifier(*outputs, labelled(targets, count), max_drop)


def with_mistakes(targets, positions):
    return [1 - target if n in positions else target for n, target in enumerate(targets)]


BALANCED = 200 * [0, 1]


def test_an_unchanged_model_passes():
    verdict = judge(BALANCED, BALANCED, BALANCED)
    assert (verdict.passed, verdict.drop, verdict.agreement, verdict.divergence) == (True, 0, 1, 0)


def test_a_clear_drop_fails_unless_it_is_allowed():
    worse = with_mistakes(BALANCED, range(12))
    assert judge(BALANCED, BALANCED, worse).failures == (
        "the drop of 3.0 points is past --max-drop 1",
    )
    assert judge(BALANCED, BALANCED, worse, max_drop=3).passed


def test_a_drop_that_could_be_chance_passes_but_is_marked():
    verdict = judge(
        BALANCED, with_mistakes(BALANCED, range(7)), with_mistakes(BALANCED, range(7, 20))
    )
    assert verdict.drop == pytest.approx(0.015)
    assert verdict.passed
    assert not verdict.within_limit


def test_equal_accuracy_with_other_answers_fails():
    before, after = with_mistakes(BALANCED, range(40)), with_mistakes(BALANCED, range(40, 80))
    [failure] = judge(BALANCED, before, after).failures
    assert "agree on 80.0%" in failure


def test_losing_a_rare_class_fails():
    targets = 992 * [0] + 8 * [1]
    assert judge(targets, targets, 1000 * [0]).failures == ("'c1' loses 100 points of recall",)


def test_max_drop_100_turns_every_gate_off():
    assert judge(BALANCED, BALANCED, with_mistakes(BALANCED, range(400)), max_drop=100).passed


@pytest.mark.parametrize(("right", "total"), [(0, 7), (7, 7), (81, 263), (8697, 10000)])
def test_wilson_matches_scipy(right, total):
    expected = binomtest(right, total).proportion_ci(method="wilson")
    assert wilson_interval(right, total) == pytest.approx(tuple(expected))


def test_the_paired_interval_covers_nine_times_in_ten():
    draws = np.random.default_rng(0).multinomial(400, [0.03, 0.01, 0.96], 4000)
    intervals = [paired_drop_interval(lost, gained, 400) for lost, gained, _ in draws]
    assert np.mean([low <= 0.02 <= high for low, high in intervals]) == pytest.approx(0.9, abs=0.03)


def test_scores_match_scikit_learn():
    rng = np.random.default_rng(0)
    targets = rng.integers(0, 8, 300)
    logits = rng.normal(size=(300, 8)) + 1.5 * np.eye(8)[targets]
    scores = score_classifier(np.argsort(-logits)[:, :5].tolist(), labelled(targets, 8))
    top = logits.argmax(axis=1)
    precision, recall, _, _ = metrics.precision_recall_fscore_support(targets, top)
    assert scores.accuracy == pytest.approx(metrics.accuracy_score(targets, top))
    assert scores.top5_accuracy == pytest.approx(metrics.top_k_accuracy_score(targets, logits, k=5))
    assert scores.balanced_accuracy == pytest.approx(metrics.balanced_accuracy_score(targets, top))
    assert [row.precision for row in scores.classes] == pytest.approx(precision)
    assert [row.recall for row in scores.classes] == pytest.approx(recall)
    matrix = metrics.confusion_matrix(targets, top)
    assert all(matrix[actual, predicted] == n for actual, predicted, n in scores.confusion)


def test_many_changed_answers_ask_for_repair_even_without_a_drop():
    before, after = with_mistakes(BALANCED, range(12)), with_mistakes(BALANCED, range(12, 24))
    verdict = judge(BALANCED, before, after)
    assert (verdict.passed, verdict.within_limit, verdict.probably_past_limit) == (True, True, True)
    assert not judge(BALANCED, before, before).probably_past_limit
    assert not judge(BALANCED, before, after, max_drop=100).probably_past_limit
