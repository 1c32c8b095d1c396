"""The detector's network: a top-down feature pyramid on a backbone, and one grid of predictions.

Each cell of the grid gives a box and a score for each class. Objects of every size share that one
grid, so a few hundred photos train one set of weights and not three.
"""

import math

import keras
import numpy as np
from keras import layers

from edgecnn.data.samples import Samples
from edgecnn.graph.executor import Executor, photos_in_memory
from edgecnn.graph.from_keras import read_graph
from edgecnn.graph.graph import CONVOLUTIONS, Graph, Node
from edgecnn.graph.kernels import add_bias, scale_outputs
from edgecnn.models.architectures.blocks import Tensor, conv_norm
from edgecnn.models.build import LOGITS
from edgecnn.runtime.boxes import STRIDE
from edgecnn.runtime.errors import InputError

PYRAMID = "pyramid"

_CHANNELS = 96
_KERNEL = 5
_STRIDES = (4 * STRIDE, 2 * STRIDE, STRIDE)
# Nearly every cell is background, so scores start low (Lin et al. 2017).
_PRIOR = 0.01


def with_detection_head(graph: Graph, class_count: int) -> Graph:
    """Replace a classifier's pooling and head by an untrained pyramid and predictions."""
    model = graph.build()
    x = None
    for stride, stage in _stage_ends(graph).items():
        name = f"{PYRAMID}.{stride}"
        lateral = _pointwise(model.get_layer(stage.name).output, f"{name}.lateral", None)
        if x is not None:
            # XNNPACK has no nearest-neighbour resizing in int8.
            x = layers.UpSampling2D(interpolation="bilinear", name=f"{name}.up")(x)
            lateral = layers.Add(name=f"{name}.merge")([lateral, x])
        x = _separable(lateral, name)
    x = _separable(x, f"{PYRAMID}.head")
    return with_predictions(keras.Model(model.input, x, name=graph.name), class_count)


def with_predictions(features: keras.Model, class_count: int) -> Graph:
    """Add the last layer, which gives (rows, columns, 4 + classes): a box, and then logits."""
    small = keras.initializers.RandomNormal(stddev=0.01)
    outputs = layers.Conv2D(4 + class_count, 1, kernel_initializer=small, name=LOGITS)
    graph = read_graph(keras.Model(features.input, outputs(features.output), name=features.name))
    graph[LOGITS].weights["bias"][4:] = math.log(_PRIOR / (1 - _PRIOR))
    return graph


def head_layers(graph: Graph) -> list[str]:
    """Name the convolutions that are not the backbone's."""
    names = (node.name for node in graph.of_kind(*CONVOLUTIONS))
    return [name for name in names if name.startswith(PYRAMID) or name == LOGITS]


def standardise_pyramid(graph: Graph, train: Samples) -> None:
    """Give each new layer outputs of zero mean and unit variance, as BatchNorm would (LSUV)."""
    photos = train.balanced_sample(photos_in_memory(graph, 96), 0)
    executor = Executor(graph)
    executor.start(photos.pixels(range(min(len(photos), photos_in_memory(graph, 96)))))
    for node in graph.nodes:
        if node.kind in CONVOLUTIONS and node.name.startswith(PYRAMID):
            rows = executor.trial(node).reshape(-1, node.channels)
            add_bias(node, -rows.mean(axis=0))
            scale_outputs(node, 1 / np.sqrt(rows.var(axis=0) + 1e-3 * rows.var() + 1e-12))
        executor.step(node)


def _stage_ends(graph: Graph) -> dict[int, Node]:
    """Return the last activation at each of the pyramid's strides, the coarsest first."""
    height, width, _ = graph.input_shape
    last = {node.spatial: node for node in graph.nodes if node.activation}
    shapes = {stride: (height // stride, width // stride) for stride in _STRIDES}
    if shapes[STRIDE] not in last:
        raise InputError(f"That depth leaves too little of {graph.name} for a detector. Raise it.")
    return {stride: last[shape] for stride, shape in shapes.items() if shape in last}


def _pointwise(x: Tensor, name: str, activation: str | None) -> Tensor:
    return conv_norm(x, f"{name}.conv", f"{name}.bn", filters=_CHANNELS, activation=activation)


def _separable(x: Tensor, name: str) -> Tensor:
    x = conv_norm(x, f"{name}.dw.conv", f"{name}.dw.bn", filters=None, kernel=_KERNEL)
    return _pointwise(x, f"{name}.pw", "relu")
