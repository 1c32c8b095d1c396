"""The models that a budget search trains. Each has a run of its own, inside the search's."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from edgecnn.data.photos import Photo
from edgecnn.data.samples import Splits
from edgecnn.graph.from_keras import load_keras, read_graph
from edgecnn.graph.graph import Graph
from edgecnn.graph.scaling import with_input_size
from edgecnn.runs.folder import Run
from edgecnn.runs.searches import Architecture
from edgecnn.runtime.card import Preprocessing
from edgecnn.settings import PATH_SETTINGS, ResolvedTraining, TrainSettings
from edgecnn.storage import replacing, write_record
from edgecnn.trainers.keras_trainer import KerasTrainer, initial_graph
from edgecnn.training.distillation.teacher import Teacher
from edgecnn.training.hardware import Hardware


@dataclass(frozen=True)
class CandidateRuns:
    """Makes the runs of a search's finalists and its teacher, all on the search's split."""

    parent: Run
    splits: Splits
    hardware: Hardware
    unlabelled: Sequence[Photo]
    tuned: Mapping[str, Any]  # the settings that the validation photos chose

    def run_of(self, shape: Architecture) -> Run:
        return Run(self.parent.search_folder / shape.folder_name)

    def initial_graph(self, settings: ResolvedTraining) -> Graph:
        """Build the untrained network that the settings describe, pruning it if they say so."""
        splits = self.splits.decoded_as(self._preprocessing(settings))
        return initial_graph(settings, splits.train, splits.val)

    def save_start(self, shape: Architecture, graph: Graph) -> None:
        """Save a pruned or trained network for this finalist to start from."""
        with replacing(self.run_of(shape).start_file) as scratch:
            with_input_size(graph, shape.size, self.parent.record().settings.aspect).build().save(
                scratch
            )

    def trained_graph(self, shape: Architecture) -> Graph:
        """Load a finished finalist's network, which ends at its logits."""
        graph = read_graph(load_keras(self.run_of(shape).keras_file))
        if graph.output_node.kind == "Softmax":  # a detector has none
            graph.remove(graph.output_node)
        return graph

    def trainer(
        self, run: Run, settings: ResolvedTraining, teacher: Teacher | None
    ) -> KerasTrainer:
        """Begin the run if it is new, and return its trainer.

        A run that has begun keeps its settings, which its checkpoint was made with.
        """
        if run.exists():
            paths = {key: getattr(settings, key) for key in PATH_SETTINGS}
            settings = run.record().settings.model_copy(update=paths)
        preprocessing = self._preprocessing(settings)
        tuned = TrainSettings(**self.tuned)
        record = replace(
            self.parent.record(),
            settings=settings,
            preprocessing=preprocessing,
            tuned=tuple(key for key in self.tuned if getattr(settings, key) == getattr(tuned, key)),
        )
        if run.start_file.exists():
            graph = read_graph(load_keras(run.start_file))
        else:
            graph = self.initial_graph(settings)
        if not run.exists():
            run.begin(record, self.parent.manifest())
        splits = self.splits.decoded_as(preprocessing)
        return KerasTrainer(run, record, splits, graph, self.hardware, teacher, self.unlabelled)

    def is_finished(self, run: Run) -> bool:
        """Say whether the run has finished. If so, point it at the photos, which may have moved."""
        if not (run.exists() and run.record().finished):
            return False
        write_record(run.record_file, replace(run.record(), data=self.parent.record().data))
        return True

    def _preprocessing(self, settings: ResolvedTraining) -> Preprocessing:
        # The depth is measured once for them all, and a resumed search resizes as it did before.
        shared = self.splits.train.cache.preprocessing
        return replace(
            settings.preprocessing, bit_depth=shared.bit_depth, block_samples=shared.block_samples
        )
