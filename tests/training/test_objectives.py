import numpy as np
import pytest
from keras import ops

from edgecnn.training.objectives import objective_for


def distance(task, reference, outputs):
    return float(objective_for(task).distance(ops.array(reference), ops.array(outputs))[0])


def test_a_classifiers_distance_ignores_a_shift_of_all_its_logits():
    reference, logits = np.random.default_rng(0).normal(size=(2, 1, 5)).astype(np.float32)
    expected = np.var(logits - reference)
    assert distance("classification", reference, logits + 7) == pytest.approx(expected, rel=1e-4)


def test_a_detectors_distance_counts_only_cells_where_either_model_sees_an_object():
    def grid(box, logit):
        return np.array([box, 0, 0, 0, logit], np.float32).reshape(1, 1, 1, 5)

    moved = distance("detection", grid(0, 1), grid(1, 1))
    assert distance("detection", grid(0, -9), grid(1, -8)) < 1e-4 * moved
    assert distance("detection", grid(0, -9), grid(0, 0)) > moved
