"""The child process that runs TensorFlow's converter."""

import keras
import numpy as np
import tensorflow as tf

from edgecnn.child import serve
from edgecnn.graph.frozen import freeze
from edgecnn.graph.graph import Graph, Node
from edgecnn.graph.names import INPUT
from edgecnn.runtime.preprocessing import Pixels
from edgecnn.tflite.elu import elu_placeholder, restore_elus

# The first opset with a scale for each channel, and so the one that the oldest TensorRT can take.
_OPSET = 13


def convert(graph: Graph, precision: str, photos: Pixels | None) -> bytes:
    """Convert a graph to a .tflite of this precision, or to ONNX if `precision` is "onnx".

    For int8, the graph's FakeQuant layers give the ranges, and `photos`, which are
    (count, height, width, 3), give any that they omit.
    """
    if precision == "onnx":
        return _to_onnx(graph)
    has_elu = precision == "int8" and any(node.activation == "elu" for node in graph.nodes)
    model = graph.build(replace=elu_placeholder) if has_elu else graph.build()
    frozen = freeze(lambda image: model(image, training=False), graph.input_shape)
    converter = tf.lite.TFLiteConverter.from_concrete_functions([frozen])
    if precision != "float32":
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
    if precision == "float16":
        converter.target_spec.supported_types = [tf.float16]
    if precision == "int8":
        assert photos is not None
        pictures = photos.astype(np.float32)
        # The input's scale follows these pictures whatever the graph says. Were they all dark,
        # the file would misread raw pixels.
        pictures[0, 0, 0, :2] = 0, 255
        converter.representative_dataset = lambda: ([picture[None]] for picture in pictures)
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
        converter.inference_input_type = tf.uint8
    flatbuffer = bytes(converter.convert())
    return restore_elus(flatbuffer) if has_elu else flatbuffer


def _to_onnx(graph: Graph) -> bytes:
    import tf2onnx

    model = graph.build(replace=_gelu_through_erf)
    signature = [tf.TensorSpec((1, *graph.input_shape), tf.float32, name=INPUT)]
    forward = tf.function(lambda image: model(image, training=False), signature, autograph=False)
    converted, _ = tf2onnx.convert.from_function(forward, signature, opset=_OPSET)
    converted.graph.doc_string = ""
    return bytes(converted.SerializeToString())


def _gelu_through_erf(node: Node, _dtype: str) -> keras.Layer | None:
    """TensorFlow computes GELU with Erfc, which ONNX lacks."""
    if node.activation != "gelu":
        return None
    return keras.layers.Activation(lambda x: x * (1 + tf.math.erf(x / 2**0.5)) / 2, name=node.name)


if __name__ == "__main__":
    serve(convert)
