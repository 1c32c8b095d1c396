"""Scale a network's depth or its input resolution."""

from dataclasses import replace

import numpy as np

from edgecnn.graph.from_keras import read_graph
from edgecnn.graph.graph import CONVOLUTIONS, Graph, Node
from edgecnn.graph.kernels import output_count
from edgecnn.runtime.errors import InputError
from edgecnn.settings import input_sides


def truncate_depth(graph: Graph, depth: float) -> Graph:
    """Keep at most this share of a classifier's convolutions, then pool into an untrained head."""
    if depth == 1:
        return graph
    convolutions = graph.of_kind(*CONVOLUTIONS)
    allowed = convolutions[: max(1, int(depth * len(convolutions)))]
    # A block's wide inside tells a linear head far more than its narrow output does.
    candidates = [conv for conv in allowed if conv.kind == "Conv2D" and _feature_map(graph, conv)]
    if not candidates:
        raise InputError(f"A depth of {depth:g} leaves nothing of {graph.name}. Raise it.")
    last = candidates[-1]
    end = _feature_map(graph, last)
    assert end
    old_head = graph.output_node
    shape = (output_count(last), output_count(old_head))
    bound = output_count(last) ** -0.5
    kernel = np.random.default_rng(0).uniform(-bound, bound, shape).astype(np.float32)
    pool = Node("features", "GlobalAveragePooling2D", {"keepdims": False}, [end.name])
    head = replace(old_head, inputs=[pool.name], weights=old_head.weights | {"kernel": kernel})
    backbone = graph.subgraph({"features": end.name})
    return replace(graph, nodes=[*backbone.nodes, pool, head]).copy()


def with_input_size(graph: Graph, size: int, aspect: float | None = None) -> Graph:
    """Return the graph for inputs of another size. No dense layer may read a whole feature map."""
    width, height = input_sides(size, aspect)
    return read_graph(replace(graph, input_shape=(height, width, 3)).build())


def _feature_map(graph: Graph, conv: Node) -> Node | None:
    """Return the activation that follows a convolution, after any BatchNorm and shortcut.

    A convolution on pooled values, as in squeeze-and-excite, makes no feature map.
    """
    node = graph.sole_consumer(conv.name)
    while node and node.kind in ("BatchNormalization", "Add"):
        node = graph.sole_consumer(node.name)
    is_map = ".se." not in conv.name and conv.inputs != ["pool"]
    return node if node and node.activation and is_map else None
