"""Fine-tune a network that has no BatchNorm, at one learning rate that suits any layer.

Once BatchNorm is folded, weights differ in scale a thousandfold and inputs are far from centred,
so a step that one layer does not notice wrecks the next. Here each layer learns a change to its
weights instead, in units where its input is centred and its input and output have unit spread.
That restores what BatchNorm gives an optimizer, with no statistics left to drift.
"""

import copy
import math
from collections.abc import Collection
from typing import Any

import keras
import numpy as np
from keras import ops

from edgecnn.data.samples import Samples
from edgecnn.models.graph import LINEAR_KINDS, Array, Graph, Node
from edgecnn.training.inference import channel_moments

_PHOTOS_FOR_UNITS = 96


class Tunable(keras.layers.Layer):
    """A convolution or dense layer: fixed starting weights, plus a learned change."""

    def __init__(self, node: Node, dtype: str) -> None:
        super().__init__(name=node.name, dtype=dtype)
        self._kind, self._options = node.kind, dict(node.config)
        kernel = node.weights["kernel"]
        outputs = math.prod(kernel.shape[2:]) if self._depthwise else kernel.shape[-1]
        self.start_kernel = self._variable("start_kernel", kernel)
        self.start_bias = self._variable("start_bias", node.weights.get("bias", np.zeros(outputs)))
        # These two are shaped like one spatial position of the kernel.
        self.input_mean = self._variable("input_mean", np.zeros(kernel.shape[-2:]))
        self.kernel_unit = self._variable("kernel_unit", np.zeros(kernel.shape[-2:]))
        self.bias_unit = self._variable("bias_unit", np.zeros(outputs))
        self.kernel_change = self._variable("kernel_change", np.zeros(kernel.shape), trainable=True)
        self.bias_change = self._variable("bias_change", np.zeros(outputs), trainable=True)
        self.built = True

    def call(self, x: Any) -> Any:
        kernel, bias = (ops.cast(weight, self.compute_dtype) for weight in self.current_weights())
        if self._kind == "Dense":
            return ops.matmul(x, kernel) + bias
        convolve = ops.depthwise_conv if self._depthwise else ops.conv
        geometry = {key: self._options[key] for key in ("strides", "padding", "dilation_rate")}
        return convolve(x, kernel, **geometry) + bias

    def current_weights(self) -> tuple[Any, Any]:
        change = self.kernel_change * self.kernel_unit
        # The bias takes back what the kernel's change does to an average input.
        drift = ops.reshape(change * self.input_mean, (-1, self.start_bias.shape[0]))
        bias = self.start_bias + self.bias_change * self.bias_unit - ops.sum(drift, axis=0)
        return self.start_kernel + change, bias

    def set_units(self, input_mean: Array, input_spread: Array, output_spread: Array) -> None:
        shape = self.start_kernel.shape
        # Channels that hardly vary on the sample would otherwise get huge steps.
        input_spread = np.sqrt(input_spread**2 + np.mean(input_spread**2) / 2 + 1e-12)
        fan_in = math.prod(shape) / len(output_spread)
        by_output = output_spread.reshape(shape[-2:] if self._depthwise else -1)
        self.input_mean.assign(self._by_input(input_mean))
        self.kernel_unit.assign(by_output / self._by_input(input_spread) / math.sqrt(fan_in))
        self.bias_unit.assign(output_spread)

    @property
    def _depthwise(self) -> bool:
        return self._kind == "DepthwiseConv2D"

    def _by_input(self, values: Array) -> Array:
        """For each place in the kernel's last two axes, the value of the channel that it reads."""
        inputs, outputs = self.start_kernel.shape[-2:]
        groups = values.reshape(-1, inputs).T
        return np.repeat(groups, outputs // groups.shape[1], axis=1)

    def _variable(self, name: str, value: Any, trainable: bool = False) -> Any:
        variable = self.add_weight(
            shape=value.shape, initializer="zeros", trainable=trainable, autocast=False, name=name
        )
        variable.assign(value)
        return variable


def tunable_model(graph: Graph, names: Collection[str], dtype_policy: str) -> keras.Model:
    """The named layers can learn, once `set_units` has seen some photos. The rest are frozen."""
    frozen = copy.deepcopy(graph)
    for node in frozen.nodes:
        node.config["trainable"] = False
    return frozen.build(
        dtype_policy,
        replace=lambda node, dtype: (
            Tunable(node, dtype) if node.name in names and node.kind in LINEAR_KINDS else None
        ),
    )


def set_units(model: keras.Model, training: Samples, seed: int) -> None:
    layers = [layer for layer in model.layers if isinstance(layer, Tunable)]
    tensors = [tensor for layer in layers for tensor in (layer.input, layer.output)]
    moments = channel_moments(model, tensors, training.balanced_sample(_PHOTOS_FOR_UNITS, seed))
    for layer, (mean, spread), (_, output_spread) in zip(
        layers, moments[::2], moments[1::2], strict=True
    ):
        layer.set_units(mean, spread, output_spread)


def tuned_graph(graph: Graph, model: keras.Model) -> Graph:
    """A copy of `graph`, with the weights that `model` has learned."""
    tuned = copy.deepcopy(graph)
    for layer in model.layers:
        if isinstance(layer, Tunable):
            kernel, bias = map(ops.convert_to_numpy, layer.current_weights())
            node = tuned[layer.name]
            node.config["use_bias"] = True
            node.weights = {"kernel": kernel, "bias": bias}
    return tuned
