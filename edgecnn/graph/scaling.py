"""The same network, cut short or for another size of picture."""

from dataclasses import replace

import numpy as np

from edgecnn.graph.from_keras import read_graph
from edgecnn.graph.graph import CONVOLUTIONS, Graph, Node
from edgecnn.graph.kernels import output_count
from edgecnn.runtime.errors import InputError


def truncate_depth(graph: Graph, depth: float) -> Graph:
    """At most this share of the convolutions, then pooling and a new, untrained last layer."""
    if depth == 1:
        return graph
    convolutions = graph.of_kind(*CONVOLUTIONS)
    allowed = convolutions[: max(1, int(depth * len(convolutions)))]
    # A block's wide inside tells a linear head far more than its narrow output does.
    ends = [(c, end) for c in allowed if c.kind == "Conv2D" and (end := _activation_of(graph, c))]
    if not ends:
        raise InputError(f"A depth of {depth:g} leaves nothing of {graph.name}. Raise it.")
    last, end = ends[-1]
    old_head = graph.output_node
    shape, bound = (output_count(last), output_count(old_head)), output_count(last) ** -0.5
    kernel = np.random.default_rng(0).uniform(-bound, bound, shape).astype(np.float32)
    pool = Node("features", "GlobalAveragePooling2D", {"keepdims": False}, [end.name])
    head = replace(old_head, inputs=[pool.name], weights=old_head.weights | {"kernel": kernel})
    backbone = graph.subgraph({"features": end.name})
    return replace(graph, nodes=[*backbone.nodes, pool, head]).copy()


def with_input_size(graph: Graph, size: int) -> Graph:
    """For a network that ends in global pooling."""
    return read_graph(replace(graph, input_shape=(size, size, 3)).build())


def _activation_of(graph: Graph, conv: Node) -> Node | None:
    """That gives its feature map, after any BatchNorm and shortcut. Squeeze-and-excite has none."""
    node = graph.sole_consumer(conv.name)
    while node and node.kind in ("BatchNormalization", "Add"):
        node = graph.sole_consumer(node.name)
    is_map = ".se." not in conv.name and conv.inputs != ["pool"]
    return node if node and node.activation and is_map else None
