"""Prune, sparsify and cluster a float graph as asked, recovering its accuracy along the way."""

import logging
from collections.abc import Mapping

from edgecnn.compress.child_processes import tfmot_child
from edgecnn.compress.pruning.sparsity import cluster, large_layers, sparsify, zero_fraction
from edgecnn.compress.pruning.structured import check_prunable, prune_channels
from edgecnn.data.samples import Indices
from edgecnn.graph.graph import Graph
from edgecnn.settings import ExportSettings
from edgecnn.training.distillation.recovery import (
    RecoverySchedule,
    ReferenceModel,
    distil,
    view_budget,
)
from edgecnn.training.finetune import KernelConstraints

logger = logging.getLogger(__name__)

_RECOVERY_EFFORT = 7
_RECOVERY_EPOCHS = 4
_RECOVERY_RATE = 1.5e-2
_RECONSTRUCTION_PHOTOS = 200


def prune_and_cluster(
    graph: Graph, settings: ExportSettings, teacher: ReferenceModel
) -> tuple[Graph, KernelConstraints]:
    """Apply --prune, --sparsity and --clusters, in that order. Distil after each of the first two.

    Return the graph, and the constraints on its kernels that later training must keep.
    """
    constraints = KernelConstraints()
    kept_channels: Mapping[str, Indices] = {}
    if settings.prune:
        check_prunable(graph, settings.prune)
        macs_before = graph.macs
        graph, kept_channels = prune_channels(graph, settings.prune, teacher.train, teacher.seed)
        logger.info(f"Pruned from {macs_before / 1e6:.1f} M to {graph.macs / 1e6:.1f} M MACs.")
        graph = _recover_accuracy(graph, teacher, constraints, settings.effort, kept_channels)
    if not (settings.sparsity or settings.clusters):
        return graph, constraints

    photos = teacher.train.balanced_sample(_RECONSTRUCTION_PHOTOS, teacher.seed)
    with tfmot_child() as tfmot:
        if settings.sparsity:
            graph = sparsify(graph, settings.sparsity, photos, tfmot)
            constraints = KernelConstraints(keep_zeros=True)
            logger.info(f"{zero_fraction(graph):.0%} of the weights are now zero.")
            graph = _recover_accuracy(graph, teacher, constraints, settings.effort, kept_channels)
        if settings.clusters:
            graph = cluster(
                graph, settings.clusters, photos, tfmot, keep_zeros=constraints.keep_zeros
            )
            clustered = [layer.name for layer in large_layers(graph)]
            constraints = KernelConstraints(constraints.keep_zeros, clustered)
            logger.info(f"Clustered {len(clustered)} layers to {settings.clusters} values.")
    return graph, constraints


def _recover_accuracy(
    graph: Graph,
    teacher: ReferenceModel,
    constraints: KernelConstraints,
    effort: float,
    kept_channels: Mapping[str, Indices],
) -> Graph:
    views = view_budget(graph, _RECOVERY_EFFORT * effort)
    schedule = RecoverySchedule("recover", views, _RECOVERY_EPOCHS, _RECOVERY_RATE)
    return distil(graph, teacher, schedule, constraints, kept_channels)
