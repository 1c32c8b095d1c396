"""Fine-tune a network that has no BatchNorm, at one learning rate that suits any layer.

Once BatchNorm is folded, weights differ widely in scale and inputs are far from centred, so a
step that one layer does not notice wrecks the next. Here each layer learns a change to its
weights instead, in units where its input is centred and its input and output have unit spread.
That restores what BatchNorm gives an optimizer, with no statistics left to drift.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
from keras import ops

from edgecnn.data.samples import Samples
from edgecnn.graph.graph import Array, Graph, Node
from edgecnn.graph.kernels import broadcast_to_kernel, output_count
from edgecnn.training.inference import channel_moments

_PHOTOS_FOR_UNITS = 64


@dataclass(frozen=True)
class KernelConstraints:
    """What training must keep true of the kernels."""

    keep_zeros: bool = False
    # Layers whose weights share a few values. Only their biases learn.
    clustered: Collection[str] = ()
    round_to_int8: bool = False


class FineTuneLayer(keras.layers.Layer):
    """A convolution or dense layer: fixed starting weights, plus a learned change."""

    def __init__(self, node: Node, rules: KernelConstraints, dtype: str) -> None:
        super().__init__(name=node.name, dtype=dtype)
        self._node, self._rules = node, rules
        kernel, outputs = node.weights["kernel"], output_count(node)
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
        node = self._node
        kernel, bias = (ops.cast(weight, self.compute_dtype) for weight in self.current_weights())
        if node.kind == "Dense":
            return ops.matmul(x, kernel) + bias
        convolve = ops.depthwise_conv if node.kind == "DepthwiseConv2D" else ops.conv
        geometry = {key: node.config[key] for key in ("strides", "padding", "dilation_rate")}
        return convolve(x, kernel, **geometry) + bias

    def current_weights(self) -> tuple[Any, Any]:
        by_output = (-1, self.start_bias.shape[0])
        change = self.kernel_change * self.kernel_unit
        if self.name in self._rules.clustered:
            change *= 0
        elif self._rules.keep_zeros:
            change = ops.where(ops.equal(self.start_kernel, 0), 0.0, change)
        kernel = self.start_kernel + change
        if self._rules.round_to_int8:
            columns = ops.reshape(kernel, by_output)
            step = ops.maximum(ops.max(ops.abs(columns), axis=0), 1e-30) / 127
            rounded = ops.reshape(ops.round(columns / step) * step, kernel.shape)
            kernel += ops.stop_gradient(rounded - kernel)
        # The bias takes back what the kernel's change does to an average input.
        drift = ops.reshape((kernel - self.start_kernel) * self.input_mean, by_output)
        return kernel, self.start_bias + self.bias_change * self.bias_unit - ops.sum(drift, axis=0)

    def init_step_scales(
        self, input_mean: Array, input_spread: Array, output_spread: Array
    ) -> None:
        node, shape = self._node, self.start_kernel.shape
        # Channels that hardly vary on the sample would otherwise get huge steps.
        input_spread = np.sqrt(input_spread**2 + np.mean(input_spread**2) / 2 + 1e-12)
        fan_in = math.prod(shape) / len(output_spread)
        by_output = output_spread.reshape(shape[-2:] if node.kind == "DepthwiseConv2D" else -1)
        self.input_mean.assign(broadcast_to_kernel(node, input_mean))
        self.kernel_unit.assign(
            by_output / broadcast_to_kernel(node, input_spread) / math.sqrt(fan_in)
        )
        self.bias_unit.assign(output_spread)

    def _variable(self, name: str, value: Any, trainable: bool = False) -> Any:
        variable = self.add_weight(
            shape=value.shape, initializer="zeros", trainable=trainable, autocast=False, name=name
        )
        variable.assign(value)
        return variable


def finetune_model(
    graph: Graph,
    names: Collection[str],
    dtype_policy: str = "float32",
    rules: KernelConstraints = KernelConstraints(),
) -> keras.Model:
    """The named layers can learn, once `init_step_scales` has seen some photos."""
    model = graph.build(
        dtype_policy,
        replace=lambda node, dtype: (
            FineTuneLayer(node, rules, dtype) if node.name in names else None
        ),
    )
    for layer in model.layers:
        layer.trainable = isinstance(layer, FineTuneLayer)
    return model


def init_step_scales(model: keras.Model, training: Samples, seed: int) -> None:
    layers = [layer for layer in model.layers if isinstance(layer, FineTuneLayer)]
    tensors = [tensor for layer in layers for tensor in (layer.input, layer.output)]
    moments = channel_moments(model, tensors, training.balanced_sample(_PHOTOS_FOR_UNITS, seed))
    for layer, (mean, spread), (_, output_spread) in zip(
        layers, moments[::2], moments[1::2], strict=True
    ):
        layer.init_step_scales(mean, spread, output_spread)


def finetuned_graph(graph: Graph, model: keras.Model) -> Graph:
    """A copy of `graph`, with the weights that `model` has learned."""
    tuned = graph.copy()
    for layer in model.layers:
        if isinstance(layer, FineTuneLayer):
            kernel, bias = map(ops.convert_to_numpy, layer.current_weights())
            node = tuned[layer.name]
            node.config["use_bias"] = True
            node.weights = {"kernel": kernel, "bias": bias}
    return tuned
