"""Quantize to int8, climbing through costlier repairs until the converted file holds."""

import logging
import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain

from edgecnn.compress.candidates import Candidate, Converter
from edgecnn.compress.equalizing import equalize
from edgecnn.compress.lowering import Range, lowered
from edgecnn.compress.matching import correct_bias, match_layers
from edgecnn.compress.ranges import Evidence, choose_ranges, gather_evidence, simulated
from edgecnn.compress.snapping import round_to_int8
from edgecnn.compress.swapping import with_relus, worst_swishes
from edgecnn.compress.tensors import layer_name
from edgecnn.data.samples import Samples
from edgecnn.models.graph import Array, Graph, Node
from edgecnn.runs.records import LayerError, Rung
from edgecnn.settings import METHODS, ExportSettings, Method
from edgecnn.tasks import Outputs
from edgecnn.tasks.gate import Verdict
from edgecnn.text import listed, percent, points
from edgecnn.training.distillation import Course, Teacher, affordable_views, distil
from edgecnn.training.tunable import KernelRules

logger = logging.getLogger(__name__)

_QAT_EFFORT = 1.5
_QAT_RATE = 1.5e-3
# An extra op is worth an error of this share of the logits' variance.
_WORTH_AN_OP = 0.0002
# Below this share, a ReLU in its place would do more harm than the rounding does.
_WORTH_A_SWAP = 0.01
# Only the insides of unusual layers still get their ranges from the converter.
_PHOTOS_FOR_CONVERTER = 12

# A file's outputs on the validation photos, to its verdict and whether the climb can end.
Judge = Callable[[list[Outputs]], tuple[Verdict, bool]]


@dataclass(frozen=True)
class Climb:
    candidate: Candidate
    outputs: list[Outputs]  # on the validation photos
    verdict: Verdict
    method: Method
    rungs: tuple[Rung, ...]
    layer_errors: tuple[LayerError, ...]
    swapped: tuple[str, ...]


@dataclass(frozen=True)
class _Attempt:
    method: Method
    graph: Graph  # with FakeQuant layers
    errors: dict[str, float]  # by layer: the share of the logits' variance that it disturbs
    swapped: tuple[str, ...] = ()


@dataclass(frozen=True)
class Ladder:
    converter: Converter
    teacher: Teacher
    calibration: Samples
    settings: ExportSettings
    rules: KernelRules

    def climb(self, graph: Graph, judge: Judge) -> Climb:
        """The first rung that holds; if none does, the one closest to the float model."""
        start = time.perf_counter()
        attempts = self._attempts(graph)
        plain = next(attempts)
        tried: list[tuple[_Attempt, Candidate, Verdict, list[Outputs]]] = []
        rungs: list[Rung] = []
        for attempt in chain([plain], attempts):
            if self.settings.method not in ("auto", attempt.method):
                continue
            count = min(_PHOTOS_FOR_CONVERTER, len(self.calibration))
            candidate = self.converter.convert(
                attempt.graph, "int8", self.calibration.pixels(range(count))
            )
            outputs = candidate.run(self.teacher.val)
            verdict, holds = judge(outputs)
            tried.append((attempt, candidate, verdict, outputs))
            rungs.append(_rung(attempt.method, verdict, holds, time.perf_counter() - start))
            logger.info(_describe(rungs[-1]))
            start = time.perf_counter()
            if holds or self.settings.method == attempt.method:
                tried = tried[-1:]
                break
        best, candidate, verdict, outputs = min(
            tried, key=lambda t: (not t[2].passed, not t[2].within_limit, t[2].divergence)
        )
        layer_errors = tuple(
            LayerError(name, math.sqrt(error), math.sqrt(best.errors.get(name, 0)))
            for name, error in plain.errors.items()
        )
        return Climb(
            candidate, outputs, verdict, best.method, tuple(rungs), layer_errors, best.swapped
        )

    def _attempts(self, graph: Graph) -> Iterator[_Attempt]:
        """Each is worked out only when it is asked for."""
        low, evidence = self._examined(graph)
        ranges = choose_ranges(low, evidence, Evidence.full_range)
        yield _Attempt("plain", simulated(low, ranges), self._errors(low, evidence, ranges))

        refined = self._refined(low, evidence)
        yield refined
        if self.settings.method != "swap":
            yield replace(refined, method="qat", graph=self._trained(refined.graph))

        can_swap = self.rules == KernelRules()  # refitting would undo zeros and clusters
        least = 0 if self.settings.method == "swap" else _WORTH_A_SWAP
        if can_swap and (swishes := worst_swishes(graph, refined.errors, least)):
            names = tuple(layer_name(graph, node.name) for node in swishes)
            logger.info(f"Replacing the activations after {listed(names)} with ReLU.")
            swapped = self._refined(*self._examined(with_relus(graph, swishes, self.calibration)))
            yield _Attempt("swap", self._trained(swapped.graph), swapped.errors, names)

    def _examined(self, graph: Graph) -> tuple[Graph, dict[str, Evidence]]:
        low, useful = lowered(graph)
        return low, gather_evidence(low, useful, self.calibration)

    def _refined(self, low: Graph, evidence: dict[str, Evidence]) -> _Attempt:
        if not self.rules.clustered:  # scaling each input by its own amount would scatter them
            equalize(low, evidence, _WORTH_AN_OP * self.teacher.logit_variance)
        ranges = choose_ranges(low, evidence, Evidence.best_range)
        graph, rounding = (
            simulated(low, ranges),
            partial(round_to_int8, keep_zeros=self.rules.keep_zeros),
        )

        def adjust(layer: Node, inputs: Array, shortfall: Array) -> None:
            (correct_bias if layer.name in self.rules.clustered else rounding)(
                layer, inputs, shortfall
            )

        match_layers(graph, low, self.calibration, adjust)
        return _Attempt("refine", graph, self._errors(low, evidence, ranges))

    def _trained(self, graph: Graph) -> Graph:
        views = affordable_views(graph, _QAT_EFFORT * self.settings.effort)
        course = Course("qat", views, epochs=1, learning_rate=_QAT_RATE)
        return distil(graph, self.teacher, course, replace(self.rules, round_to_int8=True))

    def _errors(
        self, low: Graph, evidence: dict[str, Evidence], ranges: dict[str, Range]
    ) -> dict[str, float]:
        errors: dict[str, float] = defaultdict(float)
        for name, known in evidence.items():
            errors[layer_name(low, name)] += known.error(ranges[name]) / self.teacher.logit_variance
        return dict(errors)


def _rung(method: Method, verdict: Verdict, holds: bool, seconds: float) -> Rung:
    accuracy = verdict.candidate.accuracy
    return Rung(
        method, accuracy, verdict.drop, verdict.agreement, verdict.divergence, holds, seconds
    )


def _describe(rung: Rung) -> str:
    name = f"Rung {list(METHODS).index(rung.method) + 1}, {rung.method}"
    return (
        f"{name:<15} accuracy {percent(rung.accuracy)} ({points(-rung.drop)})  agreement "
        f"{percent(rung.agreement)}  divergence {rung.divergence:.3f}  {rung.seconds:.0f} s  "
        f"{'holds' if rung.holds else 'falls short'}"
    )
