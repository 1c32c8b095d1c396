import json
import struct
import zlib
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from edgecnn.data.bit_depth import with_bit_depth
from edgecnn.data.pixel_cache import PixelCache
from edgecnn.data.readers.formats import read_classes
from edgecnn.runs.folder import INT8_FILE, Run
from edgecnn.runs.photos import find_photos
from edgecnn.runtime import Classifier
from edgecnn.runtime.card import ModelCard, Preprocessing, attach_card, card_text, read_card
from edgecnn.runtime.preprocessing import preprocess
from edgecnn.settings import TrainSettings
from edgecnn.workflows.bench import bench
from edgecnn.workflows.camera import camera
from edgecnn.workflows.export import export
from edgecnn.workflows.predict import predict
from edgecnn.workflows.train import train

SIDE = 8
BY_ITS_OWN_VALUES = Preprocessing(SIDE, SIDE, bit_depth=None)


def frame(brightest, channels=1, seed=0):
    values = np.random.default_rng(seed).integers(0, brightest, (SIDE, SIDE, channels), np.uint16)
    values[0, 0] = brightest
    return values


def write_png(path, values, significant_bits=None):
    """Pillow cannot write 16-bit colour, nor sBIT."""

    def chunk(kind, content):
        checksum = zlib.crc32(kind + content)
        return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", checksum)

    channels = values.shape[2]
    header = struct.pack(">IIBBBBB", SIDE, SIDE, 16, {1: 0, 2: 4, 3: 2, 4: 6}[channels], 0, 0, 0)
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)
    chunks = [chunk(b"IHDR", header), chunk(b"IDAT", zlib.compress(rows)), chunk(b"IEND", b"")]
    if significant_bits:
        chunks.insert(1, chunk(b"sBIT", bytes([significant_bits] * channels)))
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(chunks))
    return Path(path)


def as_rgb(values):
    return np.broadcast_to(values, (SIDE, SIDE, 3))


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(
    ("name", "options"),
    [("a.png", []), *(("a.tif", [cv2.IMWRITE_TIFF_COMPRESSION, kind]) for kind in (1, 5))],
)
def test_a_frame_of_any_depth_fills_the_range(bits, channels, name, options):
    values = frame(2**bits - 1, channels)
    cv2.imwrite(name, values[..., ::-1], options)
    expected = as_rgb(values >> (bits - 8))
    assert np.array_equal(preprocess(name, BY_ITS_OWN_VALUES), expected)
    with Image.open(name) as image:
        assert np.array_equal(preprocess(image, BY_ITS_OWN_VALUES), expected)
    # A model from before depths were measured keeps the pixels that it was trained on.
    assert np.array_equal(preprocess(name, Preprocessing(SIDE, SIDE)), as_rgb(values >> 8))


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("opaque", [1023, 65535])
def test_alpha_does_not_decide_the_depth(channels, opaque):
    colours = frame(1023, channels)
    alpha = np.full((SIDE, SIDE, 1), opaque)
    alpha[-1] = 0
    pixels = preprocess(write_png("a.png", np.dstack([colours, alpha])), BY_ITS_OWN_VALUES)
    assert np.array_equal(pixels[:-1], as_rgb(colours >> 2)[:-1])
    assert (pixels[-1] == 255).all()


@pytest.mark.parametrize("channels", [1, 3])
def test_sbit_keeps_a_dark_frame_dark_whether_or_not_it_was_scaled(channels):
    dark = frame(200, channels)
    for stored in (dark, dark << 4):
        path = write_png("a.png", stored, significant_bits=12)
        assert np.array_equal(preprocess(path, BY_ITS_OWN_VALUES), as_rgb(dark >> 4))


def measured(brightest_by_class):
    for place, (label, brightest) in enumerate(brightest_by_class.items()):
        for number, value in enumerate(brightest):
            write_png(f"data/{label}/{number}.png", frame(value, seed=[place, number]))
    return with_bit_depth(Preprocessing(SIDE, SIDE), read_classes(Path("data")))


@pytest.mark.parametrize(
    ("brightest_by_class", "depth"),
    [
        ({"lit": [4000] * 6, "dim": [1000] * 6}, 12),
        ({"lit": [60000], "dim": [200, 600, 700, 1000, 1500, 3000]}, 16),
        ({"one camera": [1023] * 6, "another": [65535] * 6}, None),
        ({"good": [600] * 8 + [65535], "cracked": [700] * 6}, 10),
        ({"train/a": [1023], "test/a": [65535]}, 10),
    ],
)
def test_one_cameras_frames_share_one_depth(brightest_by_class, depth):
    assert measured(brightest_by_class).bit_depth == depth


def test_a_model_of_8_bit_photos_scales_each_deep_frame_by_itself(photos):
    assert with_bit_depth(Preprocessing(SIDE, SIDE), read_classes(photos)).bit_depth is None


def test_the_cache_does_not_serve_another_depths_pixels():
    preprocessing = measured({"lit": [4095], "dim": [1023]})
    [dim] = [photo for photo in read_classes(Path("data")).photos if photo.label == "dim"]
    for depth, brightest in ((16, 3), (preprocessing.bit_depth, 63)):
        cache = PixelCache(replace(preprocessing, bit_depth=depth))
        cache.add([dim])
        assert cache.read([dim.sha256]).max() == brightest


def test_a_hot_pixel_is_clipped_but_a_deeper_cameras_frame_is_not():
    preprocessing = Preprocessing(SIDE, SIDE, bit_depth=10)
    values = frame(1023)
    expected = as_rgb(values >> 2)
    assert np.array_equal(preprocess(write_png("deeper.png", values << 6), preprocessing), expected)
    values[0, 0] = 65535
    assert np.array_equal(preprocess(write_png("hot.png", values), preprocessing), expected)


@given(st.sampled_from([None, 8, 10, 12, 14, 16]))
def test_the_depth_travels_in_the_file_and_older_boards_refuse_only_what_they_would_misread(depth):
    card = ModelCard(("a", "b"), Preprocessing(SIDE, SIDE, bit_depth=depth))
    assert read_card(attach_card(b"", card), "model") == card
    document = json.loads(card_text(card))
    assert document["format"] == (2 if depth in (None, 16) else 4)
    assert "bit_depth" not in document["preprocessing"]


@pytest.mark.slow
def test_training_export_bench_predict_and_camera_see_one_picture():
    """Only brightness tells the classes apart, and a dim frame alone would pass for 8-bit."""
    for place, (label, brightest) in enumerate({"dim": 250, "lit": 1000}.items()):
        for number in range(40):
            write_png(f"data/{label}/{number}.png", frame(brightest, seed=[place, number]))
    run = Run(train(Path("data"), TrainSettings(model="lenet5", size=32, epochs=5)).run)
    export(run.path)
    classifier = Classifier(run.path / INT8_FILE)
    [training] = find_photos(run, None, "train")
    for pixels, photo in zip(training.pixels(range(4)), training.photos, strict=False):
        assert np.array_equal(pixels, preprocess(photo.path, classifier.card.preprocessing))
    assert classifier.card.preprocessing.bit_depth == 10
    assert bench([run.path / INT8_FILE], data="data").results[0].accuracy == 1
    assert {answer.label for answer in predict(run.path, [Path("data/dim")]).predictions} == {"dim"}
    assert camera(run.path, source="data/lit/0.png", min_score=0).labels == {"lit": 1}
