from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgecnn.data.readers.folders import read_class_folders
from edgecnn.data.split.stratify import SplitFractions
from edgecnn.runtime.errors import InputError
from edgecnn.settings import Augmentation, TrainSettings
from edgecnn.training.augment import augment
from edgecnn.training.defaults import choose_model, choose_schedule
from edgecnn.training.validation import sample_weights
from tests.support import CORNERS, corner_picture, write_noise


def chosen(tmp_path, side, **given):
    dataset = read_class_folders(write_noise(tmp_path / "data", {"a": 5, "b": 5}, side=side))
    return choose_model(TrainSettings(**given), dataset)


def test_tiny_images_get_a_small_network_and_photos_a_pretrained_one(tmp_path):
    tiny, photos = chosen(tmp_path, 28), chosen(tmp_path, 200)
    assert (tiny.model, tiny.size, tiny.pretrained) == ("resnet8", 28, False)
    assert photos.pretrained
    assert photos.preprocessing.resize == "stretch"


def test_photos_whose_hashes_all_look_held_out_are_still_measured(tmp_path):
    dataset = read_class_folders(write_noise(tmp_path / "data", {"a": 30, "b": 30}, side=80))
    fractions = SplitFractions(0.15, 0.15)
    photos = [p for p in dataset.photos if fractions.split_by_hash(p.sha256) != "train"]
    assert choose_model(TrainSettings(), replace(dataset, photos=tuple(photos))).size == 224


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"model": "mobilenet2"}, "Did you mean 'mobilenetv2'"),
        ({"model": "lenet5", "pretrained": True}, "--weights FILE or --no-pretrained"),
        ({"model": "lenet5", "size": 8}, "at least 16"),
        ({"model": "lenet5", "epochs": 0}, "would learn nothing"),
    ],
)
def test_impossible_choices_are_refused(given, message, tmp_path):
    with pytest.raises(InputError, match=message):
        chosen(tmp_path, 32, **given)


@given(st.integers(5, 10**6))
def test_scratch_training_gets_enough_steps_for_batch_norm(photos):
    settings = choose_schedule(TrainSettings(model="resnet8", size=32, pretrained=False), photos)
    assert settings.epochs * max(1, photos // settings.batch_size) >= 300


def test_the_users_settings_win(tmp_path):
    assert choose_schedule(chosen(tmp_path, 32, epochs=77), 1000).epochs == 77


@pytest.mark.parametrize("photo_size", [28, 200])
def test_every_default_that_train_settings_shows_is_the_one_used(photo_size, tmp_path):
    used = choose_schedule(chosen(tmp_path, photo_size), 1000).model_dump()
    shown = TrainSettings().model_dump(exclude_none=True)
    assert shown.items() <= used.items()
    assert TrainSettings(**TrainSettings().model_dump()).resolve(used).model_dump() == used


def test_every_class_weighs_the_same():
    weights = sample_weights(np.array(95 * [0] + 5 * [1]), balance=True)
    assert weights[:95].sum() == pytest.approx(weights[95:].sum())
    assert weights.mean() == pytest.approx(1)


@pytest.mark.parametrize("label", CORNERS)
def test_default_augmentation_keeps_a_mark_in_its_corner(label):
    rng = np.random.default_rng(0)
    batch = np.stack([corner_picture(label, rng, side=48) for _ in range(100)])
    moved = augment(batch, Augmentation(), rng)
    assert not np.array_equal(moved, batch)
    marked = (moved.min(axis=3) > 200).reshape(100, 2, 24, 2, 24).any(axis=(2, 4))
    assert all(np.argwhere(corners).tolist() == [list(CORNERS[label])] for corners in marked)


def test_no_augmentation_changes_nothing_and_a_flip_only_mirrors():
    rng = np.random.default_rng(0)
    batch = rng.integers(0, 256, (40, 9, 9, 3), np.uint8)
    still = {"shift": 0, "zoom_out": 0, "zoom_in": 0}
    assert np.array_equal(augment(batch, Augmentation(**still), rng), batch)
    flipped = augment(batch, Augmentation(**still, flip=True), rng)
    mirrored = (flipped == batch[:, :, ::-1]).all(axis=(1, 2, 3))
    assert 10 < mirrored.sum() < 30
    assert np.array_equal(flipped[~mirrored], batch[~mirrored])
