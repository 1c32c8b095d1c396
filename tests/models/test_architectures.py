from functools import partial

import keras
import numpy as np
import pytest

from edgecnn.data.readers.formats import read_classes
from edgecnn.graph.position_layers import TABLE_LAYERS, RelativePositionBias
from edgecnn.models.architectures import transformers
from edgecnn.models.build import with_softmax
from edgecnn.runs.folder import INT8_FILE, Run
from edgecnn.runtime import Classifier
from edgecnn.runtime.errors import InputError
from edgecnn.settings import PLACEHOLDERS, ExportSettings, TrainSettings
from edgecnn.training.aux_heads import with_aux_heads
from edgecnn.training.defaults import choose_model
from edgecnn.training.initial_model import build_base_graph
from edgecnn.training.learners import Learner
from edgecnn.training.objectives import cross_entropy
from edgecnn.training.scratch import learned_graph, scratch_model
from edgecnn.workflows.export import export
from edgecnn.workflows.train import train


def random_graph(model, size, classes=3, **options):
    settings = TrainSettings(model=model, size=size, pretrained=False, **options).resolve(
        PLACEHOLDERS
    )
    return build_base_graph(settings, classes)


def noise(size, count=4):
    return np.random.default_rng(0).uniform(0, 255, (count, size, size, 3)).astype(np.float32)


def plain_learner(model, settings):
    return Learner(model, partial(cross_entropy, settings=settings), None)


def test_googlenets_aux_heads_have_the_papers_shapes_and_weight():
    settings, taps = TrainSettings().resolve(PLACEHOLDERS), ("inception4a", "inception4d")
    model = random_graph("googlenet", 224).build()
    whole = with_aux_heads(plain_learner(model, settings), taps, 3, settings)
    pooled = [whole.model.get_layer(f"{tap}.aux.pool").output.shape[1:] for tap in taps]
    assert pooled == [(4, 4, 512), (4, 4, 528)]
    assert whole.model.output_shape == (None, 9)

    wanted, right = np.eye(3, dtype="f")[:1], np.array([[30, 0, 0]], "f")
    unsmoothed = TrainSettings(label_smoothing=0).resolve(PLACEHOLDERS)
    learner = with_aux_heads(plain_learner(model, unsmoothed), taps, 3, unsmoothed)
    given = np.hstack([right, right, 0 * right])
    assert float(learner.loss(wanted, given)[0]) == pytest.approx(0.3 * np.log(3), abs=1e-5)


@pytest.mark.slow
def test_googlenet_trains_with_aux_heads_and_keeps_none(photos):
    settings = TrainSettings(model="googlenet", size=32, epochs=1, per_class=4, activation="elu")
    run = Run(train(photos, settings).run)
    # Three heads at chance, of which two count for 0.3.
    assert run.history().epochs[0].metrics["loss"] > 1.5 * np.log(4)
    model = keras.saving.load_model(run.keras_file)
    assert model.output_shape == (None, 4)
    assert not [layer for layer in model.layers if ".aux" in layer.name]
    assert model.get_layer("inception5b.3x3.act").activation is keras.activations.elu


@pytest.mark.slow
def test_each_step_of_compound_scaling_about_doubles_the_arithmetic(photos):
    dataset, macs = read_classes(photos), []
    for scaling in (-2, 1):
        chosen = choose_model(TrainSettings(model="efficientnet", scaling=scaling), dataset)
        macs.append(build_base_graph(chosen.resolve(PLACEHOLDERS), 3).macs)
    assert chosen.size == 258
    assert 1.7 < (macs[1] / macs[0]) ** (1 / 3) < 2.2


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": "resnet8", "activation": "elu"}, "no activation to set. It is for 'lenet5'"),
        ({"model": "swinv2", "size": 40}, "multiple of 16"),
        ({"model": "alexnet", "size": 64}, "at least 67"),
        ({"freeze": True, "epochs": 3}, "Drop --epochs"),
    ],
)
def test_settings_that_a_model_cannot_take_are_refused(photos, settings, message):
    with pytest.raises(InputError, match=message):
        train(photos, TrainSettings(**settings))


@pytest.mark.parametrize(
    ("shift", "token", "rows", "columns"),
    [(0, (5, 2), (4, 8), (0, 4)), (2, (5, 2), (2, 6), (2, 6)), (2, (0, 7), (0, 2), (6, 8))],
)
def test_a_token_is_seen_in_its_window_alone_and_never_across_the_edge(shift, token, rows, columns):
    keras.utils.set_random_seed(0)
    tokens = keras.Input((8, 8, 32))
    block = keras.Model(tokens, transformers._window_attention(tokens, "block", shift))
    block.get_layer("block.sharpness").gamma.assign(np.zeros((2, 1, 1)))
    pair = np.repeat(np.random.default_rng(0).normal(size=(1, 8, 8, 32)), 2, axis=0)
    pair[1][token] += 3
    before, after = block(pair).numpy()
    expected = np.zeros((8, 8), bool)
    expected[slice(*rows), slice(*columns)] = True
    np.testing.assert_array_equal(np.abs(after - before).max(axis=-1) > 1e-4, expected)


def test_a_relative_bias_depends_on_the_offset_alone():
    layer = RelativePositionBias(size=3, heads=1)
    layer.table.assign([np.arange(25)])
    bias, places = layer.values().numpy()[0], list(np.ndindex(3, 3))
    pairs = {
        ((a[0] - b[0], a[1] - b[1]), bias[i, j])
        for i, a in enumerate(places)
        for j, b in enumerate(places)
    }
    assert len(pairs) == len({value for _, value in pairs}) == 25


@pytest.mark.slow
@pytest.mark.parametrize("name", ["swinv2", "coatnet"])
def test_learned_tables_are_saved_as_constants_of_stock_layers(name):
    graph = random_graph(name, 16)
    model = scratch_model(graph, "float32")
    model.compile(keras.optimizers.Adam(0.05), "mse", run_eagerly=True)
    model.train_on_batch(noise(16), np.eye(4, 3, dtype="f"))
    learned = learned_graph(graph, model)
    for node in learned.of_kind(*TABLE_LAYERS):
        assert any((x != graph[node.name].weights[key]).any() for key, x in node.weights.items())
    with_softmax(learned).save("model.keras")
    loaded = keras.saving.load_model("model.keras")
    assert all(type(layer).__module__.startswith("keras.") for layer in loaded.layers)
    np.testing.assert_allclose(loaded(noise(16)), keras.ops.softmax(model(noise(16))), atol=1e-4)


@pytest.mark.slow
def test_a_vit_learns_where_things_are_and_ships_in_int8(photos):
    run = train(photos, TrainSettings(model="vit", size=24, epochs=8)).run
    assert export(run, ExportSettings(method="refine")).verdict.candidate.accuracy > 0.9
    assert Classifier(run / INT8_FILE).predict(next(photos.glob("2/*"))).label == "2"


def test_shake_shake_weighs_branches_at_random_and_their_gradients_anew():
    import tensorflow as tf

    graph = random_graph("resnet8", 8, shake_shake=True)
    model, ones = scratch_model(graph, "float32"), tf.ones((500, 1, 1, 1))
    np.testing.assert_allclose(model(noise(8)), graph.build()(noise(8)), atol=1e-5)
    with tf.GradientTape() as tape:
        tape.watch(ones)
        forward = model.get_layer("layer1.0.shake")(ones, tf.zeros_like(ones), training=True)
    weights = np.array([forward, tape.gradient(forward, ones)]).reshape(2, -1)
    assert weights.mean(axis=1) == pytest.approx([1, 1], abs=0.1)
    assert weights.std(axis=1) == pytest.approx([0.577, 0.577], abs=0.05)
    assert abs(np.corrcoef(weights)[0, 1]) < 0.15
