import keras
import numpy as np

from edgecnn.settings import PLACEHOLDERS, TrainSettings
from edgecnn.training.optimizers import make_optimizer


def test_the_fused_adam_takes_the_steps_that_keras_would():
    rng = np.random.default_rng(0)
    batches = rng.normal(size=(5, 2, 8, 3)).astype(np.float32)
    settings = TrainSettings(learning_rate=0.1, weight_decay=0.05, momentum=0.8)
    ours, theirs = (keras.Sequential([keras.Input((3,)), keras.layers.Dense(3)]) for _ in range(2))
    start = ours.get_weights()
    theirs.set_weights(start)
    optimizer = make_optimizer(ours, settings.resolve(PLACEHOLDERS), len(batches))
    reference = keras.optimizers.Adam.from_config(optimizer.get_config())
    reference.exclude_from_weight_decay(var_names=["bias"])
    ours.compile(optimizer, "mse")
    theirs.compile(reference, "mse")

    for inputs, targets in batches:
        ours.train_on_batch(inputs, targets)
        theirs.train_on_batch(inputs, targets)

    for before, after, expected in zip(start, ours.weights, theirs.weights, strict=True):
        assert np.abs(after.numpy() - before).max() > 0.05
        np.testing.assert_allclose(after.numpy(), expected.numpy(), atol=1e-5)
