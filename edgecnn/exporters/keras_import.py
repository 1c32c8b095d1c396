"""Import any Keras classifier into the form that export starts from: raw pixels to logits."""

import keras
import numpy as np

from edgecnn.data.samples import Samples
from edgecnn.graph.fold import make_rescaling
from edgecnn.graph.from_keras import read_graph
from edgecnn.graph.graph import Array, Graph
from edgecnn.graph.names import DERIVED
from edgecnn.graph.simplify import simplify
from edgecnn.runtime.card import CLASSIFICATION, RAW_PIXELS, PixelRange
from edgecnn.runtime.errors import InputError
from edgecnn.runtime.interpreter import GREY_WEIGHTS
from edgecnn.tasks.statistics import paired_drop_interval
from edgecnn.training.inference import predict

_USUAL_RANGES = ((0.0, 1.0), (-1.0, 1.0))


def logits_graph(model: keras.Model, size: int | None = None) -> Graph:
    """Read a model as a simplified graph that takes RGB and gives one logit for each class.

    Its last softmax or sigmoid is removed. `size` is needed if the model takes any size.
    """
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
        _expand_to_two_logits(graph)
    if graph.input_shape[-1] == 1:
        _prepend_rgb_to_grey(graph)
    return graph


def trained_graph(model: keras.Model, task: str) -> Graph:
    """Read a run's model in the same form. A detector's has no last activation to remove."""
    if task == CLASSIFICATION:
        return logits_graph(model)
    graph = read_graph(model)
    simplify(graph)
    return graph


def with_raw_pixel_input(graph: Graph, pixel_range: PixelRange) -> Graph:
    """Return a copy that takes pixels of 0 to 255, of a graph that takes `pixel_range`."""
    graph = graph.copy()
    if pixel_range != RAW_PIXELS:
        low, high = pixel_range
        scaling = graph.insert_after(graph.input_name, f"image{DERIVED}range", "Rescaling")
        make_rescaling(scaling, (high - low) / 255, low)
        simplify(graph)
    return graph


def check_pixel_range(graph: Graph, photos: Samples) -> None:
    """Refuse to assume raw pixels if the model is clearly more accurate on another usual range."""

    def is_correct(pixel_range: PixelRange) -> Array:
        logits = predict(with_raw_pixel_input(graph, pixel_range).build(), photos)
        return np.asarray(logits.argmax(axis=1) == photos.targets)

    raw = is_correct(RAW_PIXELS)
    if raw.mean() > 0.9:
        return
    by_range = {pixel_range: is_correct(pixel_range) for pixel_range in _USUAL_RANGES}
    low, high = max(by_range, key=lambda pixel_range: by_range[pixel_range].mean())
    other = by_range[low, high]
    lost = int((other > raw).sum())
    gained = int((raw > other).sum())
    if paired_drop_interval(lost, gained, len(photos), confidence=0.99)[0] > 0:
        raise InputError(
            f"The model scores {raw.mean():.0%} on pixels of 0 to 255 and {other.mean():.0%} on "
            f"{low:g} to {high:g}. Give the range that it was trained on, such as "
            f"--pixel-range {low:g},{high:g}."
        )


def _input_shape(model: keras.Model, size: int | None) -> tuple[int, ...]:
    inputs = getattr(model, "inputs", None)
    outputs = getattr(model, "outputs", None)
    if not inputs or not outputs:
        raise InputError(
            f"{model.name!r} has no graph of layers. Build it with the functional API, or as a "
            "Sequential that starts with keras.Input."
        )
    input_shapes = [tuple(tensor.shape[1:]) for tensor in inputs]
    output_shapes = [tuple(tensor.shape[1:]) for tensor in outputs]
    takes_one_image = list(map(len, input_shapes)) == [3] and input_shapes[0][-1] in (1, 3)
    gives_one_vector = list(map(len, output_shapes)) == [1]
    if not (takes_one_image and gives_one_vector):
        raise InputError(
            f"{model.name!r} takes {input_shapes} and outputs {output_shapes}. A classifier takes "
            "one (height, width, 3) image and outputs one score for each class."
        )
    height, width, channels = input_shapes[0]
    if height and width:
        if size and (height, width) != (size, size):
            raise InputError(f"{model.name!r} takes only {height}×{width} pixels. Drop --size.")
        return height, width, channels
    if size is None:
        raise InputError(
            f"{model.name!r} takes any size. Give the one it was trained at as --size."
        )
    return size, size, channels


def _prepend_rgb_to_grey(graph: Graph) -> None:
    graph.input_shape = (*graph.input_shape[:2], 3)
    grey = graph.insert_after(graph.input_name, f"image{DERIVED}grey", "Conv2D", filters=1)
    grey.config |= dict.fromkeys(("kernel_size", "strides", "dilation_rate"), (1, 1))
    grey.config |= {"padding": "valid", "groups": 1, "activation": "linear", "use_bias": False}
    grey.weights["kernel"] = GREY_WEIGHTS.astype(np.float32).reshape(1, 1, 3, 1)


def _expand_to_two_logits(graph: Graph) -> None:
    """Replace one logit z with (-z/2, z/2), whose softmax means the same as its sigmoid."""
    last = graph.output_node.name
    both = graph.insert_after(last, f"{last}{DERIVED}both", "Dense", units=2)
    both.config |= {"use_bias": False, "activation": "linear"}
    both.weights["kernel"] = np.array([[-0.5, 0.5]], np.float32)
