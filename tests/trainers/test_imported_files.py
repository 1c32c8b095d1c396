"""Models as other tools save them: Keras 2's HDF5, an unbuilt Sequential, and one sigmoid."""

import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest

from edgecnn.graph.from_keras import read_graph
from edgecnn.runtime import Classifier
from edgecnn.runtime.errors import InputError
from edgecnn.runtime.interpreter import TfliteModel
from edgecnn.tflite.float_import import to_export_source
from edgecnn.trainers.imported.keras_loading import load_imported

pytestmark = pytest.mark.slow

PICTURES = np.random.default_rng(0).random((2, 32, 32, 3), dtype=np.float32)

# In its own process, since it needs Keras 2.
_SAVE_WITH_KERAS_2 = """
import numpy as np, tf_keras as keras
from tf_keras import layers

def backbone():
    image = keras.Input((32, 32, 3))
    x = layers.ReLU(6.0)(layers.BatchNormalization()(layers.Conv2D(4, 3)(image)))
    x = layers.Add()([x, layers.DepthwiseConv2D(3, padding="same")(x)])
    return keras.Model(image, layers.SeparableConv2D(4, 3)(x))

def head(features):
    return keras.Model(image, layers.Dense(2)(layers.GlobalAveragePooling2D()(features)))

image = keras.Input((32, 32, 3))
augmentation = keras.Sequential([layers.RandomFlip(), layers.RandomRotation(0.1)])
models = {
    "nested": keras.Sequential([  # as Teachable Machine arranges it
        keras.Sequential([backbone(), layers.GlobalAveragePooling2D()]),
        keras.Sequential([layers.Dense(5, "relu", input_shape=(4,)), layers.Dense(2, "softmax")]),
    ]),
    "transfer": head(backbone()(layers.Rescaling(2.0)(augmentation(image)), training=False)),
    "plain": keras.Sequential(
        [layers.Conv2D(4, 3, input_shape=(32, 32, 3)), layers.Flatten(), layers.Dense(2)]
    ),
    "lambda": head(layers.Lambda(lambda x: x * 2)(image)),
    "ops": head(image / 255),
}
for name, model in models.items():
    model.save(f"{name}.h5")
    np.save(f"{name}.npy", model(np.load("pictures.npy"), training=False))
models["plain"].save_weights("weights.h5")
"""


@pytest.fixture(scope="module")
def keras_2_files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hdf5")
    np.save(folder / "pictures.npy", PICTURES)
    subprocess.run([sys.executable, "-c", _SAVE_WITH_KERAS_2], cwd=folder, check=True)
    (folder / "cut.h5").write_bytes((folder / "plain.h5").read_bytes()[:3000])
    return folder


@pytest.mark.parametrize("name", ["nested", "transfer", "plain"])
def test_a_keras_2_file_gives_the_answers_that_keras_2_gave(keras_2_files, name):
    graph = read_graph(load_imported(keras_2_files / f"{name}.h5"))
    expected = np.load(keras_2_files / f"{name}.npy")
    assert np.asarray(graph.build()(PICTURES, training=False)) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("name", "cause"),
    [("lambda", "Python code"), ("ops", "Rescaling"), ("weights", "no model"), ("cut", "damaged")],
)
def test_an_hdf5_file_that_cannot_be_loaded_is_refused_with_its_cause(keras_2_files, name, cause):
    with pytest.raises(InputError, match=f"{name}.h5 .*{cause}"):
        load_imported(keras_2_files / f"{name}.h5")


def colour_model(activation):
    """Its one output is high for a red picture, and low for a blue one."""
    pooling, dense = keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(1, activation)
    model = keras.Sequential([keras.Input((32, 32, 3)), pooling, dense])
    dense.set_weights([np.float32([[2], [0], [-2]]), np.zeros(1)])
    return model


@pytest.mark.parametrize("name", ["model.keras", "model.h5"])
def test_a_sequential_that_was_built_without_a_shape_keeps_its_weights(name):
    model = colour_model("sigmoid")
    model.build()
    model.save(name)
    loaded = read_graph(load_imported(Path(name))).build()
    assert np.asarray(loaded(PICTURES)) == pytest.approx(np.asarray(model(PICTURES)))


def as_tflite(model):
    import tensorflow as tf

    Path("model.tflite").write_bytes(tf.lite.TFLiteConverter.from_keras_model(model).convert())
    return "model.tflite"


def test_one_sigmoid_is_the_second_classs_probability_in_predict_and_in_export():
    file = as_tflite(colour_model("sigmoid"))
    theirs = Classifier(file, labels=["blue", "red"], pixel_range=(0, 1))
    source = to_export_source(TfliteModel(file), (0, 1))
    ours = TfliteModel("source", content=source)
    for label, colour in {"red": (255, 0, 0), "blue": (0, 0, 255)}.items():
        pixels = np.full((32, 32, 3), colour, np.uint8)
        prediction = theirs.predict(pixels)
        assert (prediction.label, prediction.score) == (label, pytest.approx(0.8808, abs=1e-3))
        ours.set_input(pixels[np.newaxis].astype(np.float32))
        ours.invoke()
        assert ours.read_outputs()[0] == pytest.approx([-1, 1] if label == "red" else [1, -1], 1e-3)


def test_one_output_that_is_no_probability_is_refused():
    with pytest.raises(InputError, match="not one score for each class"):
        Classifier(as_tflite(colour_model(None)), pixel_range=(0, 1))
