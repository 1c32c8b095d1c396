"""Train a network on labels, from scratch or by transfer learning, with or without a teacher."""

import itertools
from collections.abc import Callable
from pathlib import Path

import keras

from edgecnn.data.samples import Samples
from edgecnn.graph.graph import LINEAR_KINDS, Graph
from edgecnn.models.build import LOGITS
from edgecnn.models.registry import find_model
from edgecnn.runs.records import Epoch, History
from edgecnn.runtime.card import CLASSIFICATION, DETECTION
from edgecnn.settings import ResolvedTraining
from edgecnn.training.aux_heads import with_aux_heads
from edgecnn.training.data_parallel import data_parallel
from edgecnn.training.defaults import median_photo_size
from edgecnn.training.detection.head import head_layers
from edgecnn.training.distillation.teacher import Student, Teacher
from edgecnn.training.finetune import (
    KernelConstraints,
    finetune_model,
    finetuned_graph,
    init_step_scales,
)
from edgecnn.training.inference import predict
from edgecnn.training.learners import Learner
from edgecnn.training.linear_probe import LinearProbe
from edgecnn.training.loop import FitConfig, fit
from edgecnn.training.objectives import objective_for
from edgecnn.training.optimizers import epoch_schedule, make_optimizer
from edgecnn.training.scratch import learned_graph, scratch_model
from edgecnn.training.wise_ft import apply_wise_ft

_MOST_SOURCE_SIZE = 224
# From epoch to epoch, a score on n photos wanders by about this share of it over √n.
_SCORE_NOISE = {CLASSIFICATION: 2, DETECTION: 0.3}


def train_network(
    graph: Graph,
    train: Samples,
    val: Samples,
    settings: ResolvedTraining,
    probe: LinearProbe | None = None,
    dtype_policy: str = "float32",
    checkpoint: Path | None = None,
    teacher: Teacher | None = None,
    should_continue: Callable[[int], bool] | None = None,
) -> tuple[Graph, History]:
    """Train a graph from pixels to logits, and return a copy with its best epoch's weights.

    A classifier's transfer learning takes a `probe`: it is a linear probe and then fine-tuning
    (LP-FT, Kumar et al. 2022), followed by WiSE-FT. A detector's new layers learn along with the
    backbone. Otherwise, every weight is trained from scratch.
    `checkpoint` and `should_continue` are as for `fit`.
    """
    objective = objective_for(train.task)
    detects = train.task == DETECTION
    transfers = bool(probe) or (detects and settings.transfers)
    has_batch_norm = not transfers and bool(graph.of_kind("BatchNormalization"))
    with data_parallel(settings.batch_size, batch_norm=has_batch_norm):
        if transfers:
            head = head_layers(graph) if detects else []
            constraints = KernelConstraints(
                freeze_depthwise=settings.freeze_depthwise, untrained=head
            )
            layers = {*head, *_top_layers(graph, 0 if settings.freeze else settings.unfreeze)}
            model = finetune_model(graph, layers, dtype_policy, constraints)
        else:
            model = scratch_model(graph, dtype_policy)

        learner = Learner(model, objective.loss(train, settings), objective.accuracy)
        photos = train if detects else _sharp_enough_to_crop(train, settings)
        labelled = objective.batches(samples=photos, settings=settings, size=settings.size)
        student = taught = None
        if teacher:
            student = Student(learner, teacher, is_pretrained=transfers)
            learner = student.learner
            taught = teacher.teaching(labelled, model.output.shape[1:])
        batches = taught or labelled
        if not transfers:
            aux_head_layers = find_model(settings.model).aux_head_layers
            learner = with_aux_heads(learner, aux_head_layers, len(train.classes), settings)

        def prepare_fine_tuning() -> None:
            if student and taught:
                student.fit_projection(taught)
            init_step_scales(learner.model, train, settings.seed)

        def start_from_probe() -> Epoch:
            assert probe
            kernel, bias, epoch = probe.fit_head()
            model.get_layer(LOGITS).start_kernel.assign(kernel)
            model.get_layer(LOGITS).start_bias.assign(bias)
            prepare_fine_tuning()
            return epoch

        if transfers and not probe and not (checkpoint and checkpoint.exists()):
            prepare_fine_tuning()
        accuracy = learner.accuracy
        learner.model.compile(
            optimizer=make_optimizer(learner.model, settings, settings.epochs * len(batches)),
            loss=learner.loss,
            metrics=[keras.metrics.MeanMetricWrapper(accuracy, "accuracy")] if accuracy else None,
        )
        config = FitConfig(
            phase="fine-tune" if transfers else "scratch",
            epochs=settings.epochs,
            batches=batches,
            validate=lambda: objective.validate(predict(model, val), val),
            selection_score=objective.selection_score,
            tolerance=_SCORE_NOISE[train.task] / len(val) ** 0.5,
            prepare=start_from_probe if probe else None,
            learning_rate=epoch_schedule(settings),
        )
        history = fit(learner.model, config, checkpoint, should_continue)
        if not transfers:
            return learned_graph(graph, model), history
        if probe and history.best:  # epoch 0 is the probe, which has no fine-tuning to take back
            history = apply_wise_ft(model, config, history)
        return finetuned_graph(graph, model), history


def _sharp_enough_to_crop(train: Samples, settings: ResolvedTraining) -> Samples:
    """Decode the photos larger than a small input, so that its crops need not be enlarged."""
    if settings.augment.crop == 1:
        return train
    size = min(2 * settings.size, _MOST_SOURCE_SIZE, round(median_photo_size(train.photos)))
    return train.at_size(size) if size > settings.size else train


def _top_layers(graph: Graph, share: float) -> list[str]:
    """Return the head, and the layers before it that hold this share of the graph's MACs."""
    from_top = graph.of_kind(*LINEAR_KINDS)[::-1]
    totals = itertools.accumulate(layer.macs for layer in from_top)
    budget = share * graph.macs
    names = [layer.name for layer, total in zip(from_top, totals, strict=True) if total <= budget]
    return names or [LOGITS]
