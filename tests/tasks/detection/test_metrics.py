from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgecnn.data.photos import BOXED, Box, Photo
from edgecnn.data.samples import Samples
from edgecnn.runtime.boxes import box_iou, decode_boxes
from edgecnn.runtime.card import ModelCard, Preprocessing
from edgecnn.runtime.nms import MAX_BOXES, nms
from edgecnn.tasks.compare import Answers
from edgecnn.tasks.detection.coco import match_boxes
from edgecnn.tasks.detection.compare import compare_detectors
from edgecnn.tasks.detection.curves import scores_by_size
from edgecnn.tasks.detection.gate import judge_detector
from edgecnn.tasks.detection.metrics import score_detector
from edgecnn.tasks.detection.operating_point import (
    choose_detector_point,
    choose_min_score,
    shift_scores,
)

PREPROCESSING = Preprocessing(100, 100)
CLASSES = ["common", "rare"]
EDGES = [(10, 10, 30, 30), (40, 10, 60, 30), (70, 10, 90, 30), (10, 60, 30, 80)]


def scenes(count, **changes):
    """Each photo has three common objects and a rare one."""
    boxes = [Box(CLASSES[n // 3], tuple(np.divide(edges, 100))) for n, edges in enumerate(EDGES)]
    boxes[0] = replace(boxes[0], **changes)
    photos = [
        Photo(f"{n}", Path(), BOXED, "val", None, tuple(boxes), (50, 50)) for n in range(count)
    ]
    return Samples(photos, CLASSES, SimpleNamespace(preprocessing=PREPROCESSING))


def perfect():
    return np.array([[n // 3, 0.9 - n / 100, *edges] for n, edges in enumerate(EDGES)], np.float32)


def judged(after, max_drop=1):
    return judge_detector(
        [[perfect()]] * len(after), [[a] for a in after], scenes(len(after)), max_drop
    )


def test_average_precision_is_worked_out_as_by_hand():
    answer = np.vstack([perfect()[:2], [0, 0.95, 50, 50, 70, 70]])
    scores = score_detector([answer], scenes(1))
    common, rare = scores.classes
    # Precision is 2/3 up to a recall of 2/3, which covers 67 of COCO's 101 points.
    assert common.ap50 == pytest.approx(2 / 3 * 67 / 101)
    assert (common.precision, common.recall, rare.ap50) == (2 / 3, 2 / 3, 0)
    assert (scores.map50, scores.map50_95) == pytest.approx(2 * [common.ap50 / 2])


def test_a_box_on_a_crowd_is_neither_right_nor_wrong():
    for answer in (perfect(), perfect()[1:]):
        scores = score_detector([answer], scenes(1, ignored=True))
        assert (scores.map50, scores.classes[0].objects) == (pytest.approx(1), 2)


@given(st.integers(0, 10**6))
def test_resampling_rests_on_the_same_precision_as_cocos(seed):
    rng = np.random.default_rng(seed)
    answers = [np.tile(perfect(), (2, 1))[rng.random(8) < 0.6] for _ in range(5)]
    for rows in answers:
        rows[:, 1] = rng.random(len(rows))
        rows[:, 2:] += rng.normal(0, 2, (len(rows), 4))
    for matches in match_boxes(answers, scenes(5)):
        ours = [
            matches.weighted_ap(np.ones(5, int), matches.photos, np.flatnonzero(m >= 0))
            for m in matches.matched
        ]
        assert ours == pytest.approx(matches.average_precision)


def test_the_gate_passes_the_same_boxes_and_one_miss_that_may_be_chance():
    assert judged([perfect()] * 20).within_limit
    narrow = judged([perfect()[:3]] + [perfect()] * 19)
    assert (narrow.passed, narrow.within_limit) == (True, False)


@pytest.mark.parametrize(
    ("change", "failure"),
    [
        (lambda rows: rows[:3], "'rare' loses 100 points"),
        (lambda rows: rows[1:], "past --max-drop 1"),
        (lambda rows: rows + np.array([0, 0, 3, 0, 3, 0]), "mAP50-95 drops"),
        (lambda rows: rows * np.array([1, 0.1, 1, 1, 1, 1]), "agree on 0.0% of boxes"),
    ],
)
def test_the_gate_fails_lost_loose_and_faint_boxes(change, failure):
    after = [change(perfect())] * 20
    assert failure in " ".join(judged(after).failures)
    assert judged(after, max_drop=100).passed


def test_a_regression_in_one_class_is_named_whatever_the_order_of_the_classes():
    samples = scenes(10)
    swapped = perfect()[:3] + np.array([1, 0, 0, 0, 0, 0])
    old = Answers(CLASSES, samples, [perfect()] * 10)
    new = Answers(CLASSES[::-1], replace(samples, classes=CLASSES[::-1]), [swapped] * 10)
    changes = compare_detectors(old, new, 0)
    assert [row.regressed for row in changes.classes] == [False, True]
    assert str(changes.classes[1]).startswith("the AP50 of 'rare' fell from 100.0% to 0.0%")
    assert [(loss.label, loss.edges) for loss in changes.losses] == 10 * [
        ("rare", (0.1, 0.6, 0.3, 0.8))
    ]
    assert not compare_detectors(new, old, 0).overall.regressed


@given(st.integers(0, 10**6))
def test_suppression_drops_only_what_a_better_box_of_its_class_covers(seed):
    rng = np.random.default_rng(seed)
    card = ModelCard(("a", "b"), Preprocessing(32, 32), strides=(8, 16))
    distances, scores = rng.uniform(2, 4, (20, 4)).astype("f"), rng.random((20, 2), "f")
    kept = decode_boxes([distances, scores], card, 0.3)
    same = (kept[:, None, 0] == kept[:, 0]) & ~np.eye(len(kept), dtype=bool)
    assert (box_iou(kept[:, None, 2:], kept[:, 2:])[same] <= 0.7).all()
    for cell, kind in np.argwhere(scores >= 0.3):
        alone = np.zeros_like(scores)
        alone[cell, kind] = scores[cell, kind]
        [row] = decode_boxes([distances, alone], card, 0.3)
        better = kept[(kept[:, 0] == kind) & (kept[:, 1] >= row[1])]
        assert box_iou(row[2:], better[:, 2:]).max() > 0.7


@pytest.mark.parametrize("count", [0, 1, 63, 64, 65, 700])
def test_nms_in_rounds_keeps_what_the_plain_algorithm_keeps(count):
    rng = np.random.default_rng(count)
    corners = rng.uniform(0, 100, (count, 2))
    boxes = np.hstack([corners, corners + rng.uniform(10, 40, (count, 2))]).astype("f")
    classes, kept = rng.integers(2, size=count), []
    for index in range(count):
        rivals = [other for other in kept if classes[other] == classes[index]]
        if not (box_iou(boxes[index], boxes[rivals]) > 0.5).any():
            kept.append(index)
    assert nms(boxes, classes, 0.5) == kept[:MAX_BOXES]


def noisy_answers(count, seed):
    """Objects score about 0.6, and each photo has a false box of each class at about 0.3."""
    rng = np.random.default_rng(seed)
    rows = np.vstack([perfect(), [[0, 0, 40, 60, 60, 80], [1, 0, 70, 60, 90, 80]]]).astype("f")
    answers = np.tile(rows, (count, 1, 1))
    answers[..., 1] = rng.normal([0.6] * 4 + [0.3] * 2, 0.08, (count, 6)).clip(0.03, 0.99)
    return answers


def test_the_threshold_parts_objects_from_false_boxes():
    assert choose_min_score(noisy_answers(60, 0), scenes(60)) == pytest.approx(0.44, abs=0.04)


def test_a_chosen_recall_holds_on_new_photos_or_is_found_impossible():
    answers = noisy_answers(200, 0)
    offsets = choose_detector_point(answers, scenes(200), {"rare": 0.9}, {}, 0.6).offsets
    shifted = [shift_scores(rows, offsets) for rows in noisy_answers(400, 1)]
    common, rare = score_detector(shifted, scenes(400), 0.6).classes
    assert 0.9 <= rare.recall < 0.97
    assert common.recall == pytest.approx(0.5, abs=0.05)

    answers[::5, 3, 2:] += 50  # a fifth of the rare objects get no box at any score
    assert choose_detector_point(answers, scenes(200), {"rare": 0.9}, {}, 0.6).offsets is None


def test_each_size_is_scored_on_its_own_objects():
    samples = scenes(2, edges=(0.1, 0.1, 0.2, 0.2))
    tiny, small = scores_by_size([perfect()[1:]] * 2, samples)
    assert (tiny.largest, tiny.objects, tiny.map50) == (16, 2, 0)
    assert (small.largest, small.objects, small.map50) == (32, 6, pytest.approx(1))
