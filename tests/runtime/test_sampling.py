"""Shrinking a large frame by samples of its blocks, and frames that are views of other arrays."""

import json
import math
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edgecnn.runtime.card import ModelCard, Preprocessing, attach_card, card_text, read_card
from edgecnn.runtime.preprocessing import frame_as_image, preprocess
from edgecnn.settings import TrainSettings

DEFAULT = TrainSettings(size=96).preprocessing
EVERY_PIXEL = replace(DEFAULT, block_samples=None)
VIEWS = {
    "bgr": lambda frame: frame[..., ::-1].copy()[..., ::-1],
    "cropped bgr": lambda frame: np.hstack([frame, frame])[..., ::-1].copy()[:, :90, ::-1],
    "mirrored": lambda frame: frame[::-1, ::-1].copy()[::-1, ::-1],
    "without alpha": lambda frame: np.dstack([frame, frame[..., 0]])[..., :3],
    "column-major": np.asfortranarray,
}


def noise(width, height, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)


def naive_sampled_means(frame, width, height, crop, n):
    """Follow docs/formats.md, one sample at a time."""
    left, top, right, bottom = crop
    sums = np.zeros((height, width, 3), int)
    for y, x, k in np.ndindex(height, width, n * n):
        row = top + (y * n + k % n + 0.5) * (bottom - top) / (height * n)
        column = left + (x * n * n + k + 0.5) * (right - left) / (width * n * n)
        sums[y, x] += frame[math.floor(row), math.floor(column)]
    return np.floor(sums / (n * n) + 0.5)


@settings(derandomize=True)
@given(
    st.tuples(st.integers(1, 6), st.integers(1, 6)),
    st.tuples(st.integers(80, 250), st.integers(80, 250)),
    st.sampled_from([(0, 0, 1, 1), (0.5, 0.25, 1, 0.75), (0.125, 0.5, 0.75, 1)]),
    st.integers(1, 4),
    st.integers(0, 1000),
)
def test_sampled_means_equal_a_naive_implementation(size, frame_size, roi, samples, seed):
    frame = noise(*frame_size, seed)
    expected = naive_sampled_means(frame, *size, np.multiply(roi, frame_size * 2), samples)
    preprocessing = Preprocessing(*size, roi=roi, block_means=True, block_samples=samples)
    assert np.array_equal(preprocess(frame, preprocessing), expected)


def test_padding_and_cropping_sample_the_part_that_they_keep():
    frame, small = noise(160, 80), replace(DEFAULT, width=8, height=8)
    padded = preprocess(frame, replace(small, resize="pad"))
    assert np.array_equal(padded[2:6], naive_sampled_means(frame, 8, 4, (0, 0, 160, 80), 4))
    assert (padded[[0, 1, 6, 7]] == 128).all()
    cropped = preprocess(frame, replace(small, resize="crop"))
    assert np.array_equal(cropped, naive_sampled_means(frame, 8, 8, (40, 0, 120, 80), 4))


@pytest.mark.parametrize(("rows", "is_sampled"), [(384, False), (385, True)])
def test_only_blocks_of_over_32_pixels_are_sampled(rows, is_sampled):
    frame = noise(768, rows)
    is_same = np.array_equal(preprocess(frame, DEFAULT), preprocess(frame, EVERY_PIXEL))
    assert is_same != is_sampled


def test_thin_lines_show_wherever_they_are_in_a_1080p_frame():
    small = replace(DEFAULT, width=4, height=4)  # the blocks of 1920×1080 at 96 px
    vertical = [np.s_[:, x : x + 2] for x in range(79)]
    horizontal = [np.s_[y : y + 3] for y in range(43)]
    for line in vertical + horizontal:
        frame = np.zeros((45, 80, 3), np.uint8)
        frame[line] = 160
        assert preprocess(frame, small).max() >= 10, line


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("size", [6, 24, 64])  # by samples, by whole blocks, and by Pillow
def test_a_view_gives_the_pixels_of_its_copy(view, size):
    frame, preprocessing = noise(90, 70), replace(DEFAULT, width=size, height=size, resize="pad")
    viewed = VIEWS[view](frame)
    assert np.array_equal(preprocess(viewed, preprocessing), preprocess(frame, preprocessing))
    assert np.array_equal(frame_as_image(viewed), frame)


@pytest.mark.parametrize("preprocessing", [DEFAULT, EVERY_PIXEL])
def test_a_bgr_frame_is_not_copied(preprocessing):
    frame = np.zeros((1080, 1920, 3), np.uint8)[..., ::-1]
    tracemalloc.start()
    try:
        preprocess(frame, preprocessing)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < frame.nbytes / 4


def test_older_runtimes_refuse_a_sampling_card_and_never_meet_the_key_in_another():
    sampling, whole = ModelCard(("a", "b"), DEFAULT), ModelCard(("a", "b"), EVERY_PIXEL)
    for card in (sampling, whole):
        assert read_card(attach_card(b"", card), "model") == card
    assert json.loads(card_text(sampling))["format"] == 5
    assert json.loads(card_text(whole))["format"] == 2
    assert "block_samples" not in card_text(whole)


@pytest.mark.parametrize("samples", [0, 17, "4"])
def test_an_impossible_number_of_samples_is_refused(samples):
    with pytest.raises(ValueError, match="from 1 to 16"):
        Preprocessing(8, 8, block_samples=samples)
