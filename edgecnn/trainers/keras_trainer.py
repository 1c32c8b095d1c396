"""Train a Keras model in its run folder. Importing this loads the framework."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from edgecnn.compress.pruning.width_scaling import prune_to_width, scale_width
from edgecnn.data.photos import Photo
from edgecnn.data.samples import Samples, Splits
from edgecnn.exporters.keras_import import trained_graph
from edgecnn.graph.from_keras import load_keras
from edgecnn.graph.graph import Graph
from edgecnn.models.build import LOGITS
from edgecnn.runs.finding import finished_run
from edgecnn.runs.folder import Run
from edgecnn.runs.records import History, Manifest, RunRecord
from edgecnn.runtime.card import CLASSIFICATION, DETECTION
from edgecnn.runtime.errors import InputError
from edgecnn.runtime.preprocessing import BoxXYXY
from edgecnn.settings import ResolvedTraining
from edgecnn.trainers.keras_results import save_trained
from edgecnn.trainers.pool import find_pool, save_photos_to_label
from edgecnn.training.distillation.teacher import Teacher
from edgecnn.training.hardware import Hardware, find_hardware
from edgecnn.training.initial_model import build_network
from edgecnn.training.linear_probe import LinearProbe
from edgecnn.training.pseudo_labelling.pool import with_pseudo_labels
from edgecnn.training.supervised import train_network
from edgecnn.training.tensorboard import log_to_tensorboard


@dataclass(frozen=True)
class KerasTrainer:
    """The `Trainer` of a Keras model.

    A budget search calls `train` and `finish` separately, so that it can pause a candidate.
    """

    run: Run
    record: RunRecord
    splits: Splits
    graph: Graph  # before training
    hardware: Hardware
    teacher: Teacher | None = None
    unlabelled: Sequence[Photo] = ()  # the manifest says which of them have pseudo-labels

    @classmethod
    def from_record(cls, run: Run, record: RunRecord, manifest: Manifest, splits: Splits) -> Self:
        """Build the network, and find the teacher and the pool, that the settings describe."""
        settings = record.settings
        unlabelled = find_pool(settings.unlabelled, manifest.pool)
        hardware = find_hardware()
        graph = initial_graph(settings, splits.train, splits.val)
        teacher = None
        if settings.teacher:
            teacher = load_teacher(finished_run(settings.teacher), splits.train)
        return cls(run, record, splits, graph, hardware, teacher, unlabelled)

    @property
    def hardware_name(self) -> str:
        return self.hardware.name

    @cached_property
    def dtype_policy(self) -> str:
        return self.hardware.dtype_policy(self.record.settings.precision, self.graph)

    def complete_run(self) -> None:
        self.finish(*self.train())

    def train(
        self, epochs: int | None = None, may_start_epoch: Callable[[int], bool] | None = None
    ) -> tuple[Graph, History]:
        """Train, from the checkpoint if there is one, and return the best epoch's graph.

        `epochs` gives the schedule another length than the record's. Training pauses before an
        epoch whose number `may_start_epoch` refuses.
        """
        settings = self.record.settings
        if epochs is not None:
            settings = settings.model_copy(update={"epochs": epochs})
        with log_to_tensorboard(self.run.tensorboard_folder if settings.tensorboard else None):
            return train_network(
                self.graph,
                self._training_photos,
                self.splits.val,
                settings,
                self._probe,
                self.dtype_policy,
                self.run.checkpoint_file,
                self.teacher,
                may_start_epoch,
            )

    def finish(self, graph: Graph, history: History, roi: BoxXYXY | None = None) -> None:
        """Save what `train` returned as the run's model, and drop the checkpoint.

        With a `roi`, the saved model looks only at that part of the frame.
        """
        settings = self.record.settings.model_copy(update={"epochs": history.epochs[-1].number})
        record = replace(self.record, settings=settings)
        if roi:
            record = replace(
                record,
                settings=settings.model_copy(update={"roi": roi}),
                preprocessing=replace(record.preprocessing, roi=roi),
                tuned=(*record.tuned, "roi"),
            )
        splits = self.splits.decoded_as(record.preprocessing)
        save_photos_to_label(self.run, self.unlabelled)
        save_trained(replace(self, record=record), graph, history, splits, self._probe)
        self.run.checkpoint_file.unlink()

    @cached_property
    def _training_photos(self) -> Samples:
        pool = self.run.manifest().pool
        if not (pool and pool.pseudo_labels):
            return self.splits.train
        return with_pseudo_labels(self.splits.train, self.unlabelled, pool.pseudo_labels)

    @cached_property
    def _probe(self) -> LinearProbe | None:
        settings = self.record.settings
        if not settings.transfers or self.record.task == DETECTION:
            return None
        return LinearProbe(self.graph, self._training_photos, self.splits.val, settings)


def initial_graph(settings: ResolvedTraining, training: Samples, val: Samples) -> Graph:
    """Build the network that the settings describe, at its final depth and width."""
    graph = build_network(settings, training)
    if settings.start_run:  # that run has already been truncated and pruned
        return graph
    if settings.pretrained and settings.width < 1:
        if training.task == CLASSIFICATION:  # its linear probe shows which channels it needs most
            kernel, bias, _ = LinearProbe(graph, training, val, settings).fit_head()
            graph[LOGITS].weights = {"kernel": kernel.astype("f"), "bias": bias.astype("f")}
        return prune_to_width(graph, settings.width, training, settings.seed)
    return scale_width(graph, settings.width)


def load_teacher(run: Run, training: Samples) -> Teacher:
    """Load a run's model for distillation, with the training photos at its own input size."""
    record = run.record()
    if record.family != "keras":
        raise InputError(f"{run.path} has no Keras model, which --teacher needs.")
    preprocessing = record.preprocessing
    if "roi" in record.tuned:  # it was trained on crops of the whole frame, as its student will be
        preprocessing = replace(preprocessing, roi=None)
    graph = trained_graph(load_keras(run.keras_file), record.task)
    return Teacher(graph, record.classes, training.decoded_as(preprocessing))
