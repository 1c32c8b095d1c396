"""A graph's named outputs keep their names and values through every edit."""

import keras
import numpy as np
import pytest
from keras import layers

from edgecnn.graph.executor import Executor
from edgecnn.graph.from_keras import read_graph
from edgecnn.graph.simplify import simplify
from tests.graph.random_graphs import outputs, pictures


def foldable_chain():
    """Simplifying would merge each of these tensors away, if it were not an output."""
    image = keras.Input((8, 8, 3))
    scaled = layers.Rescaling(1 / 64, name="scaled")(image)
    padded = layers.ZeroPadding2D(1, name="padded")(layers.Conv2D(4, 1)(scaled))
    conv = layers.Conv2D(4, 3, name="conv")(padded)
    shifted = layers.BatchNormalization(beta_initializer="ones", name="shifted")(conv)
    gate = layers.Activation("hard_sigmoid", name="gate")(shifted)
    pooled = layers.GlobalAveragePooling2D(name="pooled")(layers.Multiply()([shifted, gate]))
    dropped = layers.Dropout(0.5, name="dropped")(layers.Reshape((1, 1, 4))(pooled))
    return image, [scaled, padded, conv, gate, pooled, dropped]


def test_simplifying_keeps_outputs_that_other_layers_read():
    model = keras.Model(*foldable_chain())
    graph = read_graph(model)
    simplify(graph)
    assert list(graph.outputs) == ["scaled", "padded", "conv", "gate", "pooled", "dropped"]
    assert not graph.of_kind("Dropout")

    actual = outputs(graph)
    executor = Executor(graph)
    executor.start(pictures())
    for node in graph.nodes:
        executor.step(node)
    for (name, tensor), expected in zip(graph.outputs.items(), model(pictures()), strict=True):
        np.testing.assert_allclose(actual[name], expected, atol=1e-4)
        np.testing.assert_allclose(executor.value(tensor), expected, atol=1e-4)


def test_output_names_survive_insertion_removal_and_rebuilding():
    image, tensors = foldable_chain()
    graph = read_graph(keras.Model(image, {"scores": tensors[-1], "boxes": tensors[2]}))
    assert graph.outputs == {"scores": "dropped", "boxes": "conv"}

    doubled = graph.insert_after("conv", "doubled", "Rescaling", scale=2.0, offset=0.0)
    assert read_graph(graph.build()).outputs == {"scores": "dropped", "boxes": "doubled"}
    graph.remove(doubled)
    assert graph.outputs == {"scores": "dropped", "boxes": "conv"}

    dtypes = {name: x.dtype for name, x in graph.build("mixed_float16").output.items()}
    assert dtypes == {"scores": "float32", "boxes": "float32"}
    with pytest.raises(ValueError, match="not just one"):
        _ = graph.output_node
    assert [node.name for node in graph.subgraph({"only": "scaled"}).nodes] == ["scaled"]
