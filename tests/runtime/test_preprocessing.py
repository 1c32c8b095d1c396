import base64
import json
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image

from edgecnn.data.pixel_cache import PixelCache
from edgecnn.data.readers.formats import read_classes
from edgecnn.runs.folder import INT8_FILE
from edgecnn.runtime import Classifier
from edgecnn.runtime.card import Preprocessing
from edgecnn.runtime.decoding import UnreadableImageError, open_image, read_picture
from edgecnn.runtime.errors import InputError
from edgecnn.runtime.preprocessing import preprocess
from tests.support import in_chromium, scene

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
    ("preprocessing", "left_middle", "top_middle"),
    [
        (Preprocessing(12, 12), [255, 0, 0], [0, 255, 0]),
        (Preprocessing(12, 12, "pad"), [255, 0, 0], [128, 128, 128]),
        (Preprocessing(12, 12, "crop"), [0, 255, 0], [0, 255, 0]),
        (Preprocessing(12, 12, roi=(0.7, 0, 1, 1)), [0, 0, 255], [0, 0, 255]),
    ],
)
def test_each_way_of_resizing(preprocessing, left_middle, top_middle):
    pixels = preprocess(stripes(), preprocessing)
    assert pixels[6, 1].tolist() == left_middle
    assert pixels[0, 6].tolist() == top_middle


@given(
    st.integers(1, 300),
    st.integers(1, 300),
    st.sampled_from(["stretch", "pad", "crop"]),
    st.sampled_from([None, (0.1, 0.2, 0.3, 1.0)]),
    st.booleans(),
)
def test_any_shape_gives_the_models_shape_and_keeps_its_colour(width, height, resize, roi, blocks):
    frame = np.full((height, width, 3), (10, 200, 90), np.uint8)
    pixels = preprocess(frame, Preprocessing(17, 13, resize, roi, block_means=blocks))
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


@given(st.integers(2, 20), st.integers(2, 20))
def test_block_means_are_the_exact_means_of_whole_blocks(tall, wide):
    frame = np.random.default_rng(0).integers(128, 256, (5 * tall, 7 * wide, 3), np.uint8)
    means = np.floor(frame.reshape(5, tall, 7, wide, 3).mean(axis=(1, 3)) + 0.5)
    assert np.array_equal(preprocess(frame, Preprocessing(7, 5, block_means=True)), means)


@pytest.mark.parametrize("resize", ["stretch", "pad", "crop"])
def test_block_means_stay_close_to_pillows_filter(resize):
    frame = np.asarray(scene(0, (640, 480)))
    quick, slow = (
        preprocess(frame, Preprocessing(224, 224, resize, block_means=b)) for b in (1, 0)
    )
    assert 0 < np.abs(quick.astype(int) - slow).mean() < 1


def test_a_truncated_photo_is_refused_and_not_half_decoded(tmp_path):
    path = tmp_path / "cut.jpg"
    Image.effect_noise((64, 64), 50).save(path)
    path.write_bytes(path.read_bytes()[:900])
    with pytest.raises(UnreadableImageError, match=r"cut\.jpg.*truncated"):
        preprocess(path, Preprocessing(8, 8))


@pytest.mark.parametrize(
    ("shape", "dtype", "cause"),
    [
        ((4, 4, 3), "float64", "not float64"),
        ((4, 4), "uint16", "not uint16"),
        ((4, 4, 4), "uint8", r"shape \(4, 4, 4\)"),
        ((1, 4, 4, 3), "uint8", r"shape \(1, 4, 4, 3\)"),
        ((4,), "uint8", r"shape \(4,\)"),
        ((0, 4), "uint8", "empty"),
    ],
)
def test_an_array_that_is_no_frame_is_refused(shape, dtype, cause):
    with pytest.raises(InputError, match=cause):
        preprocess(np.zeros(shape, dtype), Preprocessing(2, 2))


@pytest.mark.parametrize("resize", ["stretch", "crop", "pad"])
@pytest.mark.parametrize("block_means", [False, True])
def test_a_grey_array_gives_the_pixels_of_a_grey_file(resize, block_means):
    grey = np.random.default_rng(0).integers(0, 256, (45, 70), np.uint8)
    Image.fromarray(grey).save("grey.png")
    preprocessing = Preprocessing(16, 12, resize, block_means=block_means)
    for frame in (grey, grey[..., np.newaxis]):
        np.testing.assert_array_equal(
            preprocess(frame, preprocessing), preprocess("grey.png", preprocessing)
        )


def test_every_form_decodes_to_what_chromium_shows(shared_data, tmp_path):
    """Chromium has no TIFF, HEIC or PPM, and does not turn a WebP. The next test has those."""
    suffixes = {".jpg", ".png", ".webp", ".gif", ".bmp", ".avif", ".mpo"}
    paths = sorted(p for p in (shared_data / "image-forms").rglob("*") if p.suffix in suffixes)
    paths.remove(shared_data / "image-forms/pillow/hopper_orientation_6.webp")
    sources = []
    for path in paths:
        content = path.read_bytes()
        # PngSuite's gamma of 1.0 is obeyed by browsers alone, and by no photo viewer.
        content = re.sub(rb"\0\0\0\x04gAMA.{8}", b"", content, count=1, flags=re.S)
        sources.append(f'<img src="data:;base64,{base64.b64encode(content).decode()}">')
    script = """<script>onload = () => { document.body.textContent = JSON.stringify(
        [...document.images].map(image => {
            const [w, h] = [image.naturalWidth, image.naturalHeight];
            const pen = new OffscreenCanvas(w, h).getContext("2d");
            pen.fillStyle = "white"; pen.fillRect(0, 0, w, h); pen.drawImage(image, 0, 0);
            const data = pen.getImageData(0, 0, w, h).data, sums = Array(48).fill(0);
            for (let y = 0; y < h; y++) for (let x = 0; x < w; x++) for (let c = 0; c < 3; c++)
                sums[12 * (4 * y / h | 0) + 3 * (4 * x / w | 0) + c] += data[4 * (y * w + x) + c];
            return [w, h, sums];
        })) }</script>"""
    (tmp_path / "forms.html").write_text("".join([script, *sources]))
    shown = json.loads(re.search(r"<body>(.*)</body>", in_chromium(tmp_path / "forms.html"))[1])
    assert len(shown) > 70
    for path, (width, height, sums) in zip(paths, shown, strict=True):
        ours, mine = np.asarray(read_picture(path, 10**4)), np.zeros((4, 4, 3))
        assert ours.shape == (height, width, 3), path
        cells = np.ix_(4 * np.arange(height) // height, 4 * np.arange(width) // width)
        np.add.at(mine, cells, ours)
        assert np.abs(mine.ravel() - sums).max() < 2 * width * height / 16, path


def test_forms_that_browsers_lack_match_their_twins(shared_data):
    def pixels(name):
        return preprocess(shared_data / "image-forms" / name, Preprocessing(16, 16)).astype(int)

    for name in (
        "hopper.tif",
        "hopper_lzw.tif",
        "hopper_jpg.tif",
        "hopper.ppm",
        "hopper_orientation_6.webp",
    ):
        assert np.abs(pixels(f"pillow/{name}") - pixels("pillow/hopper.png")).mean() < 3
    deep, shallow = (pixels(f"heic/RGB_{bits}__128x128.heif") for bits in (10, 8))
    assert np.abs(deep.swapaxes(0, 1) - shallow).mean() < 2 < 20 < shallow.std()
    assert read_picture(shared_data / "image-forms/heic/arrow.heic", 100).size == (3024, 4032)
    assert all(pixels(path).shape for path in (shared_data / "image-forms").glob("*/*"))


def test_a_colour_profile_applies_only_to_models_that_were_trained_with_it(shared_data, tmp_path):
    with open_image(shared_data / "image-forms/heic/arrow.heic") as phone_photo:
        display_p3 = phone_photo.info["icc_profile"]
    Image.new("RGB", (4, 4), (200, 100, 50)).save(tmp_path / "p3.png", icc_profile=display_p3)
    for managed, expected in ((False, [200, 100, 50]), (True, [215, 93, 31])):
        preprocessing = Preprocessing(2, 2, colour_managed=managed)
        assert preprocess(tmp_path / "p3.png", preprocessing)[0, 0] == pytest.approx(
            expected, abs=1
        )


def test_a_large_jpeg_is_decoded_small_and_alike_on_every_path(exported, tmp_path):
    path = tmp_path / "data" / "a" / "large.jpg"
    path.parent.mkdir(parents=True)
    scene(0).resize((4000, 3000)).save(path)
    assert read_picture(path, 2 * 160).size == (500, 375)
    classifier = Classifier(exported.path / INT8_FILE)
    cache, [photo] = (
        PixelCache(classifier.card.preprocessing),
        read_classes(tmp_path / "data").photos,
    )
    cache.add([photo])
    assert classifier.predict(cache.read([photo.sha256])[0]) == classifier.predict(path)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [12_500, 60_000])
def test_too_many_pixels_are_refused_from_the_header(side, tmp_path):
    (tmp_path / "huge.ppm").write_text(f"P6 {side} {side} 255 ")
    with pytest.raises(UnreadableImageError, match="more than 150 megapixels"):
        preprocess(tmp_path / "huge.ppm", Preprocessing(8, 8))
