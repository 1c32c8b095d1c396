import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from edgecnn.runs.folder import FLOAT_FILE, INT8_FILE
from edgecnn.runtime import Classifier
from edgecnn.runtime.card import ModelCard, Preprocessing
from edgecnn.runtime.preprocessing import preprocess
from edgecnn.tflite.activation_maps import ActivationMaps, NoPoolingError
from tests.support import CORNERS, corner_picture, save


def peak_of(grey):
    """The map's brightest place, as fractions of its height and width."""
    return np.divide(np.unravel_index(np.argmax(grey), grey.size[::-1]), grey.size[::-1])


@pytest.mark.parametrize("name", [FLOAT_FILE, INT8_FILE])
def test_the_map_points_at_the_mark_of_the_class_that_is_asked_for(name, exported):
    maps = ActivationMaps(exported.path / name, exported.record().card)
    picture = corner_picture("10", np.random.default_rng(0))
    picture[:4, -4:] = picture[-4:, :4] = picture[-4:, -4:] = 255
    for label, corner in CORNERS.items():
        assert tuple(peak_of(maps.of(picture, label)).round()) == corner


def test_the_map_follows_the_region_of_interest(exported):
    card = exported.record().card
    card = replace(card, preprocessing=replace(card.preprocessing, roi=(0.5, 0, 1, 1)))
    frame = np.hstack(
        [np.zeros((24, 24, 3), np.uint8), corner_picture("10", np.random.default_rng(0))]
    )
    grey = ActivationMaps(exported.path / INT8_FILE, card).of(frame, "10")
    down, across = peak_of(grey)
    assert (grey.width, down < 0.5, 0.5 <= across < 0.75) == (2 * grey.height, True, True)
    assert not np.asarray(grey)[:, : grey.width // 2 - 1].any()


def test_a_file_from_elsewhere_finds_the_animal_in_its_half_of_a_photo(shared_data):
    path = shared_data / "models" / "tf2_mobilenet_v2_1.0_224_ptq.tflite"
    labels = tuple(map(str, range(1001)))
    classifier = Classifier(path, labels=labels, pixel_range=(-1, 1))
    maps = ActivationMaps(path, classifier.card)
    kinds = [sorted(shared_data.glob(f"animals10/{kind}/*"))[:8] for kind in ("elefante", "ragno")]
    hits = 0
    for pair in zip(*kinds, strict=True):
        frame = np.hstack([preprocess(photo, Preprocessing(224, 224)) for photo in pair])
        for side, photo in enumerate(pair):
            hits += round(peak_of(maps.of(frame, classifier.predict(photo).label))[1]) == side
    assert hits >= 14


@pytest.mark.slow
def test_a_head_that_reads_the_whole_map_is_refused():
    import keras
    import tensorflow as tf

    layers = [keras.Input((8, 8, 3), 1), keras.layers.Conv2D(2, 3), keras.layers.Flatten()]
    model = keras.Sequential([*layers, keras.layers.Dense(2)])
    Path("flat.tflite").write_bytes(tf.lite.TFLiteConverter.from_keras_model(model).convert())
    with pytest.raises(NoPoolingError, match="Drop --explain"):
        ActivationMaps(Path("flat.tflite"), ModelCard(("a", "b"), Preprocessing(8, 8)))


def test_explain_draws_on_the_mark_and_imports_no_framework(exported):
    plain = corner_picture("2", np.random.default_rng(0), side=240)
    save(Path("photos/part.png"), plain)
    code = (
        "import sys, edgecnn; result = edgecnn.predict(sys.argv[1], 'photos', explain=True);"
        "print(result.predictions[0].annotated, {'keras', 'tensorflow'} & {*sys.modules})"
    )
    printed = subprocess.check_output([sys.executable, "-c", code, exported.path], text=True)
    assert printed.splitlines()[-1] == "explained/part.png.predicted.jpg set()"
    drawn = np.asarray(Image.open("explained/part.png.predicted.jpg"), int)
    warmth = drawn[..., 0] - drawn[..., 2]
    assert warmth[20:70, -70:-20].mean() > 30 > abs(warmth[-70:-20, 20:70].mean())
