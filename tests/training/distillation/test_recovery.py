import numpy as np
import pytest

from edgecnn.training.distillation.recovery import RecoverySchedule, ReferenceModel, distil
from edgecnn.training.finetune import KernelConstraints
from tests.compress.small_networks import all_pixels, noise_samples, output_of, small_graph


@pytest.mark.slow
def test_a_sparse_student_wins_back_its_teachers_logits_and_keeps_its_zeros():
    teacher = small_graph()
    train = noise_samples(128)
    val = noise_samples(64, seed=1)
    val_logits = output_of(teacher, all_pixels(val))
    student = teacher.copy()
    student["second"].weights["kernel"][0, 0, 0] = 0
    student["head"].weights["kernel"] *= 0.4

    reference = ReferenceModel(teacher.build(), train, val, val_logits, seed=0)
    schedule = RecoverySchedule("recover", views=2400, epochs=2, learning_rate=0.03)
    recovered = distil(student, reference, schedule, KernelConstraints(keep_zeros=True), {})

    def logit_error(graph):
        return np.var(output_of(graph, all_pixels(val)) - val_logits, axis=1).mean()

    assert logit_error(recovered) < logit_error(student) / 2
    assert not recovered["second"].weights["kernel"][0, 0, 0].any()
