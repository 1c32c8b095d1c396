"""Bring anyone's Keras classifier to edgecnn's form: raw RGB pixels in, logits out."""

import keras
import numpy as np

from edgecnn.data.samples import Samples
from edgecnn.graph.fold import make_rescaling
from edgecnn.graph.from_keras import read_graph
from edgecnn.graph.graph import Array, Graph
from edgecnn.graph.names import DERIVED
from edgecnn.graph.simplify import simplify
from edgecnn.runtime.card import RAW_PIXELS, PixelRange
from edgecnn.runtime.errors import InputError
from edgecnn.runtime.interpreter import GREY_WEIGHTS
from edgecnn.tasks.statistics import paired_drop_interval
from edgecnn.training.inference import predict

_USUAL_RANGES = ((0.0, 1.0), (-1.0, 1.0))


def logits_graph(model: keras.Model, size: int | None = None) -> Graph:
    """Flat and simplified, without the last softmax or sigmoid."""
    graph = read_graph(model, _input_shape(model, size))
    if any(node.config.get("data_format") == "channels_first" for node in graph.nodes):
        raise InputError(f"{model.name!r} is channels-first. Build it channels-last, as TFLite is.")
    simplify(graph)
    tail = graph.output_node
    if tail.kind in ("Flatten", "Reshape") and graph[tail.inputs[0]].activation == "softmax":
        tail = graph[tail.inputs[0]]
    if tail.activation in ("softmax", "log_softmax", "sigmoid"):
        graph.remove(tail)
    if model.outputs[0].shape[-1] == 1:
        _give_two_logits(graph)
    if graph.input_shape[-1] == 1:
        graph.input_shape = (*graph.input_shape[:2], 3)
        grey = graph.insert_after(graph.input_name, f"image{DERIVED}grey", "Conv2D", filters=1)
        grey.config |= dict.fromkeys(("kernel_size", "strides", "dilation_rate"), (1, 1))
        grey.config |= {"padding": "valid", "groups": 1, "activation": "linear", "use_bias": False}
        grey.weights["kernel"] = GREY_WEIGHTS.astype(np.float32).reshape(1, 1, 3, 1)
    return graph


def with_raw_pixel_input(graph: Graph, pixel_range: PixelRange) -> Graph:
    graph = graph.copy()
    if pixel_range != RAW_PIXELS:
        low, high = pixel_range
        scaling = graph.insert_after(graph.input_name, f"image{DERIVED}range", "Rescaling")
        make_rescaling(scaling, (high - low) / 255, low)
        simplify(graph)
    return graph


def check_pixel_range(graph: Graph, photos: Samples) -> None:
    """With no word from the user, raw pixels are assumed, unless the photos show otherwise."""

    def right(pixel_range: PixelRange) -> Array:
        logits = predict(with_raw_pixel_input(graph, pixel_range).build(), photos)
        return np.asarray(logits.argmax(axis=1) == photos.targets)

    raw = right(RAW_PIXELS)
    if raw.mean() > 0.9:
        return
    (low, high), other = max(((r, right(r)) for r in _USUAL_RANGES), key=lambda x: x[1].mean())
    lost, gained = int((other > raw).sum()), int((raw > other).sum())
    if paired_drop_interval(lost, gained, len(photos), confidence=0.99)[0] > 0:
        raise InputError(
            f"The model scores {raw.mean():.0%} on pixels of 0 to 255 and {other.mean():.0%} on "
            f"{low:g} to {high:g}. Give the range that it was trained on, such as "
            f"--pixel-range {low:g},{high:g}."
        )


def _input_shape(model: keras.Model, size: int | None) -> tuple[int, ...]:
    inputs, outputs = getattr(model, "inputs", None), getattr(model, "outputs", None)
    if not inputs or not outputs:
        raise InputError(
            f"{model.name!r} has no graph of layers. Build it with the functional API, or as a "
            "Sequential that starts with keras.Input."
        )
    shapes = [[tuple(x.shape[1:]) for x in side] for side in (inputs, outputs)]
    if [[len(shape) for shape in side] for side in shapes] != [[3], [1]] or shapes[0][0][2] not in (
        1,
        3,
    ):
        raise InputError(
            f"{model.name!r} takes {shapes[0]} and puts out {shapes[1]}. A classifier takes one "
            "(height, width, 3) image and puts out one score for each class."
        )
    height, width, channels = shapes[0][0]
    if height and width:
        if size and (height, width) != (size, size):
            raise InputError(f"{model.name!r} takes only {height}×{width} pixels. Drop --size.")
        return height, width, channels
    if size is None:
        raise InputError(
            f"{model.name!r} takes any size. Give the one it was trained at as --size."
        )
    return size, size, channels


def _give_two_logits(graph: Graph) -> None:
    """One sigmoid output z means the same as a softmax over (-z/2, z/2)."""
    last = graph.output_node.name
    both = graph.insert_after(last, f"{last}{DERIVED}both", "Dense", units=2)
    both.config |= {"use_bias": False, "activation": "linear"}
    both.weights["kernel"] = np.array([[-0.5, 0.5]], np.float32)
