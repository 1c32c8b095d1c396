"""Give a tensor's channels similar ranges, since int8 has one scale for all of them.

A channel is amplified by the layer that makes it and damped by the layers that read it. That
changes no output as long as only ReLU, pooling, padding, adds and gates lie between.

A swish, x * gate(x), does not scale like that. But x can, if the gate alone gets x back at its
own scale, which costs one more cheap op. That is done for the few that need it most.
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
_MOST_GAIN = 256
# An ordinary convolution has one scale for the weights of all its inputs, so it pays for the
# damping, and the two share the burden. A depthwise one has a scale for each.
_SHARED_STRENGTH = 0.8
# A channel is sized by the bulk of its values, so that a rare peak does not cost all the others.
_TAIL = 0.001
_LEAST_OF_A_PEAK = 0.3
_SHARES_BELOW_ZERO = (0.001, 0.03, 0.1, 0.2, 0.35, 0.5, 0.7)
# The most that separate gates may add to the values that one inference computes.
_EXTRA_WORK = 0.2


def equalize(graph: Graph, evidence: dict[str, TensorStats], worth_an_op: float) -> None:
    """Changes the graph, and the evidence to match. `worth_an_op` is an error in the logits."""
    _separate_worst_gates(graph, evidence, worth_an_op)
    for tensors in _scalable_groups(graph):
        readers = [n for n in graph.of_kind(*LINEAR_KINDS) if n.inputs[0] in tensors]
        known = sorted(tensors & evidence.keys())
        reach = np.max([_relative_reach(evidence[name]) for name in known], axis=0)
        depthwise_only = all(node.kind == "DepthwiseConv2D" for node in readers)
        gain = np.maximum(reach, 1 / _MOST_GAIN) ** -(1 if depthwise_only else _SHARED_STRENGTH)
        for node in graph.of_kind(*LINEAR_KINDS):
            if node.name in tensors:
                scale_outputs(node, gain)
        for node in readers:
            scale_inputs(node, 1 / gain)
        for name in known:
            evidence[name] = evidence[name].scaled(gain)


def _separate_worst_gates(
    graph: Graph, evidence: dict[str, TensorStats], worth_an_op: float
) -> None:
    def size(name: str) -> int:
        return math.prod(graph[name].spatial) * len(evidence[name].sensitivity)

    swishes = []
    for layer in graph.of_kind(*CONVOLUTIONS):
        readers = graph.consumers(layer.name)
        if len(readers) == 2 and readers[0].name.startswith(f"{readers[1].name}{DERIVED}gate"):
            known = [evidence[name] for name in (layer.name, readers[1].name) if name in evidence]
            swishes.append((sum(x.error(x.best_range()) for x in known), layer.name, readers[0]))
    budget = _EXTRA_WORK * sum(map(size, evidence))
    for error, name, gate in sorted(swishes, key=lambda swish: -swish[0]):
        is_hard = gate.kind == "Rescaling"
        cost = size(name) / 3 if is_hard else size(name)
        if error < worth_an_op or cost > budget:
            continue
        budget -= cost
        ones = np.ones_like(evidence[name].sensitivity)
        if is_hard:  # a hard sigmoid's own shift can do the scaling too
            make_depthwise(gate, ones, 3 * ones)
        else:
            unscale = graph.insert_before(gate, "unscale", "DepthwiseConv2D")
            make_depthwise(unscale, ones, 0 * ones)
            # A sigmoid's slope is at most a quarter.
            sensitivity = (evidence[gate.name].sensitivity / 16).astype(np.float32)
            evidence[unscale.name] = TensorStats.of(
                evidence[name].observation, sensitivity, SIGMOID_RANGE
            )


def _relative_reach(evidence: TensorStats) -> Array:
    """How much of a shared range each channel needs, with that range's zero at its best place."""
    seen = evidence.observation
    lows, highs = np.quantile(seen.values, (_TAIL, 1 - _TAIL), axis=0)
    below = np.maximum(-lows, -_LEAST_OF_A_PEAK * seen.low)
    above = np.maximum(highs, _LEAST_OF_A_PEAK * seen.high)
    reaches = [np.maximum(below / share, above / (1 - share)) for share in _SHARES_BELOW_ZERO]
    reach: Array = min(reaches, key=lambda reach: float(evidence.sensitivity @ reach**2))
    return (reach / max(float(reach.max()), 1e-12)).astype(np.float32)


def _scalable_groups(graph: Graph) -> list[set[str]]:
    """Sets of tensors that can be scaled, if all of a set are scaled together."""
    groups = DisjointSet([graph.input_name, *(node.name for node in graph.nodes)])
    blocked = {*graph.outputs.values(), *fixed_ranges(graph)}
    for node in graph.nodes:
        if node.kind in LINEAR_KINDS:
            continue
        passed = _passed_on(graph, node)
        for name in passed:
            groups.merge(node.name, name)
        blocked |= {*node.inputs} - {*passed}
        if not passed:
            blocked.add(node.name)
    return [group for group in groups.subsets() if not group & blocked]


def _passed_on(graph: Graph, node: Node) -> list[str]:
    """The inputs whose scale becomes the node's own."""
    if node.kind in (*POOLING_AND_PADDING, "Add") or node.activation == "relu":
        return node.inputs
    if node.kind == "Flatten" and node.inputs[0] != graph.input_name:
        return node.inputs if graph[node.inputs[0]].spatial == (1, 1) else []
    if node.kind == "Multiply":
        gates = ("sigmoid", "relu6")
        gated = [
            n for n in node.inputs if n == graph.input_name or graph[n].activation not in gates
        ]
        return gated if len(gated) == 1 else []
    return []
