"""Fine-tune a network that has no BatchNorm, at one learning rate that suits any layer.

Once BatchNorm is folded, weights differ widely in scale and inputs are far from centred, so a
step that one layer does not notice wrecks the next. Here each layer learns a change to its
weights instead, in units where its input is centred and its input and output have unit variance.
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

_PHOTOS_FOR_STEP_SCALES = 64
_UNTRAINED_STEP = 5  # times the learning rate


@dataclass(frozen=True)
class KernelConstraints:
    """What fine-tuning must keep true of the kernels."""

    keep_zeros: bool = False  # so that a sparse kernel stays sparse
    # Layers whose weights share a few values. Only their biases learn.
    clustered: Collection[str] = ()
    round_to_int8: bool = False  # for QAT
    # They hold 2% of a MobileNet's weights, and on a CPU their gradients take a fifth of a step.
    freeze_depthwise: bool = False
    # Layers with random weights, which have far to go. They take larger steps, and none is frozen.
    untrained: Collection[str] = ()


class FineTuneLayer(keras.layers.Layer):
    """A convolution or dense layer whose weights are a fixed start plus a learned change."""

    def __init__(self, node: Node, constraints: KernelConstraints, dtype: str) -> None:
        super().__init__(name=node.name, dtype=dtype)
        self._node = node
        self._constraints = constraints
        kernel = node.weights["kernel"]
        outputs = output_count(node)
        self.start_kernel = self._variable("start_kernel", kernel)
        self.start_bias = self._variable("start_bias", node.weights.get("bias", np.zeros(outputs)))
        # These two are shaped like one spatial position of the kernel.
        self.input_mean = self._variable("input_mean", np.zeros(kernel.shape[-2:]))
        self.kernel_step_scale = self._variable("kernel_step_scale", np.zeros(kernel.shape[-2:]))
        self.bias_step_scale = self._variable("bias_step_scale", np.zeros(outputs))
        is_untrained = node.name in constraints.untrained
        self._step = _UNTRAINED_STEP if is_untrained else 1
        is_frozen = constraints.freeze_depthwise and node.kind == "DepthwiseConv2D"
        is_frozen &= not is_untrained
        self.kernel_change = self._variable("kernel_change", np.zeros(kernel.shape), not is_frozen)
        self.bias_change = self._variable("bias_change", np.zeros(outputs), trainable=True)
        self.built = True

    def call(self, x: Any) -> Any:
        node = self._node
        kernel, bias = (ops.cast(weight, self.compute_dtype) for weight in self.current_weights())
        if node.kind == "Dense":
            return ops.matmul(x, kernel) + bias
        if _is_pointwise(node):
            # As a matrix product, its gradients take half of the time.
            rows = ops.matmul(ops.reshape(x, (-1, x.shape[-1])), ops.squeeze(kernel, (0, 1)))
            return ops.reshape(rows + bias, (-1, *x.shape[1:-1], bias.shape[0]))
        convolve = ops.depthwise_conv if node.kind == "DepthwiseConv2D" else ops.conv
        geometry = {key: node.config[key] for key in ("strides", "padding", "dilation_rate")}
        return convolve(x, kernel, **geometry) + bias

    def compute_output_shape(self, shape: tuple[int | None, ...]) -> tuple[int | None, ...]:
        """Without this, Keras would trace every layer once more, only to find its shape."""
        return (shape[0], *self._node.spatial, self.start_bias.shape[0])

    def current_weights(self) -> tuple[Any, Any]:
        """Return the kernel and the bias, with the learned change and the constraints applied."""
        matrix_shape = (-1, self.start_bias.shape[0])
        change = self.kernel_change * self.kernel_step_scale
        if self.name in self._constraints.clustered:
            change *= 0
        elif self._constraints.keep_zeros:
            change = ops.where(ops.equal(self.start_kernel, 0), 0.0, change)
        kernel = self.start_kernel + change
        if self._constraints.round_to_int8:
            columns = ops.reshape(kernel, matrix_shape)
            step = ops.maximum(ops.max(ops.abs(columns), axis=0), 1e-30) / 127
            rounded = ops.reshape(ops.round(columns / step) * step, kernel.shape)
            # The straight-through estimator: gradients pass as if nothing were rounded.
            kernel += ops.stop_gradient(rounded - kernel)
        # The bias takes back what the kernel's change does to an average input.
        drift = ops.reshape((kernel - self.start_kernel) * self.input_mean, matrix_shape)
        return kernel, self.start_bias + self.bias_change * self.bias_step_scale - ops.sum(
            drift, axis=0
        )

    def init_step_scales(self, input_mean: Array, input_std: Array, output_std: Array) -> None:
        """Set the size of a step from the statistics of each input and output channel."""
        node = self._node
        shape = self.start_kernel.shape
        # Channels that hardly vary on the sample would otherwise get huge steps.
        input_std = np.sqrt(input_std**2 + np.mean(input_std**2) / 2 + 1e-12)
        if self._step > 1:  # its output does not yet have the size that it will have
            output_std = np.full_like(output_std, self._step)
        fan_in = math.prod(shape) / len(output_std)
        by_output = output_std.reshape(shape[-2:] if node.kind == "DepthwiseConv2D" else -1)
        self.input_mean.assign(broadcast_to_kernel(node, input_mean))
        self.kernel_step_scale.assign(
            by_output / broadcast_to_kernel(node, input_std) / math.sqrt(fan_in)
        )
        self.bias_step_scale.assign(output_std)

    def _variable(self, name: str, value: Any, trainable: bool = False) -> Any:
        variable = self.add_weight(
            shape=value.shape, initializer="zeros", trainable=trainable, autocast=False, name=name
        )
        variable.assign(value)
        return variable


def _is_pointwise(node: Node) -> bool:
    if node.kind != "Conv2D" or node.config.get("groups", 1) > 1:
        return False
    return (*node.config["kernel_size"], *node.config["strides"]) == (1, 1, 1, 1)


def finetune_model(
    graph: Graph,
    names: Collection[str],
    dtype_policy: str = "float32",
    constraints: KernelConstraints = KernelConstraints(),
) -> keras.Model:
    """Build a model in which only the named layers learn. Call `init_step_scales` on it next."""
    model = graph.build(
        dtype_policy,
        replace=lambda node, dtype: (
            FineTuneLayer(node, constraints, dtype) if node.name in names else None
        ),
    )
    for layer in model.layers:
        layer.trainable = isinstance(layer, FineTuneLayer)
    return model


def init_step_scales(model: keras.Model, train: Samples, seed: int) -> None:
    """Measure each `FineTuneLayer`'s input and output on some photos, and set its step size."""
    layers = [layer for layer in model.layers if isinstance(layer, FineTuneLayer)]
    tensors = [tensor for layer in layers for tensor in (layer.input, layer.output)]
    moments = channel_moments(model, tensors, train.balanced_sample(_PHOTOS_FOR_STEP_SCALES, seed))
    for layer, of_input, of_output in zip(layers, moments[::2], moments[1::2], strict=True):
        input_mean, input_std = of_input
        _, output_std = of_output
        layer.init_step_scales(input_mean, input_std, output_std)


def finetuned_graph(graph: Graph, model: keras.Model) -> Graph:
    """Return a copy of `graph` with the weights that `model` has learned."""
    tuned = graph.copy()
    for layer in model.layers:
        if isinstance(layer, FineTuneLayer):
            kernel, bias = map(ops.convert_to_numpy, layer.current_weights())
            node = tuned[layer.name]
            node.config["use_bias"] = True
            node.weights = {"kernel": kernel, "bias": bias}
    return tuned
