"""Quantization-aware training (QAT; Jacob et al., 2018), distilled from the float model.

Activations are rounded by the graph's FakeQuant layers, whose ranges stay as calibrated. Kernels
are rounded by `edgecnn.training.finetune`. Gradients pass both by the straight-through estimator.
"""

from dataclasses import replace

from edgecnn.graph.graph import Graph
from edgecnn.training.distillation.recovery import (
    RecoverySchedule,
    ReferenceModel,
    distil,
    view_budget,
)
from edgecnn.training.finetune import KernelConstraints

_BASE_EFFORT = 1.5
_LEARNING_RATE = 1.5e-3


def run_qat(
    graph: Graph, teacher: ReferenceModel, constraints: KernelConstraints, effort: float
) -> Graph:
    """Fine-tune a graph from `insert_fake_quant` to give the teacher's logits, and return a copy.

    `constraints` keep any zeros and clusters in the kernels, and `effort` scales the duration.
    """
    views = view_budget(graph, _BASE_EFFORT * effort)
    schedule = RecoverySchedule("qat", views, epochs=1, learning_rate=_LEARNING_RATE)
    return distil(graph, teacher, schedule, replace(constraints, round_to_int8=True))
