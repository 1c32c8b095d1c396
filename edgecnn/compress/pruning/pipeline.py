"""Prune, sparsify and cluster a float graph as asked, recovering its accuracy along the way."""

import logging
from collections.abc import Mapping

from edgecnn.compress.child_processes import tfmot_child
from edgecnn.compress.pruning.sparsity import cluster, shrinkable, sparsify, zero_share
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
_PHOTOS_FOR_SHRINKING = 200


def prune_and_cluster(
    graph: Graph, settings: ExportSettings, teacher: ReferenceModel
) -> tuple[Graph, KernelConstraints]:
    """Also gives what later training must not undo."""
    rules = KernelConstraints()
    kept: Mapping[str, Indices] = {}
    if settings.prune:
        check_prunable(graph, settings.prune)
        before = graph.macs
        graph, kept = prune_channels(graph, settings.prune, teacher.train, teacher.seed)
        logger.info(f"Pruned from {before / 1e6:.1f} M to {graph.macs / 1e6:.1f} M MACs.")
        graph = _recovered(graph, teacher, rules, settings.effort, kept)
    if not (settings.sparsity or settings.clusters):
        return graph, rules

    photos = teacher.train.balanced_sample(_PHOTOS_FOR_SHRINKING, teacher.seed)
    with tfmot_child() as tfmot:
        if settings.sparsity:
            graph, rules = (
                sparsify(graph, settings.sparsity, photos, tfmot),
                KernelConstraints(True),
            )
            logger.info(f"{zero_share(graph):.0%} of the weights are now zero.")
            graph = _recovered(graph, teacher, rules, settings.effort, kept)
        if settings.clusters:
            graph = cluster(graph, settings.clusters, photos, tfmot, keep_zeros=rules.keep_zeros)
            rules = KernelConstraints(rules.keep_zeros, [layer.name for layer in shrinkable(graph)])
            logger.info(f"Clustered {len(rules.clustered)} layers to {settings.clusters} values.")
    return graph, rules


def _recovered(
    graph: Graph,
    teacher: ReferenceModel,
    rules: KernelConstraints,
    effort: float,
    kept: Mapping[str, Indices],
) -> Graph:
    views = view_budget(graph, _RECOVERY_EFFORT * effort)
    course = RecoverySchedule("recover", views, _RECOVERY_EPOCHS, _RECOVERY_RATE)
    return distil(graph, teacher, course, rules, kept)
