"""Train a classifier, from scratch or by transfer."""

import itertools
from collections.abc import Callable
from pathlib import Path

import keras

from edgecnn.data.samples import Samples
from edgecnn.models.build import LOGITS, build_backbone, with_head
from edgecnn.models.fold import fold_batch_norm
from edgecnn.models.graph import LINEAR_KINDS, Graph
from edgecnn.models.registry import find_model
from edgecnn.models.shaping import cut_short
from edgecnn.models.weights import download_weights, load_weights
from edgecnn.runs.records import Epoch, History
from edgecnn.settings import TrainSettings
from edgecnn.training.batches import LabelledBatches
from edgecnn.training.blending import blended
from edgecnn.training.hardware import make_repeatable
from edgecnn.training.head import Probe
from edgecnn.training.inference import predict
from edgecnn.training.loop import Lesson, fit
from edgecnn.training.optimizers import make_optimizer
from edgecnn.training.scratch import learned_graph, scratch_model
from edgecnn.training.tunable import set_units, tunable_model, tuned_graph
from edgecnn.training.tutoring import Pupil, Tutor, TutoredBatches
from edgecnn.training.validation import merit, validation_metrics


def starting_graph(settings: TrainSettings, class_count: int) -> Graph:
    """Pixels to logits, with pretrained weights if the settings ask for them."""
    make_repeatable(settings.seed)
    spec = find_model(settings.model)
    backbone = build_backbone(spec, settings.size)
    if not settings.pretrained:
        return cut_short(with_head(backbone, class_count), settings.depth)
    if settings.weights:
        load_weights(backbone, settings.weights)
    else:
        assert spec.checkpoint
        load_weights(backbone, download_weights(spec.checkpoint))
    graph = cut_short(with_head(backbone, class_count), settings.depth)
    # Folded, the statistics cannot drift on small batches, and each step is faster.
    fold_batch_norm(graph)
    return graph


def train_classifier(
    graph: Graph,
    train: Samples,
    val: Samples,
    settings: TrainSettings,
    probe: Probe | None = None,
    dtype_policy: str = "float32",
    checkpoint: Path | None = None,
    tutor: Tutor | None = None,
    carry_on: Callable[[int], bool] | None = None,
) -> tuple[Graph, History]:
    """With a `probe` this is transfer learning, and without one it is from scratch."""
    if probe:
        model = tunable_model(graph, _top_layers(graph, settings.unfreeze), dtype_policy)
    else:
        model = scratch_model(graph, dtype_policy)
    pupil = Pupil(model, tutor, settings) if tutor else None
    learner = pupil.model if pupil else model

    def head_phase() -> Epoch:
        assert probe
        kernel, bias, epoch = probe.fit_head()
        model.get_layer(LOGITS).start_kernel.assign(kernel)
        model.get_layer(LOGITS).start_bias.assign(bias)
        if pupil:
            pupil.fit_map(train)
        set_units(learner, train, settings.seed)
        return epoch

    batches = TutoredBatches(train, settings, tutor) if tutor else LabelledBatches(train, settings)
    loss = keras.losses.CategoricalCrossentropy(True, settings.label_smoothing)
    accuracy = pupil.accuracy if pupil else keras.metrics.categorical_accuracy
    learner.compile(
        optimizer=make_optimizer(settings, settings.epochs * len(batches)),
        loss=pupil.loss if pupil else loss,
        metrics=[keras.metrics.MeanMetricWrapper(accuracy, name="accuracy")],
    )
    lesson = Lesson(
        phase="fine-tune" if probe else "scratch",
        epochs=settings.epochs,
        batches=batches,
        validate=lambda: validation_metrics(predict(model, val), val.targets),
        merit=merit,
        prepare=head_phase if probe else None,
    )
    history = fit(learner, lesson, checkpoint, carry_on)
    if probe and history.best:
        history = blended(model, lesson, history)
    return (tuned_graph if probe else learned_graph)(graph, model), history


def _top_layers(graph: Graph, share: float) -> list[str]:
    """The head, and the layers before it that hold this share of the multiply-accumulates."""
    layers = graph.of_kind(*LINEAR_KINDS)[::-1]
    spent = itertools.accumulate(layer.macs for layer in layers)
    within = [n.name for n, macs in zip(layers, spent, strict=True) if macs <= share * graph.macs]
    return within or [LOGITS]
