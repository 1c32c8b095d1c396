import keras
import numpy as np
import pytest

from edgecnn.training.hardware import make_repeatable


@pytest.mark.slow
def test_the_same_steps_always_give_the_same_weights():
    """A tiny model with SGD makes a race between the gradients and the update likeliest."""
    make_repeatable(0)
    layers = [
        keras.layers.Conv2D(4, 2),
        keras.layers.GlobalAveragePooling2D(),
        keras.layers.Dense(1),
    ]
    model = keras.Sequential([keras.Input((3, 3, 3)), *layers])
    optimizer = keras.optimizers.SGD(0.1, momentum=0.9, nesterov=True)
    # This loss's gradient needs no forward pass, so the updates can start early.
    model.compile(optimizer, lambda targets, outputs: keras.ops.sum(targets * outputs, axis=-1))
    model.optimizer.build(model.trainable_variables)
    variables = model.trainable_variables + model.optimizer.variables
    starting_values = [variable.numpy().copy() for variable in variables]
    pixels = np.random.default_rng(0).random((4, 3, 3, 3), np.float32)

    outcomes = set()
    for _ in range(500):
        for variable, value in zip(variables, starting_values, strict=True):
            variable.assign(value)
        for _step in range(2):
            model.train_on_batch(pixels, np.ones((4, 1), np.float32))
        outcomes.add(b"".join(weight.tobytes() for weight in model.get_weights()))
    assert len(outcomes) == 1
