from dataclasses import replace
from pathlib import Path

import keras
import numpy as np
import pytest

from edgecnn.data.pixel_cache import PixelCache
from edgecnn.data.readers.formats import read_classes
from edgecnn.data.samples import Samples
from edgecnn.runs.tuned import describe_tuned
from edgecnn.settings import Augmentation, TrainSettings
from edgecnn.training.tuning.augmentation import keeps_labels
from edgecnn.training.tuning.central_crop import choose_central_crop
from edgecnn.training.tuning.fine_tuning import tune_fine_tuning
from tests.support import save
from tests.training.tuning.fragile_labels import write_fragile

MODEL = "mobilenetv4-small"


def decoded(root, size, per_class=None):
    dataset = read_classes(root)
    photos = Samples(
        dataset.photos, dataset.classes, PixelCache(TrainSettings(size=size).preprocessing)
    )
    if per_class:
        photos = photos.balanced_sample(per_class * len(dataset.classes), seed=0)
    photos.cache.add(photos.photos)
    return photos


def tuned_on(photos, **given):
    """Hold out a quarter of the photos, and let them choose."""
    val = photos.balanced_sample(len(photos) // 4, seed=1)
    train = replace(photos, photos=[photo for photo in photos.photos if photo not in val.photos])
    size = photos.cache.preprocessing.width
    settings = TrainSettings(model=MODEL, size=size, pretrained=True, **given)
    return tune_fine_tuning(settings, train, val)


@pytest.mark.parametrize(
    ("kind", "harmful", "harmless"),
    [
        ("arrows", {"flip", "rotate"}, {"flip_vertical", "brightness"}),
        ("digits", {"flip", "flip_vertical"}, {"brightness"}),
        ("colours", {"brightness"}, {"flip"}),
        ("edge-mark", {"crop"}, {"flip", "flip_vertical"}),
    ],
)
def test_only_changes_that_keep_the_labels_are_turned_on(kind, harmful, harmless, weights_of):
    weights_of(MODEL)
    photos = decoded(write_fragile(kind, Path(kind), per_class=80), 128)
    chosen = tuned_on(photos, head="multi-stage")["augment"].keys()
    assert not chosen & harmful
    assert chosen >= harmless


def test_animals_are_mirrored_and_cropped_but_never_upside_down(shared_data, weights_of):
    weights_of(MODEL)
    tuned = tuned_on(decoded(shared_data / "animals10", 224, per_class=60))
    assert {"flip", "crop"} <= tuned["augment"].keys()
    assert "flip_vertical" not in tuned["augment"]
    assert (tuned["head"], tuned["unfreeze"]) == ("mean", 0.65)


def test_what_the_user_has_set_is_left_alone():
    given = TrainSettings(head="mean", unfreeze=0.3, augment=Augmentation(rotate=5.0))
    assert tune_fine_tuning(given, train=None, val=None) == {}


def test_a_probe_that_cannot_tell_two_classes_apart_allows_nothing():
    """Its features may be blind to a mirror, which fine-tuning would have learned to see."""
    rng = np.random.default_rng(0)
    targets = np.repeat(np.arange(4), 40)
    logits = (rng.normal(size=(160, 4)) + 6 * np.eye(4)[targets]).astype(np.float32)
    assert keeps_labels(logits, logits, targets)
    logits[targets < 2, :2] = 6 + np.tile(rng.normal(size=(40, 2)), (2, 1))
    assert not keeps_labels(logits, logits, targets)


def test_a_weak_probe_may_allow_a_mirror_but_not_a_crop():
    targets = np.repeat(np.arange(2), 100)
    logits = (np.random.default_rng(0).normal(size=(200, 2)) + np.eye(2)[targets]).astype("f")
    assert keeps_labels(logits, logits, targets)
    assert not keeps_labels(logits, logits, targets, hides=True)


def test_the_choices_are_put_into_words():
    settings = TrainSettings(augment=Augmentation(flip=True, crop=0.6), unfreeze=1.0)
    assert describe_tuned(settings, ["augment"]) == [
        "The validation photos allow left-right mirrors and crops down to 60% of the area. They do "
        "not show that it is safe to use top-bottom mirrors or changes of brightness."
    ]


@pytest.mark.parametrize(("telling", "side"), [("centre", 0.75), ("border", None)])
def test_the_border_is_cut_off_only_if_it_misleads(telling, side):
    """The model averages the frame. One part of it has the label, and the other has noise."""
    rng = np.random.default_rng(0)
    for number in range(120):
        label = number % 2
        values = [100 + 56 * label, rng.integers(256)]
        centre, border = values if telling == "centre" else values[::-1]
        pixels = np.full((32, 32, 3), border, np.uint8)
        pixels[4:28, 4:28] = centre
        pixels[0, 0, 0] = number
        save(Path("data", str(label), f"{number}.png"), pixels)
    stack = [keras.layers.GlobalAveragePooling2D(), head := keras.layers.Dense(2)]
    model = keras.Sequential([keras.Input((16, 16, 3)), *stack])
    head.set_weights([np.tile([-0.02, 0.02], (3, 1)), np.array([7.68, -7.68])])
    choice = choose_central_crop(model, decoded(Path("data"), 16))
    assert (choice and choice[0][2] - choice[0][0]) == side
