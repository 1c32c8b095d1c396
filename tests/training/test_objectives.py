import numpy as np
import pytest

from edgecnn.runtime.errors import InputError
from edgecnn.training.objectives import objective_for


def test_random_directions_estimate_the_distance_that_distillation_minimises():
    objective = objective_for("classification")
    rng = np.random.default_rng(0)
    reference, logits = rng.normal(size=(2, 1, 5)).astype(np.float32)
    distance = float(objective.distance(reference, logits)[0])
    assert float(objective.distance(reference, logits + 7)[0]) == pytest.approx(distance, rel=1e-4)

    projections = objective.random_directions(rng, (20_000, 5)) @ (logits + 7 - reference)[0]
    assert np.mean(projections**2) / 5 == pytest.approx(distance, rel=0.05)


def test_a_task_that_keras_cannot_train_is_refused():
    with pytest.raises(InputError, match="cannot train a Keras model for detection"):
        objective_for("detection")
