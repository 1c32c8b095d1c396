"""The values that each tensor takes on the calibration photos."""

from collections import defaultdict
from collections.abc import Collection

import numpy as np

from edgecnn.compress.quantization.observer import Observation, extremes
from edgecnn.data.samples import Samples
from edgecnn.graph.executor import Executor, photos_in_memory
from edgecnn.graph.graph import Graph
from edgecnn.progress import working

_VALUES_PER_TENSOR = 600_000


def observe(graph: Graph, tensors: Collection[str], photos: Samples) -> dict[str, Observation]:
    rng = np.random.default_rng(0)
    stepper, parts = Executor(graph), defaultdict(list)
    with working("Calibrating", len(photos)) as advance:
        for pixels in photos.batches(photos_in_memory(graph, 24)):
            # oneDNN crawls on a batch of one.
            stepper.start(pixels if len(pixels) > 1 else np.concatenate([pixels, pixels]))
            for node in graph.nodes:
                stepper.step(node)
                if node.name in tensors:
                    values = stepper.value(node.name)
                    rows = values.reshape(-1, values.shape[-1])
                    count = _VALUES_PER_TENSOR * len(pixels) // len(photos) // rows.shape[1] + 1
                    drawn = rng.choice(len(rows), min(count, len(rows)), replace=False)
                    parts[node.name].append((rows[drawn], *extremes(rows)))
            advance(len(pixels))
    observations = {}
    for name, found in parts.items():
        draws, lows, highs = zip(*found, strict=True)
        observations[name] = Observation(np.concatenate(draws), np.min(lows, 0), np.max(highs, 0))
    return observations
