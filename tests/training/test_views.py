import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgecnn.settings import PLACEHOLDERS, Augmentation, TrainSettings
from edgecnn.training.augment import Views
from edgecnn.training.batches import LabelledBatches
from edgecnn.training.finetune import KernelConstraints, finetune_model
from edgecnn.training.frozen_model import frozen_forward
from tests.compress.small_networks import all_pixels, noise_samples, output_of, small_graph
from tests.support import labelled, scene

STILL = {"shift": 0, "zoom_out": 0}


def drawn(count, seed, **augment):
    rng = np.random.default_rng(seed)
    return Views.draw(Augmentation(**augment), rng, rng.random(count) < 0.5)


@given(st.integers(0, 1000), st.floats(0.05, 0.99))
def test_a_crop_stays_inside_the_photo_and_keeps_about_its_share(seed, least):
    views = drawn(50, seed, **STILL, crop=least, flip=True, flip_vertical=True)
    sides = np.abs(np.diagonal(views.matrices, axis1=1, axis2=2))
    assert (np.abs(views.shifts) + sides / 2 <= 0.5 + 1e-9).all()
    assert (sides.prod(axis=1) >= 0.86 * least).all()  # a wide crop may lose its ends


@given(st.integers(0, 1000))
def test_a_view_is_the_same_picture_at_any_resolution(seed):
    views = drawn(4, seed, crop=0.3, flip=True, flip_vertical=True, rotate=20.0, mixup=1.0)
    indices = np.arange(4)
    large, small = (
        np.stack([np.asarray(scene(n, (side, side))) for n in indices]) for side in (192, 128)
    )
    teachers = [
        cv2.resize(view, (64, 64), None, 0, 0, cv2.INTER_AREA)
        for view in views.apply(indices, large)
    ]
    assert np.abs(views.apply(indices, small, size=64).astype(int) - teachers).mean() < 2


class Shades:
    """A cache in which every photo is the grey of its number."""

    def read(self, hashes):
        return np.stack([np.full((4, 4, 3), int(sha256, 16), np.uint8) for sha256 in hashes])


def batches_of(count, steps=None, **augment):
    samples = labelled(range(count), count)
    settings = TrainSettings(batch_size=4, augment=Augmentation(**augment)).resolve(PLACEHOLDERS)
    samples = type(samples)(samples.photos, samples.classes, Shades())
    return LabelledBatches(samples=samples, settings=settings, steps=steps)


def test_mixup_blends_the_labels_as_it_blends_the_pixels():
    blended = 0
    for pixels, targets, _ in batches_of(200, mixup=0.5).epoch(1):
        np.testing.assert_allclose(pixels[:, 0, 0, 0], targets @ np.arange(200), atol=0.51)
        blended += (targets.max(axis=1) < 1).sum()
    assert 70 < blended < 130


@given(st.integers(4, 30), st.integers(1, 9))
def test_epochs_of_any_length_go_through_the_same_passes(count, steps):
    def shown(batches, epochs):
        return [b[0][:, 0, 0, 0].tolist() for n in range(1, epochs + 1) for b in batches.epoch(n)]

    assert shown(batches_of(count, steps), 3) == shown(batches_of(count), 27)[: 3 * steps]


def test_a_pointwise_convolution_gives_the_same_as_a_matrix_product():
    graph, pixels = small_graph(), all_pixels(noise_samples(4))
    model = finetune_model(graph, ["second"], constraints=KernelConstraints(freeze_depthwise=True))
    np.testing.assert_allclose(model(pixels), output_of(graph, pixels), atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("count", [1, 5])
def test_a_frozen_model_answers_in_litert_as_it_does_in_keras(count):
    graph, pixels = small_graph(), noise_samples(count).pixels(range(count))
    model = graph.build()
    forward = frozen_forward(model, total_macs=np.inf)
    expected = output_of(graph, pixels.astype(np.float32))
    model.set_weights([0 * weight for weight in model.get_weights()])  # so Keras cannot answer
    np.testing.assert_allclose(forward(pixels), expected, atol=1e-4)
