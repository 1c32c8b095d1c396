"""Assemble a registry entry into a Keras model that takes raw RGB pixels, 0 to 255."""

import importlib
from collections.abc import Callable
from typing import Any

import keras
import numpy as np

from edgecnn.graph.fold import same_padding
from edgecnn.graph.from_keras import read_graph
from edgecnn.graph.graph import Graph, Node
from edgecnn.graph.names import INPUT, PROBABILITIES
from edgecnn.graph.position_layers import TABLE_LAYERS
from edgecnn.models.registry import ModelSpec

NORMALISE = "normalise"
LOGITS = "logits"

_IMAGENET_MEAN = np.array([0.485, 0.456, 0.406])
_IMAGENET_DEVIATION = np.array([0.229, 0.224, 0.225])


def build_backbone(spec: ModelSpec, size: int, **options: Any) -> keras.Model:
    """Build a model from (photos, size, size, 3) pixels to feature vectors, with random weights."""
    module, function = spec.builder.split(":")
    architecture = getattr(
        importlib.import_module(f"edgecnn.models.architectures.{module}"), function
    )
    image = keras.Input((size, size, 3), name=INPUT)
    return keras.Model(image, architecture(normalise_pixels(image), **options), name=spec.name)


def normalise_pixels(image: Any) -> Any:
    """Standardise RGB pixels by ImageNet's statistics, as all the pretrained weights expect."""
    return keras.layers.Rescaling(
        scale=(1 / (255 * _IMAGENET_DEVIATION)).tolist(),
        offset=(-_IMAGENET_MEAN / _IMAGENET_DEVIATION).tolist(),
        name=NORMALISE,
    )(image)


def add_logits(backbone: keras.Model, class_count: int) -> keras.Model:
    """Add a classifier's head: one dense layer, from (photos, features) to (photos, classes)."""
    logits = keras.layers.Dense(class_count, name=LOGITS)(backbone.output)
    return keras.Model(backbone.input, logits, name=backbone.name)


def with_head(backbone: keras.Model, class_count: int) -> Graph:
    """Add a head to a backbone, and return the graph that is trained."""
    graph = read_graph(add_logits(backbone, class_count))
    _pad_before_normalising(graph)
    return graph


def with_softmax(graph: Graph) -> keras.Model:
    """Build the float32 model that a run keeps, from pixels to class probabilities."""
    graph = graph.copy()
    graph.insert_after(graph.output_node.name, PROBABILITIES, "Softmax")
    return graph.build(replace=_as_constant)


def _as_constant(node: Node, _dtype: str) -> Callable[[Any], Any] | None:
    """Replace a learned table by its values, so that the model loads without edgecnn."""
    if node.kind not in TABLE_LAYERS:
        return None
    layer = TABLE_LAYERS[node.kind].from_config(node.config)
    layer.set_weights([node.weights[weight.name] for weight in layer.weights])
    return lambda x: layer.combine(x, keras.ops.convert_to_numpy(layer.values()))


def _pad_before_normalising(graph: Graph) -> None:
    """Give the first convolution a black border instead of a mean-coloured one.

    Normalisation then folds into that convolution exactly, so the exported file spends no
    time on it and calibration cannot clip the pixels.
    """
    [first] = graph.consumers(NORMALISE)
    if first.kind == "ZeroPadding2D":
        padding = first.config["padding"]
        graph.remove(first)
    elif first.config["padding"] == "same":
        padding = same_padding(first)
        first.config["padding"] = "valid"
    else:
        return
    graph.insert_after(INPUT, "border", "ZeroPadding2D", padding=padding)
