from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from edgecnn.compress.pruning.width_scaling import scale_width
from edgecnn.compress.quantization.equalization import equalize
from edgecnn.compress.quantization.lowering import lower_graph
from edgecnn.compress.quantization.observer import Observation, TensorStats
from edgecnn.compress.quantization.tensors import computed_tensors
from edgecnn.graph.scaling import truncate_depth, with_input_size
from edgecnn.graph.simplify import simplify
from edgecnn.models.build import build_backbone, with_head
from edgecnn.models.registry import MODELS
from edgecnn.runs.searches import Architecture, Budget, Candidate, ValScore
from edgecnn.runtime.card import ModelCard, Preprocessing, attach_card
from edgecnn.search.latency_proxy import LatencyProxy
from edgecnn.search.ranking import pick_finalists
from edgecnn.search.space import SIZES, SearchSpace
from edgecnn.settings import TrainSettings
from edgecnn.tflite.flatbuffer import unpack
from tests.support import square_card

CARD = ModelCard(("a", "b"), Preprocessing(1, 1))


def values_ms(content):
    """A device whose time is in proportion to the values that it computes."""
    [graph] = unpack(content).subgraphs
    return sum(np.prod(graph.tensors[op.outputs[0]].shape) for op in graph.operators) / 1e6


def space(budget, photo_size=300, **fixed):
    return SearchSpace(budget, TrainSettings(**fixed), CARD, photo_size, values_ms)


@pytest.mark.slow
def test_each_variant_gets_its_largest_size_from_a_few_timings():
    searched = space(Budget(latency_ms=0.12), model="mobilenetv4-small")
    fitting = searched.find_fitting(hurried=lambda: False)
    assert {(c.shape.depth < 1, c.shape.width < 1) for c in fitting} >= {(0, 0), (1, 0), (0, 1)}
    for shape in (candidate.shape for candidate in fitting):
        proxy, larger = searched.proxy_for(shape), SIZES[SIZES.index(shape.size) + 1]
        assert values_ms(proxy.flatbuffer(square_card(shape.size))) <= 0.12
        assert values_ms(proxy.flatbuffer(square_card(larger))) > 0.12 / 1.03
    assert max(Counter(replace(shape, size=0) for shape in searched.tried).values()) <= 4


@pytest.mark.slow
def test_a_whole_network_that_fits_leaves_no_room_for_cut_down_ones():
    fitting = space(Budget(latency_ms=0.4)).find_fitting(hurried=lambda: False)
    assert len(fitting) > 2
    assert {(c.shape.depth, c.shape.width) for c in fitting} == {(1, 1)}


def test_room_is_left_for_the_record_of_training_photos():
    searched = space(Budget(max_bytes=10**6), photo_size=32, model="tinyconv", pretrained=False)
    few, many = (
        replace(searched, photo_count=count).find_fitting(hurried=lambda: False)[0].bytes
        for count in (0, 10**6)
    )
    assert many == pytest.approx(1.05 * few, abs=100)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["mobilenetv3-small", "efficientnet-b0"])
def test_room_is_left_for_the_ops_that_equalization_gives_to_swishes(name):
    searched = space(Budget(max_bytes=10**7), model=name, size=32, depth=0.5, width=1.0)
    [estimate] = searched.find_fitting(hurried=lambda: False)

    graph = truncate_depth(with_head(build_backbone(MODELS[name], 32), 2), 0.5)
    simplify(graph)
    graph, _ = lower_graph(graph)
    model = graph.build()
    stats = {}
    for tensor in computed_tensors(graph):
        channels = model.get_layer(tensor).output.shape[-1]
        values = np.random.default_rng(0).normal(size=(20, channels)).astype(np.float32)
        observation = Observation(values, values.min(0), values.max(0))
        stats[tensor] = TensorStats.of(observation, np.ones(channels, np.float32))
    before = len(attach_card(LatencyProxy(graph).flatbuffer(square_card(32)), CARD))
    equalize(graph, stats, output_variance=0)
    after = len(attach_card(LatencyProxy(graph).flatbuffer(square_card(32)), CARD))

    assert after > before + 8000
    assert after < estimate.bytes < 1.06 * after


def test_a_size_alone_is_met_by_truncating_depth_and_needs_no_timing():
    searched = replace(space(Budget(max_bytes=500_000), model="mobilenetv2"), p95_ms=None)
    fitting = searched.find_fitting(hurried=lambda: False)
    assert all(c.bytes <= 500_000 and c.shape.depth < 1 and c.shape.size == 256 for c in fitting)
    assert max(c.bytes for c in fitting) > 350_000


@pytest.mark.slow
def test_a_generous_budget_leaves_one_candidate_and_what_the_user_fixed_stays():
    [only] = space(Budget(latency_ms=1e3), model="mobilenetv2", size=100).find_fitting(
        lambda: False
    )
    assert only.shape == Architecture("mobilenetv2", pretrained=True, size=100)
    tiny = space(Budget(latency_ms=1e3), photo_size=28, pretrained=False).find_fitting(
        lambda: False
    )
    assert {(c.shape.pretrained, c.shape.size) for c in tiny} == {(False, 32)}


@pytest.mark.parametrize("name", ["mobilenetv3-small", "resnet8"])
def test_a_depth_truncated_network_computes_what_its_first_layers_did(name):
    whole = with_head(build_backbone(MODELS[name], 32), 3)
    for depth in (0.01, 0.5, 0.7):
        short = truncate_depth(whole, depth)
        assert short.macs < whole.macs
        assert all(
            np.array_equal(node.weights["kernel"], whole[node.name].weights["kernel"])
            for node in short.of_kind("Conv2D")
        )
        assert min(short[short.nodes[-2].inputs[0]].spatial) >= 1
    model = with_input_size(scale_width(short, 0.5), 48).build()
    assert model.output_shape == (None, 3)
    assert model.count_params() < 0.45 * short.build().count_params()


def candidate(brier, **shape):
    head = ValScore(1 - brier, brier) if brier else None
    shape = Architecture(**{"model": "m", "pretrained": bool(brier), "size": 96} | shape)
    return Candidate(shape, 1000, 1, fits=True, head=head, seconds_per_photo=0.003)


def test_kinds_that_a_linear_probe_cannot_judge_become_finalists():
    whole = [candidate(0.1 + n / 70, size=100 + n) for n in range(5)]
    shallower, pruned, scratch = candidate(0.19, depth=0.6), candidate(0.4, width=0.7), candidate(0)
    for others in ([shallower, pruned], [shallower, scratch]):
        assert set(pick_finalists(whole + others, whole + others)) == {whole[0], *others}
    assert pick_finalists(whole[::-1], whole) == whole[:2], "the others are too far behind"


def test_a_network_with_swish_must_lead_in_float_to_be_preferred():
    relu = candidate(0.34, model="mobilenetv4-small")
    for brier, places in ((0.38, [0]), (0.33, [0, 1]), (0.27, [1, 0])):
        both = [relu, candidate(brier, model="mobilenetv3-small")]
        assert pick_finalists(both, both) == [both[place] for place in places]
