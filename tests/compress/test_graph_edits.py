"""Edits that must leave a network's outputs as they were."""

import keras
import numpy as np
import pytest
from keras import layers

from edgecnn.compress.pruning.dependencies import map_channels, remove_channels
from edgecnn.compress.pruning.structured import check_prunable, choose_channels
from edgecnn.compress.quantization.equalization import equalize
from edgecnn.compress.quantization.lowering import lower_graph
from edgecnn.compress.quantization.observer import Observation, TensorStats
from edgecnn.compress.quantization.tensors import computed_tensors
from edgecnn.compress.reconstruction import refit_layer
from edgecnn.exporters.keras_import import logits_graph
from edgecnn.graph.from_keras import read_graph
from edgecnn.graph.graph import LINEAR_KINDS
from edgecnn.graph.kernels import output_count, scale_outputs
from edgecnn.graph.simplify import simplify
from edgecnn.models.build import build_backbone, with_head
from edgecnn.models.registry import MODELS
from edgecnn.runtime.errors import InputError
from edgecnn.training.finetune import finetune_model
from tests.graph.random_graphs import outputs, pictures, random_network

SEEDS = range(12)


def same(actual, expected):
    if isinstance(expected, dict):
        assert actual.keys() == expected.keys()
        for name in expected:
            same(actual[name], expected[name])
    else:
        np.testing.assert_allclose(actual, expected, rtol=2e-3, atol=2e-3)


def network_and_graph(seed):
    """Networks with odd seeds have several outputs."""
    model = random_network(seed, several_outputs=seed % 2)
    graph = read_graph(model)
    simplify(graph)
    return model, graph


@pytest.mark.parametrize("seed", SEEDS)
def test_removing_zeroed_channels_changes_nothing(seed):
    _, graph = network_and_graph(seed)
    channels, rng = map_channels(graph), np.random.default_rng(seed)
    removed = {
        id_ for group in channels.groups for id_ in rng.permutation(group)[: (len(group) + 1) // 3]
    }
    for layer in graph.of_kind(*LINEAR_KINDS):
        scale_outputs(layer, np.array([id_ not in removed for id_ in channels.ids[layer.name]]))

    smaller = remove_channels(graph, channels, removed)
    assert smaller.macs < graph.macs
    same(outputs(smaller), outputs(graph))


@pytest.mark.parametrize("seed", SEEDS[:8])
def test_simplifying_lowering_and_equalizing_change_nothing(seed):
    model, graph = network_and_graph(seed)
    graph, _ = lower_graph(graph)
    built, rng = graph.build(), np.random.default_rng(seed)
    stats = {}
    for name in computed_tensors(graph):
        # Whatever the statistics say, the rewrite must be exact.
        width = built.get_layer(name).output.shape[-1]
        values = (rng.normal(size=(50, width)) * rng.uniform(0.1, 9, width)).astype(np.float32)
        stats[name] = TensorStats.of(
            Observation(values, values.min(0), values.max(0)), np.ones(width, np.float32)
        )
    before = [layer.weights["kernel"].copy() for layer in graph.of_kind("Conv2D", "Dense")]
    equalize(graph, stats, output_variance=0)

    after = [layer.weights["kernel"] for layer in graph.of_kind("Conv2D", "Dense")]
    assert not all(map(np.allclose, before, after))
    same(outputs(graph), model(pictures()))
    assert not graph.of_kind("BatchNormalization", "Dropout", "SeparableConv2D")
    tunable = finetune_model(graph, [layer.name for layer in graph.of_kind(*LINEAR_KINDS)])
    same(tunable(pictures()), model(pictures()))


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "lenet5",
        "resnet8",
        "mobilenetv3-small",
        "cifar-cnn",
        "googlenet",
        "vit",
        "swinv2",
        "coatnet",
    ],
)
def test_pruning_meets_its_budget_at_widths_of_eight(name):
    graph = with_head(build_backbone(MODELS[name], 64), 10)
    simplify(graph)
    channels, rng = map_channels(graph), np.random.default_rng(0)
    importance = {id_: rng.random() for group in channels.groups for id_ in group}
    assert not choose_channels(graph, channels, importance, graph.macs)

    removed = choose_channels(graph, channels, importance, 0.7 * graph.macs)
    smaller = remove_channels(graph, channels, removed)
    assert 0.4 < smaller.macs / graph.macs <= 0.7
    assert smaller.build().output_shape == (None, 10)
    for layer in smaller.of_kind("Conv2D", "Dense"):
        assert output_count(layer) % 8 == 0 or output_count(layer) == output_count(
            graph[layer.name]
        )
    with pytest.raises(InputError, match="more than this model can lose"):
        check_prunable(graph, 0.999)


@pytest.mark.parametrize(
    "make",
    [
        lambda: layers.PReLU(name="odd"),
        lambda: layers.Conv2D(8, 1, groups=2, name="odd"),
    ],
)
def test_pruning_refuses_an_unknown_layer_by_name(make):
    stack = [layers.Conv2D(16, 3), make(), layers.Flatten(), layers.Dense(2)]
    with pytest.raises(InputError, match="layer 'odd'"):
        map_channels(logits_graph(keras.Sequential([keras.Input((8, 8, 3)), *stack])))


def test_a_nested_keras_application_is_flattened():
    backbone = keras.applications.MobileNetV3Small((32, 32, 3), include_top=False, weights=None)
    for layer in backbone.layers:
        if isinstance(layer, layers.BatchNormalization):  # or a random network's signal dies out
            layer.moving_variance.assign(np.full(layer.gamma.shape, 0.15))
    stack = [layers.RandomFlip(), backbone, layers.GlobalAveragePooling2D(), layers.Dense(4)]
    model = keras.Sequential([keras.Input((32, 32, 3)), *stack])
    graph = logits_graph(model)
    expected = model(pictures(side=32), training=False).numpy()
    assert expected.std(axis=0).min() > 0
    np.testing.assert_allclose(outputs(graph), expected, atol=1e-2 * np.abs(expected).max())
    assert {node.activation for node in graph.of_kind("Activation")} == {
        "relu",
        "hard_silu",
        "hard_sigmoid",
    }
    assert map_channels(graph).groups


def test_grey_input_one_sigmoid_output_and_unusual_ops_are_kept():
    image = keras.Input((8, 8, 1))
    x = layers.Reshape((16, 8))(layers.Conv2D(8, 2, strides=2)(image / 255.0))
    x = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 4)(x, x))
    model = keras.Model(
        image, layers.Dense(1, activation="sigmoid")(keras.ops.mean(x[:, 2:], axis=1))
    )
    logits = outputs(lower_graph(logits_graph(model))[0])
    grey = pictures() @ np.array([[0.299], [0.587], [0.114]])
    same(keras.ops.softmax(logits)[:, 1], model(grey)[:, 0])


@pytest.mark.parametrize(
    "geometry",
    [
        {"padding": "same"},
        {"padding": "same", "strides": 2},
        {"strides": (1, 2)},
        {"dilation_rate": 2},
    ],
)
def test_refitting_recovers_a_lost_kernel(geometry):
    model = keras.Sequential([keras.Input((8, 8, 3)), layers.Conv2D(4, (3, 2), **geometry)])
    [conv] = read_graph(model).nodes
    inputs, kernel = pictures(count=200), conv.weights["kernel"]
    conv.weights["kernel"] = np.zeros_like(kernel)
    refit_layer(conv, inputs, model(inputs).numpy())
    np.testing.assert_allclose(conv.weights["kernel"], kernel, atol=0.01)
