"""A head that pools maxima from several stages of the backbone.

The usual head averages the last feature map, in which a scratch of a few pixels all but vanishes.
"""

import math
from dataclasses import replace

import numpy as np

from edgecnn.data.samples import Samples
from edgecnn.graph.from_keras import read_graph
from edgecnn.graph.graph import Graph, Node
from edgecnn.training.inference import channel_moments

_STAGES = 3
_PHOTOS_FOR_MOMENTS = 128
_POOLS = {"max": "GlobalMaxPooling2D", "mean": "GlobalAveragePooling2D"}
_PREFIX = "head"


def with_multi_stage_head(graph: Graph) -> Graph:
    """Replace a classifier's head with an untrained one on the last stages' maxima and means."""
    stages = _stage_ends(graph)
    nodes = graph.subgraph({stage.name: stage.name for stage in stages}).nodes
    branches = []
    for number, stage in enumerate(stages):
        for pool, kind in _POOLS.items():
            name = f"{_PREFIX}.{number}.{pool}"
            nodes.append(Node(name, kind, {"keepdims": True}, [stage.name]))
            # This standardises the channels, which must share one int8 range once they are joined.
            weights = {
                "kernel": np.ones((1, 1, stage.channels, 1), np.float32),
                "bias": np.zeros(stage.channels, np.float32),
            }
            nodes.append(
                Node(f"{name}.norm", "DepthwiseConv2D", {"kernel_size": 1}, [name], weights)
            )
            branches.append(nodes[-1].name)
    nodes.append(Node(f"{_PREFIX}.join", "Concatenate", {"axis": -1}, branches))
    nodes.append(Node("features", "Flatten", {}, [nodes[-1].name]))
    logits = graph.output_node
    shape = (len(_POOLS) * sum(stage.channels for stage in stages), logits.channels)
    bound = shape[0] ** -0.5
    kernel = np.random.default_rng(0).uniform(-bound, bound, shape).astype(np.float32)
    nodes.append(replace(logits, inputs=["features"], weights=logits.weights | {"kernel": kernel}))
    return read_graph(replace(graph, nodes=nodes).build())


def standardise_stages(graph: Graph, photos: Samples) -> None:
    """Set a multi-stage head to give features of zero mean and about unit variance."""
    norms = [graph[name] for name in graph[f"{_PREFIX}.join"].inputs]
    model = graph.build()
    pooled = [model.get_layer(norm.name).input for norm in norms]
    moments = channel_moments(model, pooled, photos.balanced_sample(_PHOTOS_FOR_MOMENTS, 0))
    for norm, (mean, std) in zip(norms, moments, strict=True):
        # A channel that is nearly silent on these photos may not be on others.
        scale = (1 / np.sqrt(std**2 + np.mean(std**2) + 1e-12)).astype(np.float32)
        norm.weights = {"kernel": scale.reshape(1, 1, -1, 1), "bias": -mean * scale}


def _stage_ends(graph: Graph) -> list[Node]:
    """Return the last activation at each of the three smallest sizes of feature map."""
    maps = [node for node in graph.nodes if node.activation and math.prod(node.spatial) > 1]
    return list({node.spatial: node for node in maps}.values())[-_STAGES:]
