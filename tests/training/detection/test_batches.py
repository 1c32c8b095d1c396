"""Boxes must stay on their objects through the augmentation, the targets and the decoding."""

from dataclasses import replace

import numpy as np
import pytest
from keras import ops
from scipy.special import logit

from edgecnn.data.pixel_cache import PixelCache
from edgecnn.data.readers.formats import read_boxes
from edgecnn.data.samples import Samples
from edgecnn.runtime.boxes import box_iou, decode_boxes, own_detector_card
from edgecnn.runtime.card import Preprocessing
from edgecnn.settings import Augmentation
from edgecnn.training.detection.loss import detection_loss
from edgecnn.training.detection.mosaics import Mosaics
from edgecnn.training.detection.targets import grid_targets
from edgecnn.training.detection.teaching import teachers_targets
from edgecnn.training.detection.validation import as_file_outputs
from tests.shapes import write_yolo

INPUT = Preprocessing(128, 128, "pad")
CARD = own_detector_card("ab", INPUT)


@pytest.fixture
def samples(tmp_path):
    dataset = read_boxes(write_yolo(tmp_path / "shapes", {"train": 12}))
    cache = PixelCache(INPUT)
    cache.add(dataset.photos)
    return Samples(dataset.photos, dataset.classes, cache)


def as_outputs(targets):
    """The outputs of a model that has learned these targets."""
    return np.concatenate([targets[..., :4], logit(targets[..., 4:].clip(1e-6, 0.999))], axis=-1)


@pytest.mark.parametrize("mosaic", [0.0, 1.0])
def test_every_object_in_a_picture_has_a_box_that_fits_it(samples, mosaic):
    settings = Augmentation(mosaic=mosaic, zoom_in=0.3, zoom_out=0.5, flip=True, flip_vertical=True)
    mosaics = Mosaics.draw(samples, settings, np.random.default_rng(0), np.arange(12) % 2 == 0)
    for index, picture in enumerate(mosaics.show(samples, np.arange(12)).astype(int)):
        # For each class, where its colour is.
        coloured = np.stack([picture[..., c] - picture[..., 1] > 70 for c in (0, 2)])
        boxed = np.zeros_like(coloured)
        for kind, _, left, top, right, bottom in np.rint(mosaics.boxes(index)).astype(int):
            assert coloured[kind, top:bottom, left:right].mean() > 0.7
            boxed[kind, top:bottom, left:right] = True
        assert (coloured & ~boxed).mean() < 0.01


def test_a_teacher_at_another_size_sees_the_same_picture(samples):
    larger = samples.decoded_as(replace(INPUT, width=256, height=192))
    settings = Augmentation(mosaic=1.0, rotate=20.0)
    mosaics = Mosaics.draw(samples, settings, np.random.default_rng(0), np.zeros(12, bool))
    small, large = (mosaics.show(each, np.arange(12)) > 150 for each in (samples, larger))
    assert np.mean(small != large[:, np.arange(128) * 3 // 2, ::2]) < 0.02


@pytest.mark.parametrize("seed", range(5))
def test_the_targets_decode_to_their_boxes_whatever_their_size(seed):
    rng = np.random.default_rng(seed)
    centres = np.array([[24, 24], [100, 30], [64, 90]]) + rng.uniform(-8, 8, (3, 2))
    halves = np.exp(rng.uniform(np.log(1.5), np.log(30), (3, 2)))
    boxes = np.column_stack([rng.integers(2, size=3), [0] * 3, centres - halves, centres + halves])
    found = decode_boxes(as_file_outputs(as_outputs(grid_targets(boxes, 2, INPUT))), CARD, 0.05)
    assert len(found) == 3
    for kind, _, *edges in boxes:
        assert box_iou(np.array(edges), found[found[:, 0] == kind, 2:]).max() > 0.999


def test_a_teachers_box_is_scaled_to_the_students_grid():
    box = np.array([[1, 0, 40, 24, 120, 88.0]])
    grid = as_outputs(grid_targets(box, 2, INPUT))[np.newaxis]
    [taught] = ops.convert_to_numpy(teachers_targets(ops.array(grid), [1, 0], (8, 8, 6)))
    card = own_detector_card("ba", Preprocessing(64, 64))
    kind, _, *edges = decode_boxes(as_file_outputs(as_outputs(taught)), card, 0.5)[0]
    assert (kind, edges) == (0, pytest.approx(box[0, 2:] / 2, abs=0.01))


def test_the_loss_is_least_at_the_targets_and_blind_to_ignored_objects():
    def loss(boxes, predicted):
        targets, outputs = (grid_targets(np.array(b), 2, INPUT)[None] for b in (boxes, predicted))
        return float(detection_loss(ops.array(targets), ops.array(as_outputs(outputs)))[0])

    fish, other = [0, 0, 10, 10, 50, 40], [1, 0, 70, 70, 120, 120]
    exact = loss([fish], [fish])
    assert exact < 0.01
    assert loss([fish], [[0, 0, 14, 10, 54, 40]]) > 0.2
    assert loss([fish], [fish, other]) > 1
    assert loss([fish, [1, 1, *other[2:]]], [fish, other]) == pytest.approx(exact, abs=0.01)
    assert loss(np.zeros((0, 6)), np.zeros((0, 6))) < 1e-6
