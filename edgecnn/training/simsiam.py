"""SimSiam (Chen and He 2021): each view of a photo predicts the others' embedding.

With more than two views the target is their mean, which is FastSiam (Pototzky et al. 2022).
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import layers, ops
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import normalize

from edgecnn.data.samples import Samples
from edgecnn.graph.graph import Array, Graph
from edgecnn.models.architectures.blocks import BATCH_NORM_MOMENTUM, Tensor
from edgecnn.runs.records import Epoch, History, Metrics
from edgecnn.runtime.errors import GateError
from edgecnn.settings import ResolvedTraining
from edgecnn.training.augment import augment
from edgecnn.training.batches import Batch, LabelledBatches
from edgecnn.training.data_parallel import data_parallel
from edgecnn.training.inference import predict
from edgecnn.training.loop import FitConfig, fit
from edgecnn.training.optimizers import epoch_schedule, make_optimizer
from edgecnn.training.scratch import learned_graph, scratch_model

# Of the spread that embeddings all over the sphere would have.
COLLAPSED = 0.1

_EMBEDDING, _BOTTLENECK = 512, 128
_PHOTOS_FOR_SPREAD = 512
_MOST_NEIGHBOURS, _MOST_QUERIES = 5000, 2000
_NEIGHBOURS = 20
# Until then BatchNorm's statistics lag, which also squeezes the embeddings together.
_SETTLING_STEPS = 50


def pretrain_encoder(
    encoder: Graph,
    photos: Samples,
    labelled: tuple[Samples, Samples] | None,
    settings: ResolvedTraining,
    dtype_policy: str = "float32",
    checkpoint: Path | None = None,
) -> tuple[Graph, History]:
    """`labelled` has training and validation photos, which only measure it."""
    with data_parallel(settings.batch_size, batch_norm=True):
        model = scratch_model(_without_dropout(encoder), dtype_policy)
        embedding = _mlp(model.output, "projector", _EMBEDDING)
        embedding = _norm("projector.last", center=False, scale=False)(embedding)
        both = ops.stack([_mlp(embedding, "predictor", _BOTTLENECK), embedding], axis=1)
        embedder, one_view = keras.Model(model.input, embedding), keras.Model(model.input, both)
        views = keras.Input((settings.views, *encoder.input_shape))
        outputs = one_view(ops.reshape(views, (-1, *encoder.input_shape)))
        learner = keras.Model(views, ops.reshape(outputs, (-1, settings.views, 2, _EMBEDDING)))

        batches = _ViewBatches(photos, settings)
        optimizer = make_optimizer(learner, settings, settings.epochs * len(batches))
        learner.compile(optimizer, siamese_loss)
        sample = photos.balanced_sample(_PHOTOS_FOR_SPREAD, settings.seed)
        # As training sees them, since BatchNorm's statistics are of those.
        sample_views = LabelledBatches(sample, settings).views(0)

        def validate() -> Metrics:
            metrics = {"spread": spread(predict(embedder, sample, views=sample_views))}
            return metrics | ({"knn_accuracy": knn_accuracy(model, *labelled)} if labelled else {})

        def check(epoch: Epoch) -> None:
            if epoch.number * len(batches) >= _SETTLING_STEPS or epoch.number == settings.epochs:
                _check_spread(epoch)

        rates = epoch_schedule(settings)
        lesson = FitConfig(
            "simsiam", settings.epochs, batches, validate, None, rate=rates, check=check
        )
        history = fit(learner, lesson, checkpoint)
        return learned_graph(encoder, model), history


def _check_spread(epoch: Epoch) -> None:
    if not epoch.metrics["spread"] >= COLLAPSED:
        raise GateError(
            f"The encoder collapsed in epoch {epoch.number}: all photos get much the same "
            f"embedding (spread {epoch.metrics['spread']:.3f}, where 1 is healthy), so it was "
            "not kept. Lower learning_rate or raise batch_size in a --recipe, or give more "
            "--epochs or more varied photos."
        )


def siamese_loss(_: Any, outputs: Any) -> Any:
    """`outputs` is (photos, views, 2, size): each view's prediction, and its embedding."""
    predictions, embeddings = outputs[:, :, 0], ops.stop_gradient(outputs[:, :, 1])
    of_the_others = ops.sum(embeddings, axis=1, keepdims=True) - embeddings
    return ops.mean(keras.losses.cosine_similarity(of_the_others, predictions), axis=1)


def spread(embeddings: Array) -> float:
    """1 for directions all over the sphere, and 0 for a single one."""
    return float(
        normalize(np.nan_to_num(embeddings)).std(axis=0).mean() * embeddings.shape[1] ** 0.5
    )


def knn_accuracy(encoder: keras.Model, training: Samples, val: Samples) -> float:
    known, asked = (
        training.balanced_sample(_MOST_NEIGHBOURS, 0),
        val.balanced_sample(_MOST_QUERIES, 0),
    )
    count = max(1, min(_NEIGHBOURS, len(known) // len(known.classes)))
    neighbours = KNeighborsClassifier(count, weights="distance", metric="cosine")
    neighbours.fit(predict(encoder, known), known.targets)
    return float(neighbours.score(predict(encoder, asked), asked.targets))


class _ViewBatches(LabelledBatches):
    """Several views of each photo, and no labels."""

    def epoch(self, number: int) -> Iterator[Batch]:
        rng, size = np.random.default_rng([self.settings.seed, number]), self.settings.batch_size
        order = rng.permutation(len(self.samples))
        for step in range(len(self)):
            pixels = self.samples.pixels(order[step * size : (step + 1) * size])
            views = [
                augment(pixels, self.settings.augment, rng) for _ in range(self.settings.views)
            ]
            yield np.stack(views, axis=1).astype(np.float32), np.zeros(len(pixels), np.float32)


def _mlp(x: Tensor, name: str, hidden: int) -> Tensor:
    x = _norm(f"{name}.norm")(layers.Dense(hidden, use_bias=False, name=f"{name}.first")(x))
    return layers.Dense(_EMBEDDING, name=f"{name}.second")(ops.relu(x))


def _norm(name: str, **options: bool) -> keras.Layer:
    return layers.BatchNormalization(momentum=BATCH_NORM_MOMENTUM, name=name, **options)


def _without_dropout(encoder: Graph) -> Graph:
    """Its noise would be one more difference between views, and the wrong kind."""
    graph = encoder.copy()
    for node in graph.of_kind("Dropout"):
        graph.remove(node)
    return graph
