import keras
import numpy as np
import pytest
from keras import layers

from edgecnn.compress.quantization.calibration import calibrate, choose_ranges, insert_fake_quant
from edgecnn.compress.quantization.observer import TensorStats
from edgecnn.compress.quantization.qat import run_qat
from edgecnn.data.pixel_cache import PixelCache
from edgecnn.data.readers.folders import read_class_folders
from edgecnn.data.samples import Samples
from edgecnn.exporters.keras_import import logits_graph, with_raw_pixel_input
from edgecnn.runtime.card import Preprocessing
from edgecnn.training.distillation.recovery import ReferenceModel
from edgecnn.training.finetune import KernelConstraints
from edgecnn.training.inference import predict
from tests.support import save


def tinted_photos(root, seed):
    """Noise, in which the channel that is a little brighter is the class."""
    rng = np.random.default_rng(seed)
    for channel, label in enumerate(("red", "green", "blue")):
        for number in range(40):
            pixels = rng.integers(0, 216, (16, 16, 3), np.uint8)
            pixels[..., channel] += 40
            save(root / label / f"{number}.bmp", pixels)
    dataset = read_class_folders(root)
    cache = PixelCache(Preprocessing(16, 16))
    cache.add(dataset.photos)
    return Samples(dataset.photos, dataset.classes, cache)


@pytest.mark.slow
def test_qat_wins_back_accuracy_that_ptq_loses(tmp_path):
    train = tinted_photos(tmp_path / "train", seed=0)
    val = tinted_photos(tmp_path / "val", seed=1)
    keras.utils.set_random_seed(0)
    model = keras.Sequential(
        [
            keras.Input((16, 16, 3)),
            layers.Conv2D(8, 3, activation="relu", name="planted"),
            layers.Conv2D(8, 3, activation="relu", name="reader"),
            layers.GlobalAveragePooling2D(),
            layers.Dense(3, activation="softmax"),
        ]
    )
    model.compile(keras.optimizers.Adam(1e-2), "sparse_categorical_crossentropy")
    model.fit(train.pixels(range(len(train))) / 255, train.targets, epochs=15, verbose=0)

    # A huge channel that nothing reads leaves the others only a level or two of int8.
    graph = with_raw_pixel_input(logits_graph(model), (0, 1))
    graph["planted"].weights["bias"][0] = 800
    graph["reader"].weights["kernel"][:, :, 0] = 0
    float_model = graph.build()
    teacher = ReferenceModel(float_model, train, val, predict(float_model, val), seed=0)

    lowered, stats = calibrate(graph, train)
    ptq = insert_fake_quant(lowered, choose_ranges(lowered, stats, TensorStats.min_max_range))
    qat = run_qat(ptq, teacher, KernelConstraints(), effort=1)

    ptq_logits, qat_logits = (predict(quantized.build(), val) for quantized in (ptq, qat))

    def accuracy(logits):
        return np.mean(logits.argmax(axis=1) == val.targets)

    def error(logits):
        return (logits - teacher.val_outputs).var(axis=1).mean()

    assert accuracy(ptq_logits) < 0.9 < accuracy(qat_logits)
    assert error(qat_logits) < error(ptq_logits) / 4
