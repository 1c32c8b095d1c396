import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import gamma, norm

from edgecnn.api.values import read_class_fractions
from edgecnn.runtime.errors import InputError
from edgecnn.tasks.classification.operating_point import (
    apply_offsets,
    choose_operating_point,
)
from edgecnn.tasks.tolerance import lower_limit, photos_needed
from tests.support import labelled


def draw(rng, counts, gap):
    """Scores on which each photo's own class leads by `gap`, with noise of unit variance."""
    targets = np.repeat(range(len(counts)), counts)
    logits = rng.normal(0, 0.5**0.5, (len(targets), len(counts)))
    logits[range(len(targets)), targets] += gap
    return softmax(logits, axis=1).astype(np.float32), labelled(targets, len(counts))


def true_recalls(photos, gap):
    rng = np.random.default_rng(0)
    points = [
        choose_operating_point(*draw(rng, (photos, 100), gap), {"c0": 0.95}, {}) for _ in range(300)
    ]
    return norm.cdf([gap + point.offsets[0] for point in points])


@pytest.mark.parametrize("photos", [45, 300])
def test_a_promise_holds_nine_times_in_ten_and_not_by_flagging_everything(photos):
    recalls = true_recalls(photos, gap=1)
    assert 0.86 < np.mean(recalls >= 0.95) < 0.97


@pytest.mark.parametrize(("photos", "gap"), [(5, 0.5), (10, 1), (30, 1)])
def test_too_few_photos_still_reach_the_target_on_average(photos, gap):
    assert 0.95 < true_recalls(photos, gap).mean() < 0.99


@pytest.mark.parametrize("photos", [9, 20])
def test_so_do_scores_with_a_long_lower_tail(photos):
    rng = np.random.default_rng(0)
    limits = [lower_limit(-rng.gamma(2, size=photos), photos, 0.95) for _ in range(2000)]
    assert 0.95 < gamma.cdf(np.negative(limits), 2).mean() < 0.98


def test_a_model_that_is_good_enough_is_left_alone():
    point = choose_operating_point(*draw(np.random.default_rng(0), (10, 50), 9), {"c0": 0.99}, {})
    assert point.offsets == (0, 0)


def test_the_photos_of_a_group_count_once():
    probabilities, val = draw(np.random.default_rng(0), (60, 60), 1)
    groups = {photo.sha256: str(number // 6) for number, photo in enumerate(val.photos)}
    alone, grouped = (
        choose_operating_point(probabilities, val, {"c0": 0.95}, g) for g in ({}, groups)
    )
    assert (alone.targets[0].is_promised, grouped.targets[0].is_promised) == (True, False)
    assert (grouped.targets[0].groups, grouped.targets[0].needed) == (10, 45)
    assert grouped.offsets[0] > alone.offsets[0]
    assert [photos_needed(recall) for recall in (0.9, 0.95, 0.99)] == [22, 45, 230]


def test_several_targets_are_all_reached_or_found_impossible():
    probabilities, val = draw(np.random.default_rng(0), 4 * (400,), 1.7)
    targets = {"c0": 0.9, "c2": 0.9}
    offsets = choose_operating_point(probabilities, val, targets, {}).offsets
    is_right = apply_offsets(probabilities, offsets).argmax(axis=1) == val.targets
    assert (is_right.reshape(4, -1).mean(axis=1) > 0.9).tolist() == [True, False, True, False]
    assert (
        choose_operating_point(probabilities, val, dict.fromkeys(targets, 0.99), {}).offsets is None
    )


def test_targets_are_read_however_they_are_typed():
    for typed in ("a=b, c=0.9,dog = 80%", ["a=b, c=90", "dog=.8"], {"a=b, c": "90%", "dog": 0.8}):
        assert read_class_fractions("", typed) == {"a=b, c": 0.9, "dog": 0.8}
    for typed in ("0.95", "defect", "defect=high", "=0.9"):
        with pytest.raises(InputError, match=r"such as defect=0\.95"):
            read_class_fractions("", typed)
