"""Self-distillation: train a compressed network to give the outputs of its original.

QAT and the recovery after pruning both use it. Labels play no part.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import keras
import numpy as np
from keras import ops

from edgecnn.data.samples import Indices, Samples
from edgecnn.graph.graph import LINEAR_KINDS, Array, Graph
from edgecnn.graph.kernels import output_count
from edgecnn.graph.names import DERIVED
from edgecnn.runs.records import Metrics
from edgecnn.settings import PLACEHOLDERS, Augmentation, TrainSettings
from edgecnn.training.augment import augment
from edgecnn.training.batches import Batch
from edgecnn.training.finetune import (
    KernelConstraints,
    finetune_model,
    finetuned_graph,
    init_step_scales,
)
from edgecnn.training.inference import predict
from edgecnn.training.loop import FitConfig, fit
from edgecnn.training.objectives import Objective, objective_for
from edgecnn.training.optimizers import make_optimizer

_BATCH_SIZE = 16
_OUTPUT = f"{DERIVED}output"
# The weight of all the feature maps together, against 1 for the output.
_FEATURE_WEIGHT = 3
# The teacher says what each augmented photo shows, so even a mirror cannot mislead.
_AUGMENTATION = Augmentation(shift=0.1, zoom_in=0.3, zoom_out=0.15, flip=True, brightness=0.15)


@dataclass(frozen=True)
class ReferenceModel:
    """The model before compression, which is the teacher, and the photos to distil it on."""

    model: keras.Model  # a classifier's outputs are its logits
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
    feature_maps = [] if kept_channels is None else _stage_ends(student)
    learner = _with_feature_maps(model, feature_maps)
    batches = _TeacherBatches(
        _with_feature_maps(teacher.model, feature_maps),
        kept_channels or {},
        teacher.train,
        teacher.seed,
        steps=max(1, schedule.views // schedule.epochs // _BATCH_SIZE),
    )

    def output_loss(targets: Any, outputs: Any) -> Any:
        return objective.distance(targets, outputs) / teacher.output_variance

    _, examples = next(batches.epoch(0))
    losses: dict[str, Callable[[Any, Any], Any]] = {_OUTPUT: output_loss}
    for name in feature_maps:
        losses[name] = _relative_mse(examples[name], _FEATURE_WEIGHT / len(feature_maps))
    settings = TrainSettings(learning_rate=schedule.learning_rate).resolve(PLACEHOLDERS)
    learner.compile(make_optimizer(learner, settings, schedule.epochs * len(batches)), losses)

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
    fit(learner, config)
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


def _with_feature_maps(model: keras.Model, names: list[str]) -> keras.Model:
    feature_maps = {name: model.get_layer(name).output for name in names}
    return keras.Model(model.input, {_OUTPUT: model.output, **feature_maps})


def _relative_mse(example: Array, weight: float) -> Callable[[Any, Any], Any]:
    """Return a loss: the mean squared error, over the variance of the example's channels."""
    variance = float(example.reshape(-1, example.shape[-1]).var(axis=0).mean()) or 1.0
    return lambda targets, outputs: weight * ops.mean(ops.square(outputs - targets)) / variance


@dataclass(frozen=True)
class _TeacherBatches:
    """Augmented photos, with the teacher's outputs by name as their targets."""

    teacher: keras.Model
    kept_channels: Mapping[str, Indices]
    photos: Samples
    seed: int
    steps: int

    def __len__(self) -> int:
        return self.steps

    def epoch(self, number: int) -> Iterator[Batch]:
        rng = np.random.default_rng([self.seed, number])
        order = np.resize(rng.permutation(len(self.photos)), (self.steps, _BATCH_SIZE))
        for indices in order:
            pixels = augment(self.photos.pixels(indices), _AUGMENTATION, rng).astype(np.float32)
            targets = {
                name: values[..., self.kept_channels.get(name, slice(None))]
                for name, values in self.teacher.predict_on_batch(pixels).items()
            }
            yield pixels, targets
