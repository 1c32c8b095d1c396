"""export.json: the files that an export wrote, and how each fared in the accuracy gate."""

from dataclasses import dataclass, replace
from datetime import datetime
from typing import Self

from edgecnn.settings import ExportSettings, Method
from edgecnn.tasks.classification.confidence import Answered
from edgecnn.tasks.classification.mistakes import Mistake
from edgecnn.tasks.curves import PrecisionRecallCurve
from edgecnn.tasks.gate import Verdict
from edgecnn.tasks.recall_targets import OperatingPoint
from edgecnn.tasks.scores import Scores


@dataclass(frozen=True)
class UnfamiliarCheck:
    """What it took for the shipped file to recognise unfamiliar photos, or why it does not."""

    bytes: int = 0
    left_out: str | None = None


@dataclass(frozen=True)
class AbstentionRecord:
    """The shipped file's temperature scaling and "unsure" threshold, and their effect.

    Both were fitted on validation photos.
    """

    target_precision: float
    temperature: float
    threshold: float
    confirmed: bool  # the validation photos were enough to show that precision
    test: Answered | None
    unrelated: Answered | None
    unanswered_classes: tuple[str, ...] = ()  # no test photo of theirs gets a sure, right answer
    unfamiliar_check: UnfamiliarCheck | None = None
    unfamiliar_test_photos: int = 0


@dataclass(frozen=True)
class ExportedFile:
    """One .tflite file of an export."""

    name: str
    precision: str
    sha256: str
    bytes: int
    compressed_bytes: int  # with gzip
    op_versions: dict[str, int]
    min_runtime: str | None  # None: its converter does not say
    host_ms: float | None = None  # the median on the exporting machine, with one thread


@dataclass(frozen=True)
class RepairStage:
    """One stage of the int8 repair ladder, scored on validation photos."""

    method: Method
    accuracy: float
    drop: float
    agreement: float
    divergence: float
    holds: bool  # it passed the gate with enough margin to end the ladder
    seconds: float


@dataclass(frozen=True)
class LayerError:
    """What quantizing one layer's output does to the logits, as a share of their spread."""

    layer: str
    plain: float
    shipped: float


@dataclass(frozen=True)
class OnnxFile:
    """One ONNX file of an export."""

    name: str
    sha256: str
    bytes: int
    verdict: Verdict  # in ONNX Runtime. A file that failed was not written
    int8_convolutions: int
    float_convolutions: int  # in the int8 file, those that had to stay in float


@dataclass(frozen=True)
class EthosEstimate:
    """The Vela compiler's estimate for an Ethos-U NPU. It is not a measurement."""

    accelerator: str
    cycles: int
    sram_bytes: int
    flash_bytes: int


@dataclass(frozen=True)
class McuExport:
    """How the int8 file fared in TFLite Micro. C files were written only if `verdict` passed."""

    bytes: int
    missing_ops: tuple[str, ...]
    arena_bytes: int | None = None
    verdict: Verdict | None = None
    ethos_u: EthosEstimate | None = None
    complaint: str | None = None  # why it would not load, if no op is missing


@dataclass(frozen=True)
class Export:
    """The contents of exports/RECIPE/export.json, or of rejected.json if it failed the gate."""

    recipe: str
    created: datetime
    settings: ExportSettings
    files: tuple[ExportedFile, ...]  # the original in float first, and the one to ship last
    host: str
    verdict: Verdict  # of the last file, on validation photos
    macs: int
    original_macs: int
    reduced: Verdict | None = None  # after pruning, sparsity and clustering, in float
    calibration_photos: int | None = None
    method: Method | None = None
    rungs: tuple[RepairStage, ...] = ()  # the stages of the repair ladder that were tried
    layer_errors: tuple[LayerError, ...] = ()
    swapped: tuple[str, ...] = ()  # layers whose activation became a ReLU
    spoiled: tuple[Mistake, ...] = ()  # held-out photos that float gets right, and this file wrong
    unsure: AbstentionRecord | None = None
    onnx: tuple[OnnxFile, ...] = ()
    mcu: McuExport | None = None
    test_scores: Scores | None = None  # of the last file, if all the test photos were there
    operating_point: OperatingPoint | None = None  # of the last file
    curves: tuple[PrecisionRecallCurve, ...] = ()

    def worst_layers(self, count: int) -> list[LayerError]:
        """Return the layers with the largest quantization error in the shipped file."""
        return sorted(self.layer_errors, key=lambda error: -error.shipped)[:count]

    def unscored(self) -> Self:
        """Return a copy without what was measured on the test photos."""
        unsure = self.unsure and replace(
            self.unsure, test=None, unanswered_classes=(), unfamiliar_test_photos=0
        )
        spoiled = tuple(mistake for mistake in self.spoiled if mistake.split != "test")
        return replace(self, test_scores=None, curves=(), unsure=unsure, spoiled=spoiled)
