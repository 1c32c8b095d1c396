"""The JSON files in a run. Stored runs must stay readable: give every new field a default."""

from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, Literal, Self, TypeAlias

from edgecnn.data.photos import SkippedFile, Split
from edgecnn.data.split.exclusions import LeftOut
from edgecnn.models.yolo import YOLO_MODELS
from edgecnn.runtime.boxes import MIN_SCORE
from edgecnn.runtime.card import DETECTION, AbstainRule, ModelCard, Preprocessing
from edgecnn.runtime.machine import Machine
from edgecnn.runtime.timing import Latency
from edgecnn.settings import ExportSettings, Method, ResolvedTraining
from edgecnn.tasks.classification.confidence import Answered
from edgecnn.tasks.classification.mistakes import Mistake
from edgecnn.tasks.gate import Verdict
from edgecnn.tasks.scores import Scores

RUN_FORMAT = 5

Metrics: TypeAlias = dict[str, float]


# What made a run: `train`, a budget search, `pretrain`, or the import of a model file.
RunKind: TypeAlias = Literal["trained", "searched", "encoder", "imported"]
# A Keras run is exported from its graph. The other two are exported from a float .tflite, beside
# which an Ultralytics run also keeps its PyTorch weights.
ModelFamily: TypeAlias = Literal["keras", "ultralytics", "tflite"]


def family_of_model(name: str) -> ModelFamily:
    """Return the family of a model that `--model` names."""
    return "ultralytics" if name in YOLO_MODELS else "keras"


def family_of_file(name: str) -> ModelFamily:
    """Return the family of a model file that was trained elsewhere."""
    return "tflite" if name.lower().endswith(".tflite") else "keras"


@dataclass(frozen=True)
class RunRecord:
    """The contents of run.json: what a run was trained on, and with which settings.

    To tell what sort of run it is, read `kind` and `family`, which derive from the stored fields.
    """

    format: int
    task: str
    data: str  # an absolute path, or a built-in data set's name
    classes: tuple[str, ...]
    preprocessing: Preprocessing
    settings: ResolvedTraining
    versions: dict[str, str]
    started: datetime
    finished: datetime | None = None
    imported_from: str | None = None  # the name of a file that was trained elsewhere
    searched: bool = False  # a budget search chose the settings, or has yet to
    encoder: bool = False  # `pretrain` made it, and it gives features, not classes
    weights_sha256: str | None = None  # of what `weights` held when the run began
    labels: str | None = None  # like `data`: the labelled photos that measured an encoder
    strides: tuple[int, ...] = ()  # of a detector's grids
    licence: str | None = None  # that the model is under, from the tool that trained it
    model_sha256: dict[str, str] | None = None  # of the trained model's files, by name

    @property
    def model_name(self) -> str:
        return self.imported_from or self.settings.model

    @property
    def kind(self) -> RunKind:
        """How the run was made."""
        if self.imported_from:
            return "imported"
        if self.encoder:
            return "encoder"
        return "searched" if self.searched else "trained"

    @property
    def family(self) -> ModelFamily:
        """The form in which the run keeps its model."""
        if self.imported_from:
            return family_of_file(self.imported_from)
        return family_of_model(self.settings.model)

    @property
    def card(self) -> ModelCard:
        """The model card, before export adds the provenance and a classifier's threshold."""
        unsure = AbstainRule(MIN_SCORE if self.task == DETECTION else 0.0)
        return ModelCard(
            self.classes, self.preprocessing, task=self.task, unsure=unsure, strides=self.strides
        )


@dataclass(frozen=True)
class ManifestEntry:
    sha256: str
    path: str  # below the data folder, when the run began
    label: str
    split: Split
    group: str | None = None


@dataclass(frozen=True)
class Manifest:
    """manifest.json"""

    photos: tuple[ManifestEntry, ...]
    skipped: tuple[SkippedFile, ...]
    own_test_split: bool  # the user's folders, not the hashes, chose the test photos
    left_out: tuple[LeftOut, ...] = ()
    grouped_by: str | None = None
    # Photos that an earlier run in its lineage trained or validated on, and this run did not.
    inherited: tuple[ManifestEntry, ...] = ()
    inherited_unknown: bool = False  # one of those runs was trained elsewhere
    unlabelled: tuple[ManifestEntry, ...] = ()  # what an encoder learned from

    @property
    def seen(self) -> list[ManifestEntry]:
        """All that can have shaped the model."""
        own = (entry for entry in self.photos if entry.split != "test")
        return [*self.unlabelled, *own, *self.inherited]

    def in_split(self, split: Split) -> list[ManifestEntry]:
        return [entry for entry in self.photos if entry.split == split]


@dataclass(frozen=True)
class Usage:
    """Means over an epoch. The CPU and RAM are the training process's, as shares of the machine."""

    cpu_percent: float
    ram_percent: float
    ram_bytes: int
    gpu_percent: float | None = None
    gpu_memory_percent: float | None = None
    gpu_watts: float | None = None


def is_share(metric: str) -> bool:
    return metric.endswith(("accuracy", "map50", "map50_95"))


@dataclass(frozen=True)
class Epoch:
    number: int
    phase: str
    metrics: Metrics
    seconds: float
    usage: Usage | None = None
    learning_rate: float | None = None  # at its end


@dataclass(frozen=True)
class History:
    """history.json"""

    epochs: tuple[Epoch, ...]
    best: int  # the number of the epoch whose weights were kept
    kept_share: float = 1.0  # of that epoch's change to the pretrained weights

    @property
    def kept(self) -> Epoch:
        return next(epoch for epoch in self.epochs if epoch.number == self.best)


@dataclass(frozen=True)
class Baseline:
    """baseline.json: the full-precision model on the test photos."""

    scores: Scores
    latency_ms: Latency
    hardware: str
    framework: str
    trained_in: str  # the dtype policy
    parameters: int
    macs: int
    answers: dict[str, Any]  # by photo hash, so that any subset can be scored again
    trained_on: str | None = None  # if not on `hardware`
    rescored: datetime | None = None  # when `scores` last followed a change of the test labels


@dataclass(frozen=True)
class AbstentionRecord:
    """How the shipped file's scores were calibrated on validation photos, and to what effect."""

    target_precision: float
    temperature: float
    threshold: float
    confirmed: bool  # the validation photos were enough to show that precision
    test: Answered | None
    unrelated: Answered | None
    unanswered_classes: tuple[str, ...] = ()  # no test photo of theirs gets a sure, right answer


@dataclass(frozen=True)
class ExportedFile:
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
    """One int8 file of the repair ladder, on validation photos."""

    method: Method
    accuracy: float
    drop: float
    agreement: float
    divergence: float
    holds: bool
    seconds: float


@dataclass(frozen=True)
class LayerError:
    """What rounding this layer's output does to the logits, as a share of their spread."""

    layer: str
    plain: float
    shipped: float


@dataclass(frozen=True)
class OnnxFile:
    name: str
    sha256: str
    bytes: int
    verdict: Verdict  # in ONNX Runtime. A file that failed was not written
    int8_convolutions: int
    float_convolutions: int  # in the int8 file, those that had to be spared


@dataclass(frozen=True)
class EthosEstimate:
    """Vela's, and not a measurement."""

    accelerator: str
    cycles: int
    sram_bytes: int
    flash_bytes: int


@dataclass(frozen=True)
class McuExport:
    """The int8 file in TFLite Micro. The C files were written only if `verdict` passed."""

    bytes: int
    missing_ops: tuple[str, ...]
    arena_bytes: int | None = None
    verdict: Verdict | None = None
    ethos_u: EthosEstimate | None = None
    complaint: str | None = None  # why it would not load, if no op is missing


@dataclass(frozen=True)
class Export:
    """exports/RECIPE/export.json, or rejected.json for one that failed its gate."""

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
    rungs: tuple[RepairStage, ...] = ()
    layer_errors: tuple[LayerError, ...] = ()
    swapped: tuple[str, ...] = ()  # layers whose activation became a ReLU
    spoiled: tuple[Mistake, ...] = ()  # held-out photos that float gets right, and this file wrong
    unsure: AbstentionRecord | None = None
    onnx: tuple[OnnxFile, ...] = ()
    mcu: McuExport | None = None
    test_scores: Scores | None = None  # of the last file, if all the test photos were there

    def worst_layers(self, count: int) -> list[LayerError]:
        return sorted(self.layer_errors, key=lambda error: -error.shipped)[:count]

    def unscored(self) -> Self:
        """Without what was measured on the test photos."""
        unsure = self.unsure and replace(self.unsure, test=None, unanswered_classes=())
        spoiled = tuple(mistake for mistake in self.spoiled if mistake.split != "test")
        return replace(self, test_scores=None, unsure=unsure, spoiled=spoiled)


@dataclass(frozen=True)
class Conditions:
    """From the device's sensors. None is unknown, and never fine."""

    throttled: bool | None = None  # or under-powered
    flags: tuple[str, ...] = ()
    celsius: float | None = None  # the highest
    megahertz: float | None = None  # the lowest
    watts: float | None = None
    energy_mj: float | None = None  # for one inference
    rails: str | None = None  # what the power covers


@dataclass(frozen=True)
class SustainedPeriod:
    """Of a sustained run."""

    seconds: float  # from the start to its end
    p50_ms: float
    p95_ms: float
    celsius: float | None
    megahertz: float | None
    throttled: bool | None


@dataclass(frozen=True)
class OpTime:
    kind: str
    ms: float


@dataclass(frozen=True)
class Measurement:
    """One file on one device."""

    file: str
    sha256: str
    precision: str
    bytes: int
    threads: int
    runtime: str
    delegate: str
    load_ms: float | None
    latency_ms: Latency
    peak_rss_bytes: int | None
    scores: Scores | None
    processor: str = "CPU"
    process_medians_ms: tuple[float, ...] = ()
    frame_ms: Latency | None = None  # from a 640×480 frame to its answer
    conditions: Conditions = Conditions()
    sustained: tuple[SustainedPeriod, ...] = ()
    ops: tuple[OpTime, ...] = ()


@dataclass(frozen=True)
class Benchmark:
    """benchmarks/FILE_HASH/*.json"""

    created: datetime
    device: str
    machine: Machine
    photos: str | None  # a digest of the photos that were scored
    whole_test_split: bool  # those were the run's own test photos, all of them
    baseline: Scores | None  # on the same photos
    measurement: Measurement
    samples_ms: tuple[float, ...]

    def unscored(self) -> Self:
        timings = replace(self.measurement, scores=None)
        return replace(
            self, photos=None, whole_test_split=False, baseline=None, measurement=timings
        )
