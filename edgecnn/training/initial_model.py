"""Build the network that a run starts from, with random, ImageNet or a parent run's weights."""

from dataclasses import replace

import keras

from edgecnn.data.samples import Samples
from edgecnn.graph.fold import fold_batch_norm
from edgecnn.graph.from_keras import load_keras, read_graph
from edgecnn.graph.graph import Graph
from edgecnn.graph.scaling import truncate_depth
from edgecnn.models.build import LOGITS, build_backbone, with_head
from edgecnn.models.registry import find_model
from edgecnn.models.weights import download_weights, load_weights
from edgecnn.runs.folder import Run
from edgecnn.runtime.card import CLASSIFICATION
from edgecnn.settings import ResolvedTraining
from edgecnn.training.hardware import make_repeatable
from edgecnn.training.multi_stage_head import standardise_stages, with_multi_stage_head
from edgecnn.training.objectives import objective_for


def build_classifier(settings: ResolvedTraining, train: Samples) -> Graph:
    """Build the network for these photos with the head that the settings name, at full width."""
    graph = build_base_graph(settings, len(train.classes), train.task)
    if settings.head == "multi-stage" and not settings.start_run:  # a run's weights have theirs
        graph = with_multi_stage_head(graph)
        if settings.transfers:
            standardise_stages(graph, train)
    return graph


def build_base_graph(
    settings: ResolvedTraining, class_count: int, task: str = CLASSIFICATION
) -> Graph:
    """Build the backbone with a new head for the task, before any width scaling."""
    make_repeatable(settings.seed)
    add_head = objective_for(task).add_head
    if settings.start_run:
        encoder = _encoder_of(Run(settings.start_run), settings.size)
        graph = read_graph(add_head(encoder.build(), class_count))
    else:
        graph = with_head(_backbone(settings), class_count, add_head)
        graph = truncate_depth(graph, settings.depth)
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
