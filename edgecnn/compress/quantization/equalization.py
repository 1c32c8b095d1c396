"""Cross-layer equalization (Nagel et al., 2019), driven by activation ranges.

Int8 has one scale for all of a tensor's channels, so they should have similar ranges. A channel
is amplified by the layer that makes it and damped by the layers that read it. That changes no
output as long as only ReLU, pooling, padding, adds and gates lie between.

A swish, x * gate(x), does not scale like that. But x can, if the gate alone gets x back at its
original scale, which costs one more cheap op. That is done for the few that need it most.
"""

import math

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from edgecnn.compress.quantization.lowering import POOLING_AND_PADDING, make_depthwise
from edgecnn.compress.quantization.observer import SIGMOID_RANGE, TensorStats
from edgecnn.compress.quantization.tensors import fixed_ranges
from edgecnn.graph.graph import CONVOLUTIONS, LINEAR_KINDS, Array, Graph, Node
from edgecnn.graph.kernels import scale_inputs, scale_outputs
from edgecnn.graph.names import DERIVED

# A channel that is nearly silent on the calibration photos may not be on others.
_MAX_GAIN = 256
# An ordinary convolution has one scale for the weights of all its inputs, so it pays for the
# damping, and the two share the burden. A depthwise one has a scale for each.
_SHARED_STRENGTH = 0.8
# A channel is sized by the bulk of its values, so that a rare peak does not cost all the others.
_TAIL_QUANTILE = 0.001
_MIN_FRACTION_OF_PEAK = 0.3
# The places tried for the shared range's zero, as the fraction of the range below it.
_FRACTIONS_BELOW_ZERO = (0.001, 0.03, 0.1, 0.2, 0.35, 0.5, 0.7)
# A swish gets an extra op if its error is at least this fraction of the logits' variance.
_ERROR_WORTH_AN_OP = 0.0002
# The most that those ops may add to the values that one inference computes.
_MAX_EXTRA_WORK = 0.2


def equalize(graph: Graph, stats: dict[str, TensorStats], output_variance: float) -> None:
    """Rescale the channels of a lowered graph in place, and update `stats` to match."""
    _separate_worst_gates(graph, stats, _ERROR_WORTH_AN_OP * output_variance)
    for tensors in _scalable_groups(graph):
        readers = [node for node in graph.of_kind(*LINEAR_KINDS) if node.inputs[0] in tensors]
        observed = sorted(tensors & stats.keys())
        widths = np.max([_relative_channel_widths(stats[name]) for name in observed], axis=0)
        depthwise_only = all(node.kind == "DepthwiseConv2D" for node in readers)
        strength = 1 if depthwise_only else _SHARED_STRENGTH
        gain = np.maximum(widths, 1 / _MAX_GAIN) ** -strength
        for node in graph.of_kind(*LINEAR_KINDS):
            if node.name in tensors:
                scale_outputs(node, gain)
        for node in readers:
            scale_inputs(node, 1 / gain)
        for name in observed:
            stats[name] = stats[name].scaled(gain)


def _separate_worst_gates(graph: Graph, stats: dict[str, TensorStats], min_error: float) -> None:
    """Put a depthwise op before the worst swishes' gates, where it can undo a channel's gain."""

    def value_count(name: str) -> int:
        return math.prod(graph[name].spatial) * len(stats[name].sensitivity)

    budget = _MAX_EXTRA_WORK * sum(map(value_count, stats))
    for error, layer, gate in _swishes_by_error(graph, stats):
        is_hard = gate.kind == "Rescaling"
        cost = value_count(layer) / 3 if is_hard else value_count(layer)
        if error < min_error or cost > budget:
            continue
        budget -= cost
        ones = np.ones_like(stats[layer].sensitivity)
        if is_hard:  # the op that adds a hard sigmoid's 3 can do the scaling too
            make_depthwise(gate, ones, 3 * ones)
        else:
            unscale = graph.insert_before(gate, "unscale", "DepthwiseConv2D")
            make_depthwise(unscale, ones, 0 * ones)
            # A sigmoid's slope is at most a quarter.
            sensitivity = (stats[gate.name].sensitivity / 16).astype(np.float32)
            stats[unscale.name] = TensorStats.of(
                stats[layer].observation, sensitivity, SIGMOID_RANGE
            )


def _swishes_by_error(graph: Graph, stats: dict[str, TensorStats]) -> list[tuple[float, str, Node]]:
    """List each swish's int8 error, the layer before it and its gate's first node, worst first."""
    swishes = []
    for layer in graph.of_kind(*CONVOLUTIONS):
        readers = graph.consumers(layer.name)
        if len(readers) != 2:
            continue
        gate, product = readers
        if gate.name.startswith(f"{product.name}{DERIVED}gate"):
            tensors = [stats[name] for name in (layer.name, product.name) if name in stats]
            error = sum(tensor.error(tensor.mse_range()) for tensor in tensors)
            swishes.append((error, layer.name, gate))
    return sorted(swishes, key=lambda swish: -swish[0])


def _relative_channel_widths(stats: TensorStats) -> Array:
    """Measure how wide a range each channel needs, as a fraction of the widest channel's."""
    observation = stats.observation
    lows, highs = np.quantile(observation.values, (_TAIL_QUANTILE, 1 - _TAIL_QUANTILE), axis=0)
    below_zero = np.maximum(-lows, -_MIN_FRACTION_OF_PEAK * observation.low)
    above_zero = np.maximum(highs, _MIN_FRACTION_OF_PEAK * observation.high)
    options = [
        np.maximum(below_zero / fraction, above_zero / (1 - fraction))
        for fraction in _FRACTIONS_BELOW_ZERO
    ]
    widths: Array = min(options, key=lambda option: float(stats.sensitivity @ option**2))
    return (widths / max(float(widths.max()), 1e-12)).astype(np.float32)


def _scalable_groups(graph: Graph) -> list[set[str]]:
    """Find the sets of tensors that can be scaled, if all of a set are scaled together."""
    groups = DisjointSet([graph.input_name, *(node.name for node in graph.nodes)])
    blocked = {*graph.outputs.values(), *fixed_ranges(graph)}
    for node in graph.nodes:
        if node.kind in LINEAR_KINDS:
            continue
        passed_on = _inputs_that_pass_on_scale(graph, node)
        for name in passed_on:
            groups.merge(node.name, name)
        blocked |= {*node.inputs} - {*passed_on}
        if not passed_on:
            blocked.add(node.name)
    return [group for group in groups.subsets() if not group & blocked]


def _inputs_that_pass_on_scale(graph: Graph, node: Node) -> list[str]:
    if node.kind in (*POOLING_AND_PADDING, "Add") or node.activation == "relu":
        return node.inputs
    if node.kind == "Flatten" and node.inputs[0] != graph.input_name:
        return node.inputs if graph[node.inputs[0]].spatial == (1, 1) else []
    if node.kind == "Multiply":
        gated = [
            name
            for name in node.inputs
            if name == graph.input_name or graph[name].activation not in ("sigmoid", "relu6")
        ]
        return gated if len(gated) == 1 else []
    return []
