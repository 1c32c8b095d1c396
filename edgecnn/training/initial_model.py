"""The network that a run starts from: random, ImageNet's, or an earlier run's."""

from dataclasses import replace

import keras

from edgecnn.graph.fold import fold_batch_norm
from edgecnn.graph.from_keras import load_keras, read_graph
from edgecnn.graph.graph import Graph
from edgecnn.graph.scaling import truncate_depth
from edgecnn.models.build import LOGITS, build_backbone, with_head, with_new_head
from edgecnn.models.registry import find_model
from edgecnn.models.weights import download_weights, load_weights
from edgecnn.runs.folder import Run
from edgecnn.settings import ResolvedTraining
from edgecnn.training.hardware import make_repeatable


def build_base_graph(settings: ResolvedTraining, class_count: int) -> Graph:
    """Pixels to logits."""
    make_repeatable(settings.seed)
    if settings.start_run:
        graph = with_new_head(_encoder_of(Run(settings.start_run), settings.size), class_count)
    else:
        graph = truncate_depth(with_head(_backbone(settings), class_count), settings.depth)
    if settings.transfers:
        # Folded, the statistics cannot drift on small batches, and each step is faster.
        fold_batch_norm(graph)
    return graph


def _backbone(settings: ResolvedTraining) -> keras.Model:
    spec = find_model(settings.model)
    backbone = build_backbone(spec, settings.size, **settings.architecture)
    if settings.pretrained and settings.weights:
        load_weights(backbone, settings.weights)
    elif settings.pretrained:
        assert spec.checkpoint
        load_weights(backbone, download_weights(spec.checkpoint))
    return backbone


def _encoder_of(run: Run, size: int) -> Graph:
    graph = read_graph(load_keras(run.keras_file))
    if run.record().kind != "encoder":
        graph = graph.subgraph({"features": graph[LOGITS].inputs[0]})
    return replace(graph, input_shape=(size, size, 3))
