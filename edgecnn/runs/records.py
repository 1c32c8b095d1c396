"""The records that training writes: run.json, manifest.json, history.json and baseline.json."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, TypeAlias

from edgecnn.data.photos import SkippedFile, Split
from edgecnn.data.split.exclusions import LeftOut
from edgecnn.models.yolo import YOLO_MODELS
from edgecnn.runs.pool import Pool
from edgecnn.runtime.boxes import MIN_SCORE
from edgecnn.runtime.card import DETECTION, EDGES, AbstainRule, ModelCard, Preprocessing
from edgecnn.runtime.timing import Latency
from edgecnn.settings import ResolvedTraining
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
    box_coding: str = EDGES
    min_score: float = MIN_SCORE  # a detector's threshold
    licence: str | None = None  # that the model is under, from the tool that trained it
    model_sha256: dict[str, str] | None = None  # of the trained model's files, by name
    tuned: tuple[str, ...] = ()  # the settings that the validation photos chose
    more_data: tuple[str, ...] = ()  # like `data`: the further sources that it was trained on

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
        unsure = AbstainRule(self.min_score if self.task == DETECTION else 0.0)
        return ModelCard(
            self.classes,
            self.preprocessing,
            task=self.task,
            unsure=unsure,
            strides=self.strides,
            box_coding=self.box_coding,
        )


@dataclass(frozen=True)
class ManifestEntry:
    """One photo of a run, identified by its hash."""

    sha256: str
    path: str  # below the data folder, when the run began
    label: str
    split: Split
    group: str | None = None


@dataclass(frozen=True)
class Manifest:
    """The contents of manifest.json: which photos are in which split, and which in none."""

    photos: tuple[ManifestEntry, ...]
    skipped: tuple[SkippedFile, ...]
    own_test_split: bool  # the user chose the test photos, and not edgecnn
    left_out: tuple[LeftOut, ...] = ()
    grouped_by: str | None = None
    # Photos that a parent run, or one of its parents, trained or validated on and this run did not.
    inherited: tuple[ManifestEntry, ...] = ()
    inherited_unknown: bool = False  # one of those runs was trained elsewhere
    unlabelled: tuple[ManifestEntry, ...] = ()  # what an encoder or a pseudo-label rests on
    pool: Pool | None = None  # with `--unlabelled`

    @property
    def seen(self) -> list[ManifestEntry]:
        """Every photo that can have shaped the model."""
        trained_on = (entry for entry in self.photos if entry.split != "test")
        return [*self.unlabelled, *trained_on, *self.inherited]

    @property
    def training_photos(self) -> int:
        """The number of photos in an epoch, with labels or with pseudo-labels."""
        return len(self.in_split("train")) + len((self.pool and self.pool.pseudo_labels) or ())

    def in_split(self, split: Split) -> list[ManifestEntry]:
        """Return the entries of one split."""
        return [entry for entry in self.photos if entry.split == split]


@dataclass(frozen=True)
class Usage:
    """Mean resource use over an epoch. CPU and RAM are the process's share of the machine."""

    cpu_percent: float
    ram_percent: float
    ram_bytes: int
    gpu_percent: float | None = None
    gpu_memory_percent: float | None = None
    gpu_watts: float | None = None


def is_share(metric: str) -> bool:
    """Whether a metric is a fraction from 0 to 1, and so is shown as a percentage."""
    return metric.endswith(("accuracy", "map50", "map50_95"))


@dataclass(frozen=True)
class Epoch:
    """The metrics and the cost of one epoch."""

    number: int
    phase: str
    metrics: Metrics
    seconds: float
    usage: Usage | None = None
    learning_rate: float | None = None  # at its end

    @property
    def main_metric(self) -> str:
        """The key of its accuracy on the validation photos, which for a detector is its mAP50."""
        return "val_map50" if "val_map50" in self.metrics else "val_accuracy"

    @property
    def val_accuracy(self) -> float:
        return self.metrics[self.main_metric]


@dataclass(frozen=True)
class History:
    """The contents of history.json: every epoch, and which one was kept."""

    epochs: tuple[Epoch, ...]
    best: int  # the number of the epoch whose weights were kept
    kept_share: float = 1.0  # WiSE-FT: 1 keeps that epoch's weights, and 0 the pretrained ones

    @property
    def kept(self) -> Epoch:
        """The epoch whose weights were kept."""
        return next(epoch for epoch in self.epochs if epoch.number == self.best)


@dataclass(frozen=True)
class Baseline:
    """The contents of baseline.json: the full-precision model's results on the test photos."""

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
