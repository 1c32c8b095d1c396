"""Build a graph as a model that trains from scratch, and read its weights back."""

from typing import Any

import keras
from keras import ops

from edgecnn.graph.graph import Graph, Node
from edgecnn.models.architectures.resnets import SHAKE_SHAKE_SUFFIX


class _FusedBatchNorm(keras.layers.BatchNormalization):
    """BatchNorm that trains in one TensorFlow kernel. Keras's takes a dozen passes over memory."""

    def call(self, inputs: Any, training: bool | None = None) -> Any:
        if not training:
            return super().call(inputs, training=False)
        import tensorflow as tf

        outputs, mean, variance = tf.compat.v1.nn.fused_batch_norm(
            inputs, self.gamma.value, self.beta.value, epsilon=self.epsilon
        )
        for moving, new in ((self.moving_mean, mean), (self.moving_variance, variance)):
            moving.assign(self.momentum * moving.value + (1 - self.momentum) * new)
        return outputs


class _ShakeShake(keras.layers.Layer):
    """Shake-Shake (Gastaldi 2017): adds two branches with random weights for each photo.

    The backward pass draws other weights than the forward pass.
    """

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._seeds = keras.random.SeedGenerator()

    def call(self, first: Any, second: Any, training: bool | None = None) -> Any:
        if not training:
            return first + second
        shape = (2, ops.shape(first)[0], 1, 1, 1)
        gap = first - second
        tilts = keras.random.uniform(shape, -1, 1, first.dtype, self._seeds)
        backward = tilts[0]
        forward = tilts[1]
        return first + second + backward * gap + ops.stop_gradient((forward - backward) * gap)


def scratch_model(graph: Graph, dtype_policy: str) -> keras.Model:
    """Build the model to train, with Shake-Shake and fused BatchNorm where they apply."""
    return graph.build(dtype_policy, _training_layer)


def learned_graph(graph: Graph, model: keras.Model) -> Graph:
    """Return a copy of `graph` with the weights that `model` has learned."""
    learned = graph.copy()
    for node in learned.nodes:
        if node.weights:
            node.weights = {w.name: w.numpy() for w in model.get_layer(node.name).weights}
    return learned


def _training_layer(node: Node, dtype: str) -> keras.Layer | None:
    if node.name.endswith(SHAKE_SHAKE_SUFFIX):
        return _ShakeShake(name=node.name, dtype=dtype)
    is_spatial_norm = node.kind == "BatchNormalization" and len(node.spatial) == 2
    if not (is_spatial_norm and keras.backend.backend() == "tensorflow"):
        return None
    layer = _FusedBatchNorm.from_config({**node.config, "name": node.name, "dtype": dtype})
    layer.build((None, *node.spatial, len(node.weights["gamma"])))
    for weight in layer.weights:
        weight.assign(node.weights[weight.name])
    return layer
