"""Read any functional or sequential Keras model into a flat `Graph`."""

import itertools
import math
import re
import zipfile
from pathlib import Path
from typing import Any

import keras

from edgecnn.graph.graph import Call, Graph, Node, Slot
from edgecnn.graph.names import DERIVED
from edgecnn.graph.position_layers import TABLE_LAYERS
from edgecnn.runtime.errors import InputError

_PLAIN_CALL_OPTIONS = {"training", "mask"}


def load_keras(path: Path) -> keras.Model:
    """Load a .keras file in safe mode, so that it cannot run code."""
    if not zipfile.is_zipfile(path):
        raise InputError(
            f"{path} is missing, truncated, or not a .keras or .h5 file. "
            'Save the model with `model.save("model.keras")`.'
        )
    return load_safely(path, name=path)


def load_safely(path: Path, name: Path) -> keras.Model:
    """Load any file that Keras reads, in safe mode. Messages call it `name`."""
    try:
        return keras.saving.load_model(path, compile=False, safe_mode=True)
    except Exception as error:  # Keras raises many kinds, and wraps them in others
        if "TFOpLambda" in str(error):
            raise InputError(
                f"{name} calls TensorFlow's own ops, as `preprocess_input` does, which Keras 3 "
                "cannot load. Use a Rescaling layer in their place, or give a float .tflite."
            ) from error
        if "safe_mode" in str(error) or "Lambda" in str(error):
            raise InputError(
                f"{name} holds Python code, as a Lambda layer does, and edgecnn loads models in "
                "safe mode. Write that step with Keras's own layers or ops."
            ) from error
        cause = str(error).strip().partition("\n")[0].partition(". ")[0][:200]
        raise InputError(
            f"Cannot load {name}: {cause}. It must be a model of Keras's own layers."
        ) from error


def read_graph(model: keras.Model, input_shape: tuple[int, ...] | None = None) -> Graph:
    """Read a Keras model into a flat graph, opening up any nested models.

    Layers keep their names, unless two would share one. Outputs are named by their keys if the
    model returns a dict, and after their layers otherwise.
    """
    [image] = model.inputs
    reader = _Reader(model.name, input_shape or tuple(image.shape[1:]))
    tensors = reader.read(model, [reader.graph.input_name])
    names = tensors
    returned = _functional(model).output
    if isinstance(returned, dict) and len(returned) == len(tensors):
        # Keras lists a dict's outputs in the order in which it flattens that kind of dict.
        names = keras.tree.flatten(type(returned)((key, key) for key in returned))
    reader.graph.outputs = dict(zip(names, tensors, strict=True))
    return reader.graph


def _functional(model: keras.Model) -> Any:
    # Keras has no public way to walk a model's calls, ops as well as layers.
    functional = model._functional if isinstance(model, keras.Sequential) else model
    if not hasattr(functional, "_nodes_by_depth"):
        raise InputError(
            f"{model.name!r} is a subclassed model, whose layers cannot be traced. "
            "Build it with the functional or sequential API."
        )
    return functional


class _Reader:
    """Appends a model's layers to one graph, recursing into the models inside it."""

    def __init__(self, name: str, input_shape: tuple[int, ...]) -> None:
        self.graph = Graph(_safe_name(name), "image", input_shape, nodes=[], outputs={})
        self._taken = {self.graph.input_name}

    def read(self, model: keras.Model, inputs: list[str]) -> list[str]:
        """Add a model that reads these tensors, and return the tensors that it puts out."""
        functional = _functional(model)
        names = dict(zip(map(id, functional.inputs), inputs, strict=True))
        for depth in sorted(functional._nodes_by_depth, reverse=True):
            for call in functional._nodes_by_depth[depth]:
                if not call.operation or call.is_input:
                    continue
                sources = [names[id(tensor)] for tensor in call.input_tensors]
                if isinstance(call.operation, keras.Model):
                    outputs = self.read(call.operation, sources)
                else:
                    outputs = [self._add_node(call, sources, n) for n in range(len(call.outputs))]
                names.update(zip(map(id, call.outputs), outputs, strict=True))
        return [names[id(tensor)] for tensor in functional.outputs]

    def _add_node(self, call: Any, sources: list[str], output: int) -> str:
        name = self._unique_name(_safe_name(call.operation.name))
        *spatial, channels = call.outputs[output].shape[1:] or (0,)
        kind = type(call.operation).__name__
        node = Node(name, kind, {}, sources, spatial=tuple(spatial), channels=channels)
        if _is_plain_layer(call):
            _read_layer(node, call.operation)
        else:
            _read_call(node, call, output)
        self.graph.nodes.append(node)
        return name

    def _unique_name(self, name: str) -> str:
        unique = name
        numbers = itertools.count(2)
        while unique in self._taken:
            unique = f"{name}{DERIVED}{next(numbers)}"
        self._taken.add(unique)
        return unique


def _read_layer(node: Node, layer: keras.Layer) -> None:
    for key, value in layer.get_config().items():
        if key not in ("name", "dtype"):
            # Keras's tracked lists cannot be sent to the converter's process.
            node.config[key] = list(value) if isinstance(value, list) else value
    node.weights = {weight.name: weight.numpy() for weight in layer.weights}


def _read_call(node: Node, call: Any, output: int) -> None:
    """Record an operation whole, with the arguments that it was called with."""
    operation = call.operation
    positions = itertools.count()
    args, kwargs = keras.tree.map_structure(
        lambda value: Slot(next(positions)) if keras.backend.is_keras_tensor(value) else value,
        (call.arguments.args, call.arguments.kwargs),
    )
    serialised = keras.saving.serialize_keras_object(operation)
    serialised["config"]["name"] = node.name
    serialised.pop("build_config", None)
    node.call = Call(serialised, args, kwargs, output)
    weights = getattr(operation, "weights", [])
    node.weights = {str(position): weight.numpy() for position, weight in enumerate(weights)}
    if not isinstance(operation, keras.Layer):
        node.kind = f"ops.{node.kind}"
    if node.kind == "ops.Matmul":
        inner_size = call.arguments.args[0].shape[-1]
        node.config["macs"] = math.prod(node.spatial) * node.channels * inner_size


def _is_plain_layer(call: Any) -> bool:
    """Return whether this is a stock layer without inner layers, called on its inputs alone."""
    layer = call.operation
    arguments = call.arguments
    kind = type(layer).__name__
    return (
        getattr(keras.layers, kind, TABLE_LAYERS.get(kind)) is type(layer)
        and len(call.outputs) == len(arguments.args) == 1
        and arguments.kwargs.keys() <= _PLAIN_CALL_OPTIONS
        and all(map(keras.backend.is_keras_tensor, keras.tree.flatten(arguments.args)))
        and len(keras.tree.flatten(arguments.args)) == len(call.input_tensors)
        and len({weight.name for weight in layer.weights}) == len(layer.weights)
    )


def _safe_name(name: str) -> str:
    """Replace the characters that Keras allows in a name and TensorFlow does not."""
    return re.sub(r"^[^A-Za-z0-9]|[^\w.-]", "x", name, flags=re.ASCII)
