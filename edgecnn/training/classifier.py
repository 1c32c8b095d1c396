"""Train a classifier, from scratch or by transfer."""

from functools import partial
from pathlib import Path

import keras

from edgecnn.data.samples import Samples
from edgecnn.models.build import build_backbone, with_head
from edgecnn.models.fold import fold_batch_norm
from edgecnn.models.graph import LINEAR_KINDS
from edgecnn.models.registry import find_model
from edgecnn.models.weights import download_weights, load_weights
from edgecnn.runs.records import History
from edgecnn.settings import TrainSettings
from edgecnn.training.batches import LabelledBatches
from edgecnn.training.hardware import make_repeatable
from edgecnn.training.head import fit_head
from edgecnn.training.inference import predict
from edgecnn.training.loop import Lesson, fit
from edgecnn.training.optimizers import make_optimizer
from edgecnn.training.validation import merit, validation_metrics


def starting_model(settings: TrainSettings, class_count: int, dtype_policy: str) -> keras.Model:
    """Pixels to logits, with pretrained weights if the settings ask for them."""
    make_repeatable(settings.seed)
    spec = find_model(settings.model)
    backbone = build_backbone(spec, settings.size)
    if not settings.pretrained:
        return with_head(backbone, class_count).build(dtype_policy)

    if settings.weights:
        load_weights(backbone, settings.weights)
    else:
        assert spec.checkpoint
        load_weights(backbone, download_weights(spec.checkpoint))
    graph = with_head(backbone, class_count)
    # Folded, the statistics cannot drift on small batches, and each step is faster.
    fold_batch_norm(graph)
    *body, _head = [node for node in graph.nodes if node.kind in LINEAR_KINDS]
    for node in body[: round(len(body) * (1 - settings.unfreeze))]:
        node.config["trainable"] = False
    return graph.build(dtype_policy)


def train_classifier(
    model: keras.Model,
    train: Samples,
    val: Samples,
    settings: TrainSettings,
    checkpoint: Path | None = None,
) -> History:
    batches = LabelledBatches(train, settings)
    model.compile(
        optimizer=make_optimizer(settings, settings.epochs * len(batches)),
        loss=keras.losses.CategoricalCrossentropy(
            from_logits=True, label_smoothing=settings.label_smoothing
        ),
        metrics=[keras.metrics.CategoricalAccuracy("accuracy")],
    )
    lesson = Lesson(
        phase="fine-tune" if settings.pretrained else "scratch",
        epochs=settings.epochs,
        batches=batches,
        validate=lambda: validation_metrics(predict(model, val), val.targets),
        merit=merit,
        prepare=partial(fit_head, model, train, val, settings) if settings.pretrained else None,
    )
    return fit(model, lesson, checkpoint)
