"""Train a classifier, from scratch or by transfer."""

import itertools
from collections.abc import Callable
from pathlib import Path

import keras

from edgecnn.data.samples import Samples
from edgecnn.graph.graph import LINEAR_KINDS, Graph
from edgecnn.models.build import LOGITS
from edgecnn.models.registry import find_model
from edgecnn.runs.records import Epoch, History
from edgecnn.settings import ResolvedTraining
from edgecnn.training.aux_heads import with_aux_heads
from edgecnn.training.batches import LabelledBatches
from edgecnn.training.data_parallel import data_parallel
from edgecnn.training.distillation.teacher import DistillationBatches, Student, Teacher
from edgecnn.training.finetune import finetune_model, finetuned_graph, init_step_scales
from edgecnn.training.inference import predict
from edgecnn.training.learners import Learner, from_labels
from edgecnn.training.linear_probe import LinearProbe
from edgecnn.training.loop import FitConfig, fit
from edgecnn.training.optimizers import epoch_schedule, make_optimizer
from edgecnn.training.scratch import learned_graph, scratch_model
from edgecnn.training.validation import selection_score, validation_metrics
from edgecnn.training.wise_ft import apply_wise_ft


def train_classifier(
    graph: Graph,
    train: Samples,
    val: Samples,
    settings: ResolvedTraining,
    probe: LinearProbe | None = None,
    dtype_policy: str = "float32",
    checkpoint: Path | None = None,
    tutor: Teacher | None = None,
    carry_on: Callable[[int], bool] | None = None,
) -> tuple[Graph, History]:
    """With a `probe` this is transfer learning, and without one it is from scratch."""
    has_batch_norm = not probe and bool(graph.of_kind("BatchNormalization"))
    with data_parallel(settings.batch_size, batch_norm=has_batch_norm):
        if probe:
            model = finetune_model(graph, _top_layers(graph, settings.unfreeze), dtype_policy)
        else:
            model = scratch_model(graph, dtype_policy)
        pupil = Student(model, tutor, settings) if tutor else None
        learner = (
            Learner(pupil.model, pupil.loss, pupil.accuracy)
            if pupil
            else from_labels(model, settings)
        )
        if not probe:
            taps = find_model(settings.model).aux_head_layers
            learner = with_aux_heads(learner, taps, len(train.classes), settings)

        def head_phase() -> Epoch:
            assert probe
            kernel, bias, epoch = probe.fit_head()
            model.get_layer(LOGITS).start_kernel.assign(kernel)
            model.get_layer(LOGITS).start_bias.assign(bias)
            if pupil:
                pupil.fit_map(train)
            init_step_scales(learner.model, train, settings.seed)
            return epoch

        batches = (
            DistillationBatches(train, settings, tutor)
            if tutor
            else LabelledBatches(train, settings)
        )
        learner.model.compile(
            optimizer=make_optimizer(learner.model, settings, settings.epochs * len(batches)),
            loss=learner.loss,
            metrics=[keras.metrics.MeanMetricWrapper(learner.accuracy, name="accuracy")],
        )
        lesson = FitConfig(
            phase="fine-tune" if probe else "scratch",
            epochs=settings.epochs,
            batches=batches,
            validate=lambda: validation_metrics(predict(model, val), val.targets),
            merit=selection_score,
            prepare=head_phase if probe else None,
            rate=epoch_schedule(settings),
        )
        history = fit(learner.model, lesson, checkpoint, carry_on)
        if probe and history.best:
            history = apply_wise_ft(model, lesson, history)
        return (finetuned_graph if probe else learned_graph)(graph, model), history


def _top_layers(graph: Graph, share: float) -> list[str]:
    """The head, and the layers before it that hold this share of the multiply-accumulates."""
    layers = graph.of_kind(*LINEAR_KINDS)[::-1]
    spent = itertools.accumulate(layer.macs for layer in layers)
    within = [n.name for n, macs in zip(layers, spent, strict=True) if macs <= share * graph.macs]
    return within or [LOGITS]
