import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from edgecnn.training.pseudo_labelling.propagation import (
    is_familiar,
    most_worth_labelling,
    propagate_labels,
    without_surplus,
)

CENTRES = np.random.default_rng(0).normal(size=(6, 64))


def clusters(targets, seed):
    noise = np.random.default_rng(seed).normal(size=(len(targets), 64))
    return (CENTRES[targets] + 0.6 * noise).astype(np.float32)


def test_photos_of_other_things_are_unfamiliar():
    known, pool = np.arange(90) % 3, np.arange(300) % 6
    familiar = is_familiar(clusters(pool, 1), clusters(known, 2), clusters(known[:30], 3))
    assert np.array_equal(familiar, pool < 3)


def test_neighbours_correct_most_wrong_guesses():
    known, truth = np.arange(12) % 3, np.arange(300) % 3
    guessed = np.where(np.random.default_rng(0).random(300) < 0.25, (truth + 1) % 3, truth)
    guesses = 0.1 + 0.7 * np.eye(3, dtype=np.float32)[guessed]
    scores = propagate_labels(clusters(truth, 1), guesses, clusters(known, 2), known)
    np.testing.assert_allclose(scores.sum(axis=1), 1, atol=1e-4)
    assert (scores.argmax(axis=1) == truth).mean() > 0.95


def test_a_pool_of_one_photo_is_labelled():
    known = np.array([0, 1])
    guesses = np.array([[0.4, 0.6]], np.float32)
    assert propagate_labels(clusters([1], 1), guesses, clusters(known, 2), known).argmax() == 1


@given(st.lists(st.integers(0, 2000), min_size=2, max_size=6).filter(any))
def test_no_class_grows_far_more_than_the_median_one(counts):
    guesses = np.repeat(np.arange(len(counts)), counts)
    labelled = np.repeat(np.arange(len(counts)), 30)
    rows = without_surplus(np.eye(len(counts))[guesses], labelled)
    limit = max(30, 2 * sorted(counts)[(len(counts) - 1) // 2])
    kept = np.bincount(guesses[rows], minlength=len(counts))
    assert np.abs(kept - np.minimum(counts, limit)).max() <= 1


def test_the_closest_calls_are_listed_first_and_their_twins_are_not():
    features = np.random.default_rng(0).normal(size=(20, 64)).astype(np.float32)
    features[1] = features[0] + 0.01
    first = np.linspace(0.5, 1, 20)
    assert most_worth_labelling(features, np.stack([first, 1 - first], axis=1), 3) == [0, 2, 3]
