"""The models that a budget search trains. Each has a run of its own, inside the search's."""

from dataclasses import dataclass, replace

from edgecnn.data.pixel_cache import PixelCache
from edgecnn.data.samples import Splits
from edgecnn.graph.from_keras import load_keras, read_graph
from edgecnn.graph.graph import Graph
from edgecnn.graph.scaling import with_input_size
from edgecnn.runs.folder import Run
from edgecnn.runs.searches import Architecture
from edgecnn.runtime.card import Preprocessing
from edgecnn.settings import ResolvedTraining
from edgecnn.storage import replacing, write_record
from edgecnn.trainers.keras_trainer import KerasTrainer, initial_graph
from edgecnn.training.distillation.teacher import Teacher
from edgecnn.training.hardware import Hardware


@dataclass(frozen=True)
class CandidateRuns:
    parent: Run
    splits: Splits
    hardware: Hardware

    def run_of(self, shape: Architecture) -> Run:
        return Run(self.parent.search_folder / shape.folder_name)

    def shaped(self, settings: ResolvedTraining) -> Graph:
        cache = PixelCache(self._preprocessing(settings))
        cache.add([*self.splits.train.photos, *self.splits.val.photos])
        splits = self.splits.with_cache(cache)
        return initial_graph(settings, splits.train, splits.val)

    def start_from(self, shape: Architecture, graph: Graph) -> None:
        """Instead of what its settings describe: a network that took time to make."""
        with replacing(self.run_of(shape).start_file) as scratch:
            with_input_size(graph, shape.size).build().save(scratch)

    def trained_graph(self, shape: Architecture) -> Graph:
        graph = read_graph(load_keras(self.run_of(shape).keras_file))
        graph.remove(graph.output_node)  # its softmax
        return graph

    def student(self, run: Run, settings: ResolvedTraining, tutor: Teacher | None) -> KerasTrainer:
        record = replace(
            self.parent.record(), settings=settings, preprocessing=self._preprocessing(settings)
        )
        started = run.start_file.exists()
        graph = read_graph(load_keras(run.start_file)) if started else self.shaped(settings)
        if not run.exists():
            run.begin(record, self.parent.manifest())
        return KerasTrainer(run, record, self._splits(settings), graph, self.hardware, tutor)

    def is_finished(self, run: Run) -> bool:
        if not (run.exists() and (record := run.record()).finished):
            return False
        write_record(run.record_file, replace(record, data=self.parent.record().data))
        return True

    def _preprocessing(self, settings: ResolvedTraining) -> Preprocessing:
        """The bit depth was measured once, for the whole search."""
        return replace(
            settings.preprocessing, bit_depth=self.splits.train.cache.preprocessing.bit_depth
        )

    def _splits(self, settings: ResolvedTraining) -> Splits:
        cache = PixelCache(self._preprocessing(settings))
        cache.add(self.splits.photos)
        return self.splits.with_cache(cache)
