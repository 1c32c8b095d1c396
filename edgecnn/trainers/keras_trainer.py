"""One model in training, in its run folder. Importing this loads the framework."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

from edgecnn.compress.pruning.width_scaling import prune_to_width, scale_width
from edgecnn.data.pixel_cache import PixelCache
from edgecnn.data.samples import Samples, Splits
from edgecnn.exporters.keras_import import logits_graph
from edgecnn.graph.from_keras import load_keras
from edgecnn.graph.graph import Graph
from edgecnn.runs.folder import Run
from edgecnn.runs.records import History, RunRecord
from edgecnn.runtime.errors import InputError
from edgecnn.settings import ResolvedTraining
from edgecnn.training.baseline import finish_run
from edgecnn.training.classifier import train_classifier
from edgecnn.training.distillation.teacher import Teacher
from edgecnn.training.hardware import Hardware
from edgecnn.training.initial_model import build_base_graph
from edgecnn.training.linear_probe import LinearProbe
from edgecnn.training.tensorboard import log_to_tensorboard


@dataclass(frozen=True)
class KerasTrainer:
    run: Run
    record: RunRecord
    splits: Splits
    graph: Graph  # as it starts
    hardware: Hardware
    tutor: Teacher | None = None

    @cached_property
    def dtype_policy(self) -> str:
        return self.hardware.dtype_policy(self.record.settings.precision, self.graph)

    def train(self, carry_on: Callable[[int], bool] | None = None) -> tuple[Graph, History]:
        """From its checkpoint, if it has one."""
        training, val, settings = self.splits.train, self.splits.val, self.record.settings
        with log_to_tensorboard(self.run.tensorboard_folder if settings.tensorboard else None):
            return train_classifier(
                self.graph,
                training,
                val,
                settings,
                self._probe,
                self.dtype_policy,
                self.run.checkpoint_file,
                self.tutor,
                carry_on,
            )

    @property
    def hardware_name(self) -> str:
        return self.hardware.name

    def learn(self) -> None:
        self.finish(*self.train())

    def finish(self, graph: Graph, history: History) -> None:
        run, record, policy = self.run, self.record, self.dtype_policy
        finish_run(run, record, graph, history, self.splits, self.hardware, policy, self._probe)
        run.checkpoint_file.unlink()

    @cached_property
    def _probe(self) -> LinearProbe | None:
        training, val, settings = self.splits.train, self.splits.val, self.record.settings
        return LinearProbe(self.graph, training, val, settings) if settings.transfers else None


def initial_graph(settings: ResolvedTraining, training: Samples, val: Samples) -> Graph:
    """The network that the settings describe, before it is trained."""
    graph = build_base_graph(settings, len(training.classes))
    if settings.start_run:  # it has its shape already
        return graph
    if settings.pretrained and settings.width < 1:
        return prune_to_width(LinearProbe(graph, training, val, settings), settings.width)
    return scale_width(graph, settings.width)


def new_encoder(settings: ResolvedTraining) -> Graph:
    graph = scale_width(build_base_graph(settings, 1), settings.width)
    graph.remove(graph.output_node)  # its head
    return graph


def load_teacher(teacher: Run, training: Samples) -> Teacher:
    if teacher.record().family != "keras":
        raise InputError(f"{teacher.path} has no Keras model, which --teacher needs.")
    record = teacher.record()
    cache = PixelCache(record.preprocessing)
    cache.add(training.photos)
    graph = logits_graph(load_keras(teacher.keras_file))
    return Teacher(graph, record.classes, replace(training, cache=cache))
