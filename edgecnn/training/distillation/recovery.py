"""Self-distillation: train a compressed network to give the outputs of its original.

QAT and the recovery after pruning both use it. Labels play no part.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import keras
import numpy as np
from keras import ops

from edgecnn.data.samples import Indices, Samples
from edgecnn.graph.graph import LINEAR_KINDS, Array, Graph
from edgecnn.graph.kernels import output_count
from edgecnn.runs.records import Metrics
from edgecnn.settings import PLACEHOLDERS, Augmentation, TrainSettings
from edgecnn.training.batches import LabelledBatches
from edgecnn.training.distillation.function_matching import (
    DistillationBatches,
    student_learner,
    with_features,
)
from edgecnn.training.finetune import (
    KernelConstraints,
    finetune_model,
    finetuned_graph,
    init_step_scales,
)
from edgecnn.training.frozen_model import frozen_forward
from edgecnn.training.inference import channel_moments, predict
from edgecnn.training.learners import Learner
from edgecnn.training.loop import FitConfig, fit
from edgecnn.training.objectives import Objective, objective_for
from edgecnn.training.optimizers import make_optimizer

_BATCH_SIZE = 16
_PHOTOS_FOR_VARIANCE = 32
# The weight of all the feature maps together, against 1 for the output.
_FEATURE_WEIGHT = 3
# The teacher says what each augmented photo shows, so even a mirror cannot mislead.
_AUGMENTATION = Augmentation(crop=0.4, flip=True, brightness=0.15, mixup=0.5)


@dataclass(frozen=True)
class ReferenceModel:
    """The model before compression, which is the teacher, and the photos to distil it on."""

    model: keras.Model  # without the softmax or the sigmoid of a finished file
    train: Samples
    val: Samples
    val_outputs: Array
    seed: int

    @cached_property
    def objective(self) -> Objective:
        return objective_for(self.train.task)

    @cached_property
    def output_variance(self) -> float:
        """The size of its outputs, against which a squared error in them is judged."""
        return self.objective.output_variance(self.val_outputs) or 1.0


@dataclass(frozen=True)
class RecoverySchedule:
    """How long and how fast a student trains."""

    phase: str
    views: int  # the number of augmented photos, over all the epochs
    epochs: int
    learning_rate: float


def distil(
    student: Graph,
    teacher: ReferenceModel,
    schedule: RecoverySchedule,
    constraints: KernelConstraints,
    kept_channels: Mapping[str, Indices] | None = None,
) -> Graph:
    """Fine-tune a copy of `student` to give the teacher's outputs.

    `kept_channels` says which of the teacher's channels the student's tensors have, if not all.
    With it, the student also matches some of the teacher's feature maps. A few logits for each
    photo say too little for a model to win back what it knew of photos outside the training set.
    """
    objective = teacher.objective
    layer_names = [node.name for node in student.of_kind(*LINEAR_KINDS)]
    model = finetune_model(student, layer_names, constraints=constraints)
    init_step_scales(model, teacher.train, teacher.seed)
    names = [] if kept_channels is None else _stage_ends(student)
    teacher_maps = [teacher.model.get_layer(name).output for name in names]
    for position, name in enumerate(names):
        if kept_channels and name in kept_channels:
            teacher_maps[position] = ops.take(teacher_maps[position], kept_channels[name], axis=-1)
    scales = _feature_scales(teacher, teacher_maps)

    def scaled(maps: list[Any]) -> list[Any]:
        return [tensor * scale for tensor, scale in zip(maps, scales, strict=True)]

    output_variance = teacher.output_variance  # it cannot be computed while the loss is traced

    def output_loss(targets: Any, outputs: Any) -> Any:
        return objective.distance(targets, outputs) / output_variance

    learner = student_learner(
        Learner(model, output_loss, objective.accuracy),
        scaled([model.get_layer(name).output for name in names]),
        _FEATURE_WEIGHT,
    )
    settings = TrainSettings(
        learning_rate=schedule.learning_rate,
        batch_size=_BATCH_SIZE,
        augment=_AUGMENTATION,
        seed=teacher.seed,
    ).resolve(PLACEHOLDERS)
    teacher_model = with_features(teacher.model, teacher.model.output, scaled(teacher_maps))
    steps = max(1, schedule.views // schedule.epochs // _BATCH_SIZE)
    batches = DistillationBatches(
        LabelledBatches(samples=teacher.train, settings=settings, steps=steps),
        frozen_forward(teacher_model, schedule.views * student.macs),
        teacher_photos=teacher.train,
    )
    optimizer = make_optimizer(learner.model, settings, schedule.epochs * len(batches))
    learner.model.compile(optimizer, learner.loss)

    def validate() -> Metrics:
        if schedule.epochs == 1:  # there is no epoch to choose
            return {}
        outputs = predict(model, teacher.val)
        return objective.validate_against(teacher.val_outputs, outputs, teacher.val)

    config = FitConfig(
        schedule.phase,
        schedule.epochs,
        batches,
        validate,
        selection_score=lambda metrics: (-metrics.get("val_divergence", 0),),
    )
    fit(learner.model, config)
    return finetuned_graph(student, model)


def view_budget(graph: Graph, effort: float) -> int:
    """Return how many augmented photos to train on. An `effort` of 1 is a minute on two cores.

    It depends on the graph's size and not on a clock, so that any machine repeats the result.
    """
    # Training a small network is bound by memory traffic more than by arithmetic.
    channels = {graph.input_name: graph.input_shape[-1]}
    activations = 0
    weights = 0
    for node in graph.nodes:
        is_linear = node.kind in LINEAR_KINDS
        channels[node.name] = output_count(node) if is_linear else channels[node.inputs[0]]
        activations += channels[node.name] * math.prod(node.spatial)
        weights += node.weights["kernel"].size if is_linear else 0
    ms_per_view = 0.7 + (1.7 * activations + 0.05 * graph.macs + 1.5 * weights) / 1e6
    return int(np.clip(effort * 60_000 / ms_per_view, 10 * _BATCH_SIZE, effort * 8_000))


def _stage_ends(graph: Graph) -> list[str]:
    """Name the last feature map, and the last residual sum at each of the three smallest sizes."""
    maps = [node for node in graph.nodes if math.prod(node.spatial) > 1]
    last_sum_by_size = {node.spatial: node.name for node in maps if node.kind == "Add"}
    names = list(last_sum_by_size.values())[-3:]
    if maps and maps[-1].name not in names:
        names.append(maps[-1].name)
    return names


def _feature_scales(teacher: ReferenceModel, maps: list[Any]) -> list[float]:
    """Return a factor for each feature map, so that all count the same, whatever their size."""
    if not maps:
        return []
    photos = teacher.train.balanced_sample(_PHOTOS_FOR_VARIANCE, teacher.seed)
    variances = [np.mean(std**2) or 1 for _, std in channel_moments(teacher.model, maps, photos)]
    sizes = np.array([math.prod(tensor.shape[1:]) for tensor in maps])
    return list(map(float, np.sqrt(sizes.mean() / sizes / variances)))
