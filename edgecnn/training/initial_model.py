"""Build the network that a run starts from, with random, ImageNet or a parent run's weights."""

from collections.abc import Sequence

import keras

from edgecnn.data.samples import Samples
from edgecnn.graph.fold import fold_batch_norm
from edgecnn.graph.from_keras import load_keras, read_graph
from edgecnn.graph.graph import Graph
from edgecnn.graph.scaling import truncate_depth, with_input_size
from edgecnn.models.build import LOGITS, add_logits, build_backbone, with_head
from edgecnn.models.registry import find_model
from edgecnn.models.weights import download_weights, load_weights
from edgecnn.runs.folder import Run
from edgecnn.runtime.card import DETECTION
from edgecnn.settings import ResolvedTraining
from edgecnn.training.detection.head import (
    standardise_pyramid,
    with_detection_head,
    with_predictions,
)
from edgecnn.training.hardware import make_repeatable
from edgecnn.training.multi_stage_head import standardise_stages, with_multi_stage_head


def build_network(settings: ResolvedTraining, train: Samples) -> Graph:
    """Build the network for these photos with the head that the settings name, at full width."""
    if train.task == DETECTION:
        return _build_detector(settings, train)
    graph = build_base_graph(settings, len(train.classes))
    if settings.head == "multi-stage" and not settings.start_run:  # a run's weights have theirs
        graph = with_multi_stage_head(graph)
        if settings.transfers:
            standardise_stages(graph, train)
    return graph


def build_base_graph(settings: ResolvedTraining, class_count: int) -> Graph:
    """Build the backbone with a new classifier's head, before any width scaling."""
    make_repeatable(settings.seed)
    if settings.start_run:
        graph = read_graph(add_logits(_features_of(Run(settings.start_run), settings), class_count))
    else:
        graph = truncate_depth(with_head(_backbone(settings), class_count), settings.depth)
    if settings.transfers:
        # Folded, the statistics cannot drift on small batches, and each step is faster.
        fold_batch_norm(graph)
    return graph


def _build_detector(settings: ResolvedTraining, train: Samples) -> Graph:
    classes = train.classes
    parent = Run(settings.start_run) if settings.start_run else None
    if parent and parent.record().task == DETECTION:
        make_repeatable(settings.seed)
        graph = with_predictions(_features_of(parent, settings), len(classes))
        _keep_known_predictions(graph, classes, parent)
        fold_batch_norm(graph)
        return graph
    graph = with_input_size(build_base_graph(settings, 1), settings.size, settings.aspect)
    graph = with_detection_head(graph, len(classes))
    if settings.transfers:
        fold_batch_norm(graph)
        standardise_pyramid(graph, train)
    return graph


def _keep_known_predictions(graph: Graph, classes: Sequence[str], parent: Run) -> None:
    """Copy the parent's weights for the box, and for each class that it has too."""
    known = parent.record().classes
    shared = [(4 + classes.index(name), 4 + known.index(name)) for name in classes if name in known]
    ours, theirs = zip(*((n, n) for n in range(4)), *shared, strict=True)
    for name, weights in read_graph(load_keras(parent.keras_file))[LOGITS].weights.items():
        graph[LOGITS].weights[name][..., ours] = weights[..., theirs]


def _backbone(settings: ResolvedTraining) -> keras.Model:
    spec = find_model(settings.model)
    backbone = build_backbone(spec, settings.size, **settings.architecture)
    if settings.pretrained and settings.weights:
        load_weights(backbone, settings.weights)
    elif settings.pretrained:
        assert spec.checkpoint
        load_weights(backbone, download_weights(spec.checkpoint))
    return backbone


def _features_of(run: Run, settings: ResolvedTraining) -> keras.Model:
    """Return a run's model without its last layer, for the input that the settings give."""
    graph = read_graph(load_keras(run.keras_file))
    if run.record().kind != "encoder":
        graph = graph.subgraph({"features": graph[LOGITS].inputs[0]})
    return with_input_size(graph, settings.size, settings.aspect).build()
