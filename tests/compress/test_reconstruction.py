import numpy as np

from edgecnn.compress.pruning.dependencies import map_channels, remove_channels
from edgecnn.compress.reconstruction import correct_bias, reconstruct_layers, refit_layer
from edgecnn.graph.kernels import kernel_matrix
from tests.compress.small_networks import all_pixels, noise_samples, output_of, small_graph


def test_each_update_gets_what_running_both_whole_networks_again_would_give():
    original = small_graph()
    photos = noise_samples(8)
    pixels = all_pixels(photos)
    changed = original.copy()
    changed["first"].weights["kernel"] *= 0.7
    updated = []

    def update(layer, inputs, residual):
        is_first = layer.name == "first"
        naive_inputs = pixels if is_first else output_of(changed, pixels, layer.inputs[0])
        naive = output_of(original, pixels, layer.name) - output_of(changed, pixels, layer.name)
        np.testing.assert_allclose(inputs, naive_inputs, atol=1e-4)
        np.testing.assert_allclose(residual, naive, atol=1e-4)
        correct_bias(layer, inputs, residual)
        updated.append(layer.name)

    reconstruct_layers(changed, original, photos, update)
    assert updated == ["first", "second", "head"]
    means = (output_of(graph, pixels).mean(axis=0) for graph in (changed, original))
    np.testing.assert_allclose(*means, atol=1e-4)


def test_refitting_after_pruning_gives_the_least_squares_weights():
    original = small_graph(activation=None)
    # A near copy of the channel that goes can take its place.
    for weights in original["first"].weights.values():
        weights[..., 0] = weights[..., 1] + 0.3 * weights[..., 0]
    photos = noise_samples(300)
    pixels = all_pixels(photos)
    channels = map_channels(original)
    removed = {channels.ids["first"][0], channels.ids["second"][3]}
    pruned = remove_channels(original, channels, removed)
    kept = {name: np.array(channels.kept(name, removed)) for name in channels.ids}
    before = kernel_matrix(pruned["second"]).copy()

    reconstruct_layers(pruned, original, photos, refit_layer, kept)

    inputs = output_of(pruned, pixels, "first").reshape(-1, 5)
    targets = output_of(original, pixels, "second")[..., kept["second"]].reshape(-1, 7)
    naive, *_ = np.linalg.lstsq(np.c_[inputs, np.ones(len(inputs))], targets)
    assert np.abs(before - naive[:-1]).max() > 0.3
    np.testing.assert_allclose(kernel_matrix(pruned["second"]), naive[:-1], atol=0.01)
    np.testing.assert_allclose(pruned["second"].weights["bias"], naive[-1], atol=0.01)
