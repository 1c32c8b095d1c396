"""The repair ladder's stages for a `Graph`, cheapest first.

1. plain: post-training quantization (PTQ) with min-max ranges.
2. refine: PTQ with cross-layer equalization, MSE ranges, GPTQ rounding and bias correction.
3. qat: quantization-aware training, starting from the refined graph.
4. swap: ReLUs in place of the worst swishes, then stages 2 and 3 again.
"""

import logging
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

from edgecnn.compress.gptq import round_to_int8
from edgecnn.compress.quantization.activation_swap import replace_with_relus, worst_swishes
from edgecnn.compress.quantization.calibration import calibrate, choose_ranges, insert_fake_quant
from edgecnn.compress.quantization.equalization import equalize
from edgecnn.compress.quantization.observer import RangeMethod, TensorStats
from edgecnn.compress.quantization.qat import run_qat
from edgecnn.compress.quantization.tensors import layer_name
from edgecnn.compress.reconstruction import correct_bias, reconstruct_layers
from edgecnn.data.samples import Samples
from edgecnn.exporters.converter import Converter
from edgecnn.exporters.ladder import TfliteStage
from edgecnn.graph.graph import Array, Graph, Node
from edgecnn.runs.exports import LayerError
from edgecnn.runtime.text import listed
from edgecnn.settings import ExportSettings, Method
from edgecnn.training.distillation.recovery import ReferenceModel
from edgecnn.training.finetune import KernelConstraints

logger = logging.getLogger(__name__)

# Below this fraction of the logits' variance, a ReLU would do more harm than the rounding does.
_ERROR_WORTH_A_SWAP = 0.01
# Only the insides of unusual layers still get their ranges from the converter.
_PHOTOS_FOR_CONVERTER = 12


@dataclass(frozen=True)
class _QuantizedGraph:
    graph: Graph  # with FakeQuant layers
    errors: dict[str, float]  # by layer: the fraction of the logits' variance that it disturbs
    swapped: tuple[str, ...] = ()


@dataclass(frozen=True)
class GraphRepair:
    """Quantizes a float graph by each method in turn."""

    converter: Converter
    teacher: ReferenceModel
    calibration: Samples
    settings: ExportSettings
    constraints: KernelConstraints

    def stages(
        self, graph: Graph, calibrated: tuple[Graph, dict[str, TensorStats]] | None = None
    ) -> Iterator[TfliteStage]:
        """Yield each method's int8 file, or only that of `settings.method` if it names one.

        `calibrated` is what `calibrate` gives for the graph, if the caller has it already.
        """
        lowered, stats = calibrated or calibrate(graph, self.calibration)
        photos = self.calibration.pixels(range(min(_PHOTOS_FOR_CONVERTER, len(self.calibration))))
        plain_errors = {}
        for method, quantized in self._quantized_graphs(graph, lowered, stats):
            if method == "plain":
                plain_errors = quantized.errors
            if self.settings.method in ("auto", method):
                layer_errors = tuple(
                    LayerError(name, math.sqrt(error), math.sqrt(quantized.errors.get(name, 0)))
                    for name, error in plain_errors.items()
                )
                artifact = self.converter.convert(quantized.graph, "int8", photos)
                yield TfliteStage(method, artifact, layer_errors, quantized.swapped)
            if self.settings.method == method:
                return

    def equalized(self, graph: Graph) -> Graph:
        """Return the float graph that stage 2 would quantize, for a route with other ranges."""
        lowered, stats = calibrate(graph, self.calibration)
        self._equalize(lowered, stats)
        return lowered

    def _quantized_graphs(
        self, graph: Graph, lowered: Graph, stats: dict[str, TensorStats]
    ) -> Iterator[tuple[Method, _QuantizedGraph]]:
        yield "plain", self._quantize(lowered, stats, TensorStats.min_max_range)

        refined = self._refine(lowered, stats)
        yield "refine", refined

        must_swap = self.settings.method == "swap"
        if not must_swap:
            yield "qat", self._fine_tune(refined)

        if self.constraints != KernelConstraints():  # refitting would undo zeros and clusters
            return
        swishes = worst_swishes(graph, refined.errors, 0 if must_swap else _ERROR_WORTH_A_SWAP)
        if swishes:
            yield "swap", self._swap(graph, swishes)

    def _quantize(
        self, lowered: Graph, stats: dict[str, TensorStats], method: RangeMethod
    ) -> _QuantizedGraph:
        ranges = choose_ranges(lowered, stats, method)
        errors: dict[str, float] = defaultdict(float)
        for name, tensor_stats in stats.items():
            error = tensor_stats.error(ranges[name]) / self.teacher.output_variance
            errors[layer_name(lowered, name)] += error
        return _QuantizedGraph(insert_fake_quant(lowered, ranges), dict(errors))

    def _equalize(self, lowered: Graph, stats: dict[str, TensorStats]) -> None:
        if not self.constraints.clustered:  # a scale for each channel would scatter the clusters
            equalize(lowered, stats, self.teacher.output_variance)

    def _refine(self, lowered: Graph, stats: dict[str, TensorStats]) -> _QuantizedGraph:
        def round_weights(layer: Node, inputs: Array, residual: Array) -> None:
            if layer.name in self.constraints.clustered:
                correct_bias(layer, inputs, residual)
            else:
                round_to_int8(layer, inputs, residual, keep_zeros=self.constraints.keep_zeros)

        self._equalize(lowered, stats)
        quantized = self._quantize(lowered, stats, TensorStats.mse_range)
        reconstruct_layers(quantized.graph, lowered, self.calibration, round_weights)
        return quantized

    def _fine_tune(self, quantized: _QuantizedGraph) -> _QuantizedGraph:
        trained = run_qat(quantized.graph, self.teacher, self.constraints, self.settings.effort)
        return replace(quantized, graph=trained)

    def _swap(self, graph: Graph, swishes: list[Node]) -> _QuantizedGraph:
        names = tuple(layer_name(graph, swish.name) for swish in swishes)
        logger.info(f"Replacing the activations after {listed(names)} with ReLU.")
        with_relus = replace_with_relus(graph, swishes, self.calibration)
        refined = self._refine(*calibrate(with_relus, self.calibration))
        return replace(self._fine_tune(refined), swapped=names)
