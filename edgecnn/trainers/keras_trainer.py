"""Train a Keras classifier in its run folder. Importing this loads the framework."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from edgecnn.compress.pruning.width_scaling import prune_to_width, scale_width
from edgecnn.data.pixel_cache import PixelCache
from edgecnn.data.samples import Samples, Splits
from edgecnn.exporters.keras_import import logits_graph
from edgecnn.graph.from_keras import load_keras
from edgecnn.graph.graph import Graph
from edgecnn.runs.finding import finished_run
from edgecnn.runs.folder import Run
from edgecnn.runs.records import History, RunRecord
from edgecnn.runtime.errors import InputError
from edgecnn.settings import ResolvedTraining
from edgecnn.trainers.keras_results import save_classifier
from edgecnn.training.classifier import train_classifier
from edgecnn.training.distillation.teacher import Teacher
from edgecnn.training.hardware import Hardware, find_hardware
from edgecnn.training.initial_model import build_base_graph
from edgecnn.training.linear_probe import LinearProbe
from edgecnn.training.tensorboard import log_to_tensorboard


@dataclass(frozen=True)
class KerasTrainer:
    """The `Trainer` of a Keras classifier.

    A budget search calls `train` and `finish` separately, so that it can pause a candidate.
    """

    run: Run
    record: RunRecord
    splits: Splits
    graph: Graph  # before training
    hardware: Hardware
    teacher: Teacher | None = None

    @classmethod
    def from_record(cls, run: Run, record: RunRecord, splits: Splits) -> Self:
        """Build the network, and load the teacher, that the record's settings describe."""
        settings = record.settings
        hardware = find_hardware()
        graph = initial_graph(settings, splits.train, splits.val)
        teacher = None
        if settings.teacher:
            teacher = load_teacher(finished_run(settings.teacher), splits.train)
        return cls(run, record, splits, graph, hardware, teacher)

    @property
    def hardware_name(self) -> str:
        return self.hardware.name

    @cached_property
    def dtype_policy(self) -> str:
        return self.hardware.dtype_policy(self.record.settings.precision, self.graph)

    def complete_run(self) -> None:
        self.finish(*self.train())

    def train(self, may_start_epoch: Callable[[int], bool] | None = None) -> tuple[Graph, History]:
        """Train, from the checkpoint if there is one, and return the best epoch's graph.

        Training pauses before an epoch whose number `may_start_epoch` refuses.
        """
        settings = self.record.settings
        with log_to_tensorboard(self.run.tensorboard_folder if settings.tensorboard else None):
            return train_classifier(
                self.graph,
                self.splits.train,
                self.splits.val,
                settings,
                self._probe,
                self.dtype_policy,
                self.run.checkpoint_file,
                self.teacher,
                may_start_epoch,
            )

    def finish(self, graph: Graph, history: History) -> None:
        """Save what `train` returned as the run's model, and drop the checkpoint."""
        save_classifier(self, graph, history, self.splits, self._probe)
        self.run.checkpoint_file.unlink()

    @cached_property
    def _probe(self) -> LinearProbe | None:
        settings = self.record.settings
        if not settings.transfers:
            return None
        return LinearProbe(self.graph, self.splits.train, self.splits.val, settings)


def initial_graph(settings: ResolvedTraining, training: Samples, val: Samples) -> Graph:
    """Build the network that the settings describe, at its final depth and width."""
    graph = build_base_graph(settings, len(training.classes), training.task)
    if settings.start_run:  # that run has already been truncated and pruned
        return graph
    if settings.pretrained and settings.width < 1:
        return prune_to_width(LinearProbe(graph, training, val, settings), settings.width)
    return scale_width(graph, settings.width)


def load_teacher(run: Run, training: Samples) -> Teacher:
    """Load a run's model for distillation, with the training photos at its own input size."""
    record = run.record()
    if record.family != "keras":
        raise InputError(f"{run.path} has no Keras model, which --teacher needs.")
    cache = PixelCache(record.preprocessing)
    cache.add(training.photos)
    graph = logits_graph(load_keras(run.keras_file))
    return Teacher(graph, record.classes, replace(training, cache=cache))
