"""Import a Keras classifier from a file. Importing this loads the framework."""

from pathlib import Path

from edgecnn.data.photos import Dataset
from edgecnn.data.samples import Splits
from edgecnn.exporters.keras_import import check_pixel_range, logits_graph, with_raw_pixel_input
from edgecnn.graph.graph import Graph
from edgecnn.runs.folder import Run
from edgecnn.runs.records import History, RunRecord
from edgecnn.runtime.card import RAW_PIXELS, ModelCard, PixelRange
from edgecnn.trainers.imported.card import check_class_count, with_input_size
from edgecnn.trainers.imported.keras_loading import load_imported
from edgecnn.trainers.keras_results import save_trained
from edgecnn.training.hardware import find_hardware

_PHOTOS_FOR_RANGE_CHECK = 96


class KerasFile:
    """A Keras model file, loaded and checked against the data's classes.

    Its `card` is `draft_card` with the model's input size, at which the photos are to be decoded.
    """

    def __init__(
        self,
        path: Path,
        dataset: Dataset,
        draft_card: ModelCard,
        size: int | None,
        pixel_range: PixelRange | None,
    ) -> None:
        self._graph = logits_graph(load_imported(path), size)
        self._pixel_range = pixel_range
        check_class_count(path, self._graph.build().output_shape[-1], dataset)
        self.card = with_input_size(draft_card, *self._graph.input_shape[:2])

    def trainer(self, run: Run, record: RunRecord, splits: Splits) -> "KerasFileTrainer":
        """Check the pixel range on some photos, unless the user gave it, and return the trainer."""
        if self._pixel_range is None:
            check_pixel_range(self._graph, splits.train.balanced_sample(_PHOTOS_FOR_RANGE_CHECK, 0))
        graph = with_raw_pixel_input(self._graph, self._pixel_range or RAW_PIXELS)
        return KerasFileTrainer(run, record, splits, graph)


class KerasFileTrainer:
    """The `Trainer` of an imported Keras model. It saves and scores the model, without training."""

    dtype_policy = "float32"

    def __init__(self, run: Run, record: RunRecord, splits: Splits, graph: Graph) -> None:
        self.run = run
        self.record = record
        self.hardware_name = find_hardware().name
        self._splits = splits
        self._graph = graph

    def complete_run(self) -> None:
        save_trained(self, self._graph, History((), 0), self._splits)
