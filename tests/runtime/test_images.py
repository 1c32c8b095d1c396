import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image

from edgecnn.runtime.card import Preprocessing
from edgecnn.runtime.errors import InputError
from edgecnn.runtime.images import UnreadableImageError, preprocess

T = Image.Transpose
# How a camera stores the upright picture, for each value of the tag.
STORED_AS = {
    1: None, 2: T.FLIP_LEFT_RIGHT, 3: T.ROTATE_180, 4: T.FLIP_TOP_BOTTOM,
    5: T.TRANSPOSE, 6: T.ROTATE_90, 7: T.TRANSVERSE, 8: T.ROTATE_270,
}  # fmt: skip


@pytest.mark.parametrize("orientation", STORED_AS)
def test_every_orientation_comes_out_upright(orientation, tmp_path):
    upright = np.random.default_rng(0).integers(0, 256, (6, 9, 3), np.uint8)
    stored = Image.fromarray(upright)
    if STORED_AS[orientation] is not None:
        stored = stored.transpose(STORED_AS[orientation])
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    stored.save(tmp_path / "photo.png", exif=exif)
    assert np.array_equal(preprocess(tmp_path / "photo.png", Preprocessing(9, 6)), upright)


def test_real_jpegs_agree_whatever_their_orientation(shared_data):
    paths = sorted((shared_data / "image-forms/exif-orientation").glob("Landscape_*"))
    first, *others = (preprocess(path, Preprocessing(64, 64)).astype(int) for path in paths)
    assert len(others) == 7
    assert all(np.abs(other - first).mean() < 3 for other in others)


def stripes():
    """30 wide and 10 high: red, green and blue thirds."""
    return np.repeat(255 * np.eye(3, dtype=np.uint8), 10, axis=0)[np.newaxis].repeat(10, axis=0)


@pytest.mark.parametrize(
    ("rule", "left_middle", "top_middle"),
    [
        (Preprocessing(12, 12), [255, 0, 0], [0, 255, 0]),
        (Preprocessing(12, 12, "pad"), [255, 0, 0], [128, 128, 128]),
        (Preprocessing(12, 12, "crop"), [0, 255, 0], [0, 255, 0]),
        (Preprocessing(12, 12, roi=(0.7, 0, 1, 1)), [0, 0, 255], [0, 0, 255]),
    ],
)
def test_resize_rules(rule, left_middle, top_middle):
    pixels = preprocess(stripes(), rule)
    assert pixels[6, 1].tolist() == left_middle
    assert pixels[0, 6].tolist() == top_middle


@given(
    st.integers(1, 300),
    st.integers(1, 300),
    st.sampled_from(["stretch", "pad", "crop"]),
    st.sampled_from([None, (0.1, 0.2, 0.3, 1.0)]),
)
def test_any_shape_gives_the_models_shape_and_keeps_its_colour(width, height, resize, roi):
    frame = np.full((height, width, 3), (10, 200, 90), np.uint8)
    pixels = preprocess(frame, Preprocessing(17, 13, resize, roi))
    assert pixels.shape == (13, 17, 3)
    assert pixels[6, 8].tolist() == [10, 200, 90]


@pytest.mark.parametrize(
    ("image", "name", "expected"),
    [
        (Image.fromarray(np.full((4, 4), 0x8000, np.uint16)), "deep.png", [128, 128, 128]),
        (Image.new("RGBA", (4, 4), (255, 0, 0, 0)), "clear.png", [255, 255, 255]),
        (Image.new("CMYK", (4, 4), (255, 0, 0, 0)), "cyan.tif", [0, 255, 255]),
    ],
)
def test_colour_modes(image, name, expected, tmp_path):
    image.save(tmp_path / name)
    misnamed = (tmp_path / name).rename(tmp_path / "photo.jpg")
    assert preprocess(misnamed, Preprocessing(2, 2))[0, 0].tolist() == expected


def test_a_truncated_photo_is_refused_and_not_half_decoded(tmp_path):
    path = tmp_path / "cut.jpg"
    Image.effect_noise((64, 64), 50).save(path)
    path.write_bytes(path.read_bytes()[:900])
    with pytest.raises(UnreadableImageError, match=r"cut\.jpg.*truncated"):
        preprocess(path, Preprocessing(8, 8))


def test_a_float_frame_is_refused():
    with pytest.raises(InputError, match="RGB uint8"):
        preprocess(np.zeros((4, 4, 3)), Preprocessing(2, 2))
