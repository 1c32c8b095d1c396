"""Run a graph one node at a time, so that a caller can look at, or change, each in turn."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
from keras import ops

from edgecnn.graph.graph import Array, Graph, Node, as_function
from edgecnn.runtime.preprocessing import Pixels


class Executor:
    """Runs a graph eagerly. It keeps the outputs, and other tensors until their last reader."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._functions: dict[str, Callable[[list[Any]], Any]] = {}

    def start(self, pixels: Pixels) -> None:
        """Begin with a new batch of (photos, height, width, 3) pixels."""
        self._values = {self._graph.input_name: ops.convert_to_tensor(pixels.astype(np.float32))}
        self._readers = Counter(name for node in self._graph.nodes for name in node.inputs)
        self._readers.update(self._graph.outputs.values())

    def value(self, tensor: str) -> Array:
        """Return a tensor that has been computed and is still held."""
        values: Array = ops.convert_to_numpy(self._values[tensor])
        return values

    def trial(self, node: Node) -> Array:
        """Compute the node's output with its present weights, and keep nothing."""
        output = as_function(node)([self._values[name] for name in node.inputs])
        values: Array = ops.convert_to_numpy(output)
        return values

    def step(self, node: Node) -> None:
        """Run a node and keep its output. Its weights are read only at its first step."""
        if node.name not in self._functions:
            self._functions[node.name] = as_function(node)
        inputs = [self._values[name] for name in node.inputs]
        self._values[node.name] = self._functions[node.name](inputs)
        for name in node.inputs:
            self._readers[name] -= 1
            if not self._readers[name]:
                del self._values[name]


def photos_in_memory(graph: Graph, at_160_px: int) -> int:
    """Return how many of this graph's photos take the memory that this many do at 160 px."""
    height, width, _ = graph.input_shape
    return max(2, min(512, at_160_px * 160 * 160 // (height * width)))
