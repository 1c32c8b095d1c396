"""A Keras functional model as plain data, so that it can be edited and built again."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import keras
import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float32]

CONVOLUTIONS = ("Conv2D", "DepthwiseConv2D")
LINEAR_KINDS = (*CONVOLUTIONS, "Dense")


@dataclass
class Node:
    name: str
    kind: str  # the layer's class name
    config: dict[str, Any]
    inputs: list[str]
    weights: dict[str, Array] = field(default_factory=dict)


@dataclass
class Graph:
    """One image in, one tensor out. Nodes follow their inputs, and the last is the output."""

    name: str
    input_name: str
    input_shape: tuple[int, ...]
    nodes: list[Node]

    @classmethod
    def from_model(cls, model: keras.Model) -> "Graph":
        source, *layers = model.layers
        producers = {id(layer.output): layer.name for layer in model.layers}
        nodes = []
        for layer in layers:
            config = layer.get_config()
            del config["name"], config["dtype"]
            inputs = [producers[id(tensor)] for tensor in keras.tree.flatten(layer.input)]
            weights = {weight.name: weight.numpy() for weight in layer.weights}
            nodes.append(Node(layer.name, type(layer).__name__, config, inputs, weights))
        return cls(model.name, source.name, tuple(model.input_shape[1:]), nodes)

    def build(
        self,
        dtype_policy: str = "float32",
        replace: Callable[[Node, str], keras.Layer | None] = lambda node, dtype: None,
    ) -> keras.Model:
        """A new model, whose last layer is float32 under any policy.

        `replace` may give a layer of its own for a node, weights included.
        """
        tensors = {self.input_name: keras.Input(self.input_shape, name=self.input_name)}
        for node in self.nodes:
            dtype = "float32" if node is self.nodes[-1] else dtype_policy
            substitute = replace(node, dtype)
            layer = substitute or _empty_layer(node, dtype)
            inputs = [tensors[name] for name in node.inputs]
            tensors[node.name] = layer(inputs if len(inputs) > 1 else inputs[0])
            if substitute is None:
                for weight in layer.weights:
                    weight.assign(node.weights[weight.name])
        return keras.Model(tensors[self.input_name], tensors[self.nodes[-1].name], name=self.name)

    def __getitem__(self, name: str) -> Node:
        return next(node for node in self.nodes if node.name == name)

    def consumers(self, name: str) -> list[Node]:
        return [node for node in self.nodes if name in node.inputs]

    def sole_consumer(self, name: str) -> Node | None:
        consumers = self.consumers(name)
        return consumers[0] if len(consumers) == 1 else None

    def remove(self, node: Node) -> None:
        """Drop a node with one input. Its consumers read that input instead."""
        self._redirect(node.name, node.inputs[0])
        self.nodes = [kept for kept in self.nodes if kept is not node]

    def insert_after(self, producer: str, name: str, kind: str, **config: Any) -> Node:
        """Put a new layer between a node, or the input, and all that reads it."""
        self._redirect(producer, name)
        node = Node(name, kind, config, [producer])
        names = [self.input_name, *(existing.name for existing in self.nodes)]
        self.nodes.insert(names.index(producer), node)
        return node

    def _redirect(self, old: str, new: str) -> None:
        for node in self.consumers(old):
            node.inputs = [new if name == old else name for name in node.inputs]


def _empty_layer(node: Node, dtype: str) -> keras.Layer:
    config = {**node.config, "name": node.name, "dtype": dtype}
    # Random initial values would be overwritten, and drawing them takes seconds.
    config |= dict.fromkeys(config.keys() & {"kernel_initializer", "depthwise_initializer"}, "zeros")
    return getattr(keras.layers, node.kind).from_config(config)
