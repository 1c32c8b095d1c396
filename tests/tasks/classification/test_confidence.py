import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax

from edgecnn.tasks.classification.compare import accuracy_changes
from edgecnn.tasks.classification.confidence import (
    apply_temperature,
    choose_threshold,
    fit_temperature,
)


def honest(seed, count, spread=3):
    """Probabilities that are true by construction, and labels drawn from them."""
    rng = np.random.default_rng(seed)
    probabilities = softmax(rng.normal(0, spread, (count, 5)), axis=1)
    targets = (probabilities.cumsum(axis=1) < rng.random((count, 1))).sum(axis=1)
    return probabilities.astype(np.float32), targets


@pytest.mark.parametrize("distortion", [0.5, 1, 2])
def test_the_temperature_undoes_too_much_or_too_little_confidence(distortion):
    probabilities, targets = honest(0, 5000)
    temperature = fit_temperature(apply_temperature(probabilities, 1 / distortion), targets)
    assert temperature == pytest.approx(distortion, rel=0.08)


def test_thresholds_keep_their_precision_on_new_photos():
    fresh, fresh_targets = honest(99, 50_000)
    right = fresh.argmax(axis=1) == fresh_targets
    precisions = [
        right[fresh.max(axis=1) >= choose_threshold(*honest(seed, 400), 0.9)[0]].mean()
        for seed in range(30)
    ]
    assert 0.9 < np.mean(precisions) < 0.93
    assert min(precisions) > 0.86


@given(st.integers(0, 999), st.integers(1, 300), st.floats(0.5, 0.99))
def test_a_confirmed_threshold_meets_the_target_on_its_own_photos(seed, count, precision):
    probabilities, targets = honest(seed, count)
    threshold, confirmed = choose_threshold(probabilities, targets, precision)
    answered = probabilities.max(axis=1) >= threshold
    assert 0.5 <= threshold <= 1
    if confirmed:
        assert (probabilities.argmax(axis=1) == targets)[answered].mean() >= precision
    else:
        assert threshold == precision


def test_one_ruined_class_is_a_regression_though_the_total_improves():
    answers = 300 * [("a", "a", "a")] + 30 * [("a", "b", "a")] + 20 * [("b", "b", "a")]
    overall, (a, b) = accuracy_changes(answers, max_drop=0)
    assert overall.change == pytest.approx(10 / 350)
    assert (overall.regressed, a.regressed, b.regressed) == (False, False, True)
    assert not accuracy_changes(answers, max_drop=100)[1][1].regressed


def test_equally_good_models_seldom_raise_an_alarm():
    rng, alarms = np.random.default_rng(0), 0
    for _ in range(200):
        wrong = rng.random((400, 2)) < 0.08
        answers = [
            (str(n % 10), *("x" if miss else str(n % 10) for miss in pair))
            for n, pair in enumerate(wrong)
        ]
        overall, classes = accuracy_changes(answers, max_drop=0)
        alarms += any(row.regressed for row in (overall, *classes))
    assert alarms < 20
