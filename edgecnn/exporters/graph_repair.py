"""Quantize a graph to int8, climbing through costlier repairs until the converted file holds."""

import logging
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain

from edgecnn.compress.gptq import round_to_int8
from edgecnn.compress.quantization.activation_swap import with_relus, worst_swishes
from edgecnn.compress.quantization.calibration import (
    choose_ranges,
    gather_evidence,
    insert_fake_quant,
)
from edgecnn.compress.quantization.equalization import equalize
from edgecnn.compress.quantization.lowering import lower_graph
from edgecnn.compress.quantization.observer import Range, TensorStats
from edgecnn.compress.quantization.tensors import layer_name
from edgecnn.compress.reconstruction import correct_bias, reconstruct_layers
from edgecnn.data.samples import Samples
from edgecnn.exporters.artifact import Artifact
from edgecnn.exporters.converter import Converter
from edgecnn.exporters.job import Gate
from edgecnn.exporters.ladder import Climb, climb
from edgecnn.graph.graph import Array, Graph, Node
from edgecnn.runs.exports import LayerError
from edgecnn.settings import ExportSettings, Method
from edgecnn.text import listed
from edgecnn.training.distillation.recovery import (
    RecoverySchedule,
    ReferenceModel,
    distil,
    view_budget,
)
from edgecnn.training.finetune import KernelConstraints

logger = logging.getLogger(__name__)

_QAT_EFFORT = 1.5
_QAT_RATE = 1.5e-3
# An extra op is worth an error of this share of the logits' variance.
_WORTH_AN_OP = 0.0002
# Below this share, a ReLU in its place would do more harm than the rounding does.
_WORTH_A_SWAP = 0.01
# Only the insides of unusual layers still get their ranges from the converter.
_PHOTOS_FOR_CONVERTER = 12


@dataclass(frozen=True)
class _Attempt:
    method: Method
    graph: Graph  # with FakeQuant layers
    errors: dict[str, float]  # by layer: the share of the logits' variance that it disturbs
    swapped: tuple[str, ...] = ()


@dataclass(frozen=True)
class Ladder:
    converter: Converter
    teacher: ReferenceModel
    calibration: Samples
    settings: ExportSettings
    rules: KernelConstraints

    def climb(self, graph: Graph, gate: Gate) -> Climb:
        attempts = self._attempts(graph)
        plain, made = next(attempts), dict[Method, _Attempt]()

        def files() -> Iterator[tuple[Method, Artifact]]:
            photos = self.calibration.pixels(
                range(min(_PHOTOS_FOR_CONVERTER, len(self.calibration)))
            )
            for attempt in chain([plain], attempts):
                if self.settings.method in ("auto", attempt.method):
                    made[attempt.method] = attempt
                    yield attempt.method, self.converter.convert(attempt.graph, "int8", photos)

        found = climb(files(), gate, self.settings)
        best = made[found.method]
        layer_errors = tuple(
            LayerError(name, math.sqrt(error), math.sqrt(best.errors.get(name, 0)))
            for name, error in plain.errors.items()
        )
        return replace(found, layer_errors=layer_errors, swapped=best.swapped)

    def _attempts(self, graph: Graph) -> Iterator[_Attempt]:
        """Each is worked out only when it is asked for."""
        low, evidence = self._examined(graph)
        ranges = choose_ranges(low, evidence, TensorStats.full_range)
        yield _Attempt("plain", insert_fake_quant(low, ranges), self._errors(low, evidence, ranges))

        refined = self._refined(low, evidence)
        yield refined
        if self.settings.method != "swap":
            yield replace(refined, method="qat", graph=self._trained(refined.graph))

        can_swap = self.rules == KernelConstraints()  # refitting would undo zeros and clusters
        least = 0 if self.settings.method == "swap" else _WORTH_A_SWAP
        if can_swap and (swishes := worst_swishes(graph, refined.errors, least)):
            names = tuple(layer_name(graph, node.name) for node in swishes)
            logger.info(f"Replacing the activations after {listed(names)} with ReLU.")
            swapped = self._refined(*self._examined(with_relus(graph, swishes, self.calibration)))
            yield _Attempt("swap", self._trained(swapped.graph), swapped.errors, names)

    def _examined(self, graph: Graph) -> tuple[Graph, dict[str, TensorStats]]:
        low, useful = lower_graph(graph)
        return low, gather_evidence(low, useful, self.calibration)

    def _refined(self, low: Graph, evidence: dict[str, TensorStats]) -> _Attempt:
        if not self.rules.clustered:  # scaling each input by its own amount would scatter them
            equalize(low, evidence, _WORTH_AN_OP * self.teacher.output_variance)
        ranges = choose_ranges(low, evidence, TensorStats.best_range)
        graph, rounding = (
            insert_fake_quant(low, ranges),
            partial(round_to_int8, keep_zeros=self.rules.keep_zeros),
        )

        def adjust(layer: Node, inputs: Array, shortfall: Array) -> None:
            (correct_bias if layer.name in self.rules.clustered else rounding)(
                layer, inputs, shortfall
            )

        reconstruct_layers(graph, low, self.calibration, adjust)
        return _Attempt("refine", graph, self._errors(low, evidence, ranges))

    def _trained(self, graph: Graph) -> Graph:
        views = view_budget(graph, _QAT_EFFORT * self.settings.effort)
        course = RecoverySchedule("qat", views, epochs=1, learning_rate=_QAT_RATE)
        return distil(graph, self.teacher, course, replace(self.rules, round_to_int8=True))

    def _errors(
        self, low: Graph, evidence: dict[str, TensorStats], ranges: dict[str, Range]
    ) -> dict[str, float]:
        errors: dict[str, float] = defaultdict(float)
        for name, known in evidence.items():
            errors[layer_name(low, name)] += (
                known.error(ranges[name]) / self.teacher.output_variance
            )
        return dict(errors)
