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

# An encoder whose `spread` is under this has collapsed.
COLLAPSED = 0.1

_EMBEDDING = 512
_BOTTLENECK = 128
_PHOTOS_FOR_SPREAD = 512
_MAX_KNN_PHOTOS = 5000
_MAX_KNN_QUERIES = 2000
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
    """Train an encoder on unlabelled photos, and return a copy with the last epoch's weights.

    `labelled` has training and validation photos, which serve only to measure its kNN accuracy.
    """
    with data_parallel(settings.batch_size, batch_norm=True):
        model = scratch_model(_without_dropout(encoder), dtype_policy)
        embedder, learner = _add_projector_and_predictor(model, settings.views)
        batches = _ViewBatches(samples=photos, settings=settings)
        optimizer = make_optimizer(learner, settings, settings.epochs * len(batches))
        learner.compile(optimizer, siamese_loss)
        sample = photos.balanced_sample(_PHOTOS_FOR_SPREAD, settings.seed)
        # As training sees them, since BatchNorm's statistics are of those.
        sample_views = LabelledBatches(samples=sample, settings=settings).views(0)

        def validate() -> Metrics:
            metrics = {"spread": spread(predict(embedder, sample, views=sample_views))}
            return metrics | ({"knn_accuracy": knn_accuracy(model, *labelled)} if labelled else {})

        def check(epoch: Epoch) -> None:
            if epoch.number * len(batches) >= _SETTLING_STEPS or epoch.number == settings.epochs:
                _check_spread(epoch)

        config = FitConfig(
            "simsiam",
            settings.epochs,
            batches,
            validate,
            selection_score=None,
            learning_rate=epoch_schedule(settings),
            check=check,
        )
        history = fit(learner, config, checkpoint)
        return learned_graph(encoder, model), history


def _add_projector_and_predictor(
    encoder: keras.Model, view_count: int
) -> tuple[keras.Model, keras.Model]:
    """Return a model that embeds one view, and one from several to what `siamese_loss` takes."""
    embedding = _mlp(encoder.output, "projector", _EMBEDDING)
    embedding = _norm("projector.last", center=False, scale=False)(embedding)
    prediction = _mlp(embedding, "predictor", _BOTTLENECK)
    both = ops.stack([prediction, embedding], axis=1)
    embedder = keras.Model(encoder.input, embedding)
    one_view = keras.Model(encoder.input, both)
    image_shape = encoder.input.shape[1:]
    views = keras.Input((view_count, *image_shape))
    outputs = one_view(ops.reshape(views, (-1, *image_shape)))
    return embedder, keras.Model(views, ops.reshape(outputs, (-1, view_count, 2, _EMBEDDING)))


def _check_spread(epoch: Epoch) -> None:
    if not epoch.metrics["spread"] >= COLLAPSED:
        raise GateError(
            f"The encoder collapsed in epoch {epoch.number}: all photos get much the same "
            f"embedding (spread {epoch.metrics['spread']:.3f}, where 1 is healthy), so it was "
            "not kept. Lower learning_rate or raise batch_size in a --recipe, or give more "
            "--epochs or more varied photos."
        )


def siamese_loss(_: Any, outputs: Any) -> Any:
    """Return the negative cosine between each view's prediction and the other views' embeddings.

    `outputs` is (photos, views, 2, size), with each view's prediction and then its embedding.
    """
    predictions = outputs[:, :, 0]
    embeddings = ops.stop_gradient(outputs[:, :, 1])
    of_the_others = ops.sum(embeddings, axis=1, keepdims=True) - embeddings
    return ops.mean(keras.losses.cosine_similarity(of_the_others, predictions), axis=1)


def spread(embeddings: Array) -> float:
    """Measure how varied (photos, size) embeddings are: 1 if they cover the sphere, 0 if equal."""
    return float(
        normalize(np.nan_to_num(embeddings)).std(axis=0).mean() * embeddings.shape[1] ** 0.5
    )


def knn_accuracy(encoder: keras.Model, train: Samples, val: Samples) -> float:
    """Return the accuracy of a k-nearest-neighbour classifier on the encoder's features."""
    known = train.balanced_sample(_MAX_KNN_PHOTOS, 0)
    queries = val.balanced_sample(_MAX_KNN_QUERIES, 0)
    count = max(1, min(_NEIGHBOURS, len(known) // len(known.classes)))
    neighbours = KNeighborsClassifier(count, weights="distance", metric="cosine")
    neighbours.fit(predict(encoder, known), known.targets)
    return float(neighbours.score(predict(encoder, queries), queries.targets))


class _ViewBatches(LabelledBatches):
    """Several views of each photo, and no labels."""

    def epoch(self, number: int) -> Iterator[Batch]:
        rng = np.random.default_rng([self.settings.seed, number])
        size = self.settings.batch_size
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
    """Remove dropout, whose noise would be one more difference between views."""
    graph = encoder.copy()
    for node in graph.of_kind("Dropout"):
        graph.remove(node)
    return graph
