"""A Keras functional model as plain data, so that it can be edited and built again."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import keras
import numpy as np
from numpy.typing import NDArray

from edgecnn.graph.names import DERIVED
from edgecnn.graph.quantization_layers import CUSTOM_LAYERS

Array: TypeAlias = NDArray[np.float32]

CONVOLUTIONS = ("Conv2D", "DepthwiseConv2D")
LINEAR_KINDS = (*CONVOLUTIONS, "Dense")


@dataclass(frozen=True)
class Slot:
    """A placeholder for one of a node's inputs, among a call's arguments."""

    position: int


@dataclass(frozen=True)
class Call:
    """What it takes to repeat an op, or a layer that takes more than its input tensors."""

    operation: dict[str, Any]  # serialised
    args: Any
    kwargs: dict[str, Any]
    output: int  # which of the operation's results the node stands for


@dataclass(eq=False)
class Node:
    """One layer or op, with its configuration and its weights. It makes one tensor."""

    name: str
    kind: str  # the layer's class name
    config: dict[str, Any]
    inputs: list[str]  # the names of the tensors that it reads
    weights: dict[str, Array] = field(default_factory=dict)
    spatial: tuple[int, ...] = ()  # the output's axes between batch and channels
    call: Call | None = None
    channels: int = 0  # of the output, when the graph was read

    @property
    def activation(self) -> str | None:
        """The function's name, if the node is an activation layer."""
        return self.config["activation"] if self.kind == "Activation" else None

    @property
    def macs(self) -> int:
        """The multiply-accumulates for one image."""
        if self.kind not in LINEAR_KINDS:
            return int(self.config.get("macs", 0))
        return self.weights["kernel"].size * math.prod(self.spatial)


@dataclass
class Graph:
    """A network with one image as its input, and one or more named outputs.

    Each node makes one tensor, which goes by the node's name. Nodes follow their inputs.
    """

    name: str
    input_name: str
    input_shape: tuple[int, ...]
    nodes: list[Node]
    # The tensor behind each output's name. Edits may change the tensor, but never the name.
    outputs: dict[str, str]

    @property
    def output_node(self) -> Node:
        """The node that makes the only output, for code that can handle no more than one."""
        if len(self.outputs) != 1:
            raise ValueError(f"{self.name} has the outputs {list(self.outputs)}, and not just one.")
        [tensor] = self.outputs.values()
        return self[tensor]

    def is_output(self, tensor: str) -> bool:
        return tensor in self.outputs.values()

    @property
    def macs(self) -> int:
        return sum(node.macs for node in self.nodes)

    @property
    def parameters(self) -> int:
        return sum(weight.size for node in self.nodes for weight in node.weights.values())

    def copy(self) -> "Graph":
        return copy.deepcopy(self)

    def build(
        self,
        dtype_policy: str = "float32",
        replace: Callable[[Node, str], Callable[..., Any] | None] = lambda node, dtype: None,
    ) -> keras.Model:
        """Build a new Keras model, whose output layers are float32 under any policy.

        The model returns a tensor if the graph has one output, and a dict by name otherwise.
        `replace` may give a different layer for a node, weights included.
        """
        tensors = {self.input_name: keras.Input(self.input_shape, name=self.input_name)}
        for node in self.nodes:
            dtype = "float32" if self.is_output(node.name) else dtype_policy
            inputs = [tensors[name] for name in node.inputs]
            substitute = replace(node, dtype)
            if substitute:
                tensors[node.name] = substitute(*inputs)
            else:
                tensors[node.name] = as_function(node, dtype)(inputs)
        named = {name: tensors[tensor] for name, tensor in self.outputs.items()}
        outputs = named if len(named) > 1 else next(iter(named.values()))
        return keras.Model(tensors[self.input_name], outputs, name=self.name)

    def subgraph(self, outputs: dict[str, str]) -> "Graph":
        """Return a copy with these outputs, and only the nodes that they depend on."""
        needed = set(outputs.values())
        for node in reversed(self.nodes):
            if node.name in needed:
                needed.update(node.inputs)
        nodes = [node for node in self.nodes if node.name in needed]
        return Graph(self.name, self.input_name, self.input_shape, nodes, outputs).copy()

    def __getitem__(self, name: str) -> Node:
        return next(node for node in self.nodes if node.name == name)

    def of_kind(self, *kinds: str) -> list[Node]:
        """Return the nodes of these kinds, in order."""
        return [node for node in self.nodes if node.kind in kinds]

    def producer(self, node: Node) -> Node | None:
        """Return the node that makes this one's first input, if nothing else depends on it."""
        name = node.inputs[0]
        return self[name] if name != self.input_name and self.sole_consumer(name) is node else None

    def consumers(self, name: str) -> list[Node]:
        """Return the nodes that read a tensor."""
        return [node for node in self.nodes if name in node.inputs]

    def sole_consumer(self, name: str) -> Node | None:
        """Return the one node that reads a tensor, if nothing else depends on its values."""
        consumers = self.consumers(name)
        return consumers[0] if len(consumers) == 1 and not self.is_output(name) else None

    def remove(self, node: Node) -> None:
        """Drop a node with one input. Its consumers and outputs use that input instead."""
        self._redirect(node.name, node.inputs[0])
        self.nodes.remove(node)

    def insert_after(self, producer: str, name: str, kind: str, **config: Any) -> Node:
        """Put a new layer between a node, or the input, and all its consumers and outputs."""
        self._redirect(producer, name)
        is_input = producer == self.input_name
        spatial = self.input_shape[:-1] if is_input else self[producer].spatial
        node = Node(name, kind, config, [producer], spatial=spatial)
        self.nodes.insert(0 if is_input else self.nodes.index(self[producer]) + 1, node)
        return node

    def insert_before(self, consumer: Node, part: str, kind: str, **config: Any) -> Node:
        """Put a new layer on a node's first input, for that node alone."""
        name = f"{consumer.name}{DERIVED}{part}"
        node = Node(name, kind, config, consumer.inputs[:1], spatial=consumer.spatial)
        consumer.inputs = [name, *consumer.inputs[1:]]
        self.nodes.insert(self.nodes.index(consumer), node)
        return node

    def _redirect(self, old: str, new: str) -> None:
        for node in self.consumers(old):
            node.inputs = [new if name == old else name for name in node.inputs]
        self.outputs = {
            name: new if tensor == old else tensor for name, tensor in self.outputs.items()
        }


def as_function(node: Node, dtype: str = "float32") -> Callable[[list[Any]], Any]:
    """Turn a node into a function of its inputs, which may be symbolic or real tensors."""
    if node.call:
        operation = keras.saving.deserialize_keras_object(copy.deepcopy(node.call.operation))
    else:
        config = {**node.config, "name": node.name, "dtype": dtype}
        # Random initial values would be overwritten, and drawing them takes seconds.
        for key in config.keys() & {"kernel_initializer", "depthwise_initializer"}:
            config[key] = "zeros"
        layer_class = CUSTOM_LAYERS.get(node.kind) or getattr(keras.layers, node.kind)
        operation = layer_class.from_config(config)

    def call(inputs: list[Any]) -> Any:
        if node.call is None:
            return operation(inputs if len(inputs) > 1 else inputs[0])
        args, kwargs = keras.tree.map_structure(
            lambda value: inputs[value.position] if isinstance(value, Slot) else value,
            (node.call.args, node.call.kwargs),
        )
        return keras.tree.flatten(operation(*args, **kwargs))[node.call.output]

    loaded = not node.weights

    def load_and_call(inputs: list[Any]) -> Any:
        nonlocal loaded
        if loaded:
            return call(inputs)
        # A layer has no weights until it has seen the shapes of its inputs.
        symbolic = keras.backend.is_keras_tensor(inputs[0])
        output = call(inputs if symbolic else [keras.KerasTensor(tuple(x.shape)) for x in inputs])
        for position, weight in enumerate(operation.weights):
            weight.assign(node.weights[str(position) if node.call else weight.name])
        loaded = True
        return output if symbolic else call(inputs)

    return load_and_call
