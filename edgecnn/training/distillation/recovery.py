"""Teach a changed network to give its original's logits. Labels play no part."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import keras
import numpy as np
from keras import ops
from scipy.special import log_softmax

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
from edgecnn.training.optimizers import make_optimizer

_BATCH_SIZE = 16
_LOGITS = f"{DERIVED}logits"
# Of all the inner values together, against 1 for the logits.
_HINT_WEIGHT = 3
# The teacher says what each changed picture shows, so even a mirror cannot mislead.
_AUGMENTATION = Augmentation(shift=0.1, zoom_in=0.3, zoom_out=0.15, flip=True, brightness=0.15)


@dataclass(frozen=True)
class ReferenceModel:
    model: keras.Model  # pixels to logits
    train: Samples
    val: Samples
    val_logits: Array
    seed: int

    @cached_property
    def logit_variance(self) -> float:
        return float(self.val_logits.var(axis=1).mean()) or 1.0


@dataclass(frozen=True)
class RecoverySchedule:
    phase: str
    views: int  # pictures shown, over all the epochs
    epochs: int
    learning_rate: float


def distil(
    student: Graph,
    teacher: ReferenceModel,
    course: RecoverySchedule,
    rules: KernelConstraints,
    kept_channels: Mapping[str, Indices] | None = None,
) -> Graph:
    """`kept_channels` says which of the teacher's channels the student's tensors have, if not all.

    With it, the student also copies the teacher's inner values. A few logits for each picture
    say too little for a model to win back what it knew of photos outside the training set.
    """
    model = finetune_model(student, [n.name for n in student.of_kind(*LINEAR_KINDS)], rules=rules)
    init_step_scales(model, teacher.train, teacher.seed)
    hints = [] if kept_channels is None else _stage_ends(student)
    pupil, tutor = (_with_inner_values(m, hints) for m in (model, teacher.model))
    steps = max(1, course.views // course.epochs // _BATCH_SIZE)
    batches = _TaughtBatches(tutor, kept_channels or {}, teacher, steps)
    _, examples = next(batches.epoch(0))

    def logit_error(wanted: Any, logits: Any) -> Any:
        # The variance, since a shift of all the logits changes no probability.
        return ops.var(logits - wanted, axis=-1) / teacher.logit_variance

    def validate() -> Metrics:
        if course.epochs == 1:  # there is no choice to make
            return {}
        wanted, given = (
            log_softmax(x, axis=1) for x in (teacher.val_logits, predict(model, teacher.val))
        )
        return {
            "val_divergence": float((np.exp(wanted) * (wanted - given)).sum(axis=1).mean()),
            "val_accuracy": float((given.argmax(axis=1) == teacher.val.targets).mean()),
        }

    settings = TrainSettings(learning_rate=course.learning_rate).resolve(PLACEHOLDERS)
    pupil.compile(
        make_optimizer(pupil, settings, course.epochs * len(batches)),
        {_LOGITS: logit_error}
        | {name: _relative_error(examples[name], _HINT_WEIGHT / len(hints)) for name in hints},
    )
    lesson = FitConfig(
        course.phase, course.epochs, batches, validate, lambda m: (-m.get("val_divergence", 0),)
    )
    fit(pupil, lesson)
    return finetuned_graph(student, model)


def _stage_ends(graph: Graph) -> list[str]:
    """The last feature map, and the last residual sum at each of the three smallest sizes."""
    maps = [node for node in graph.nodes if math.prod(node.spatial) > 1]
    sums = {node.spatial: node.name for node in maps if node.kind == "Add"}
    return list(dict.fromkeys([*list(sums.values())[-3:], *(node.name for node in maps[-1:])]))


def _with_inner_values(model: keras.Model, names: list[str]) -> keras.Model:
    inner = {name: model.get_layer(name).output for name in names}
    return keras.Model(model.input, {_LOGITS: model.output, **inner})


def _relative_error(example: Array, weight: float) -> Callable[[Any, Any], Any]:
    variance = float(example.reshape(-1, example.shape[-1]).var(axis=0).mean()) or 1.0
    return lambda wanted, given: weight * ops.mean(ops.square(given - wanted)) / variance


def view_budget(graph: Graph, effort: float) -> int:
    """A budget in pictures, from the graph's size alone, so that any machine repeats the result.

    An `effort` of 1 is about a minute on two CPU cores.
    """
    # Training a small network is bound by memory traffic more than by arithmetic.
    channels = {graph.input_name: graph.input_shape[-1]}
    values = weights = 0
    for node in graph.nodes:
        is_layer = node.kind in LINEAR_KINDS
        channels[node.name] = output_count(node) if is_layer else channels[node.inputs[0]]
        values += channels[node.name] * math.prod(node.spatial)
        weights += node.weights["kernel"].size if is_layer else 0
    milliseconds = 0.7 + (1.7 * values + 0.05 * graph.macs + 1.5 * weights) / 1e6
    return int(np.clip(effort * 60_000 / milliseconds, 10 * _BATCH_SIZE, effort * 8_000))


@dataclass(frozen=True)
class _TaughtBatches:
    tutor: keras.Model
    kept_channels: Mapping[str, Indices]
    teacher: ReferenceModel
    steps: int

    def __len__(self) -> int:
        return self.steps

    def epoch(self, number: int) -> Iterator[Batch]:
        photos = self.teacher.train
        rng = np.random.default_rng([self.teacher.seed, number])
        order = np.resize(rng.permutation(len(photos)), (self.steps, _BATCH_SIZE))
        for chosen in order:
            pixels = augment(photos.pixels(chosen), _AUGMENTATION, rng).astype(np.float32)
            wanted, kept = self.tutor.predict_on_batch(pixels), self.kept_channels
            yield pixels, {name: x[..., kept.get(name, slice(None))] for name, x in wanted.items()}
