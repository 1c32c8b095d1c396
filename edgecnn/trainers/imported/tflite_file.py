"""Import a float .tflite file, which export then quantizes without a Keras model."""

from dataclasses import replace
from pathlib import Path

from edgecnn.data.photos import Dataset
from edgecnn.data.samples import Splits
from edgecnn.exporters.artifact import Artifact
from edgecnn.runs.folder import Run
from edgecnn.runs.records import History, RunRecord
from edgecnn.runtime.card import RAW_PIXELS, ModelCard, PixelRange
from edgecnn.runtime.errors import InputError
from edgecnn.runtime.interpreter import TfliteModel
from edgecnn.runtime.machine import describe_machine
from edgecnn.runtime.preprocessing import Pixels
from edgecnn.runtime.third_party import class_count, resolve_card
from edgecnn.runtime.timing import summarise_latency, time_calls
from edgecnn.storage import write_bytes, write_record
from edgecnn.tasks import Outputs
from edgecnn.tflite.float_import import check_float, count_parameters_and_macs, to_export_source
from edgecnn.trainers.baseline import ModelProfile, in_batches, save_baseline
from edgecnn.trainers.imported.card import check_class_count, with_input_size


class TfliteFile:
    """A float .tflite file, checked against the data and rewritten to take raw pixels.

    Its `card` is the file's if it has one, and otherwise `draft_card` with the model's input size.
    """

    def __init__(
        self,
        model: TfliteModel,
        dataset: Dataset,
        draft_card: ModelCard,
        size: int | None,
        pixel_range: PixelRange | None,
    ) -> None:
        check_float(model)
        if not model.card:
            check_class_count(Path(model.name), class_count(model), dataset)
        original_card = resolve_card(model, draft_card.labels, pixel_range)
        height = original_card.preprocessing.height
        width = original_card.preprocessing.width
        if size and (height, width) != (size, size):
            raise InputError(f"{model.name} takes only {height}×{width} pixels. Drop --size.")
        if model.card:
            self.card = replace(model.card, pixel_range=RAW_PIXELS)
        else:
            self.card = with_input_size(draft_card, height, width)
        self.runtime = model.runtime
        self.flatbuffer = to_export_source(model, original_card.pixel_range)
        self.predictor = Artifact.from_flatbuffer(self.flatbuffer, "float32", self.card).load()
        self.parameters, self.macs = count_parameters_and_macs(self.flatbuffer)

    def trainer(self, run: Run, record: RunRecord, splits: Splits) -> "TfliteFileTrainer":
        """Return the trainer that makes `run` of this file."""
        return TfliteFileTrainer(run, record, splits, self)


class TfliteFileTrainer:
    """The `Trainer` of an imported .tflite. It saves and scores the file, without training."""

    dtype_policy = "float32"

    def __init__(self, run: Run, record: RunRecord, splits: Splits, file: TfliteFile) -> None:
        self.run = run
        self.record = record
        self.hardware_name = f"{describe_machine().model} (CPU, 1 thread)"
        self._splits = splits
        self._file = file

    def complete_run(self) -> None:
        write_bytes(self.run.source_file, self._file.flatbuffer)
        write_record(self.run.history_file, History((), 0))
        profile = ModelProfile(
            latency_ms=summarise_latency(time_calls(self._file.predictor.model.invoke)),
            hardware=self.hardware_name,
            framework=self._file.runtime,
            trained_in=self.dtype_policy,
            parameters=self._file.parameters,
            macs=self._file.macs,
        )
        save_baseline(self.run, self.record, self._splits, in_batches(self._outputs), profile)
        self.run.mark_finished(self.record, {})

    def _outputs(self, batch: Pixels) -> list[Outputs]:
        return [self._file.predictor.run(pixels) for pixels in batch]
