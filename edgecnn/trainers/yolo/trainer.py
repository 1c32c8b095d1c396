"""Train a YOLO model in its run folder. Ultralytics does the work, in a child process."""

import logging
from contextlib import ExitStack
from dataclasses import replace

import numpy as np

from edgecnn.child import Child
from edgecnn.data.samples import Splits
from edgecnn.models.yolo import LICENCE, YOLO_MODELS
from edgecnn.progress import Advance, working
from edgecnn.runs.folder import Run
from edgecnn.runs.records import History, RunRecord
from edgecnn.runtime.card import ModelCard
from edgecnn.runtime.errors import MachineError
from edgecnn.runtime.preprocessing import Pixels
from edgecnn.runtime.timing import summarise_latency
from edgecnn.storage import write_bytes, write_record
from edgecnn.tasks import Outputs
from edgecnn.trainers.baseline import ModelProfile, in_batches, save_baseline
from edgecnn.trainers.yolo.launch import EpochStarted, StepEnded, TrainedYolo, YoloJob
from edgecnn.training.epoch_log import describe_epoch

logger = logging.getLogger(__name__)

# How far the float .tflite may differ from PyTorch, as a share of each output's largest value.
_TOLERANCE = 0.01


class YoloTrainer:
    """The `Trainer` of an Ultralytics model. Each request to `child` calls a `Session` method."""

    def __init__(
        self, child: Child, run: Run, record: RunRecord, splits: Splits, *, is_new: bool
    ) -> None:
        self.run = run
        self.record = record
        self._child = child
        self._splits = splits
        settings = record.settings
        weights = Run(settings.start_run).torch_file if settings.start_run else settings.weights
        job = YoloJob(
            spec=YOLO_MODELS[settings.model],
            settings=settings,
            training=splits.train,
            val=splits.val,
            weights=weights and weights.absolute(),
            checkpoint=run.checkpoint_file.absolute(),
        )
        with working("Starting Ultralytics"):
            resumes = not is_new and run.checkpoint_file.exists()
            self.hardware_name, self.dtype_policy = child.ask("prepare", job, resumes)

    def complete_run(self) -> None:
        run = self.run
        trained = self._train()
        write_bytes(run.torch_file, trained.weights)
        write_record(run.history_file, trained.history)
        with working("Converting to a float .tflite"):
            flatbuffer, strides = self._child.ask("convert")
        record = replace(self.record, strides=strides, licence=LICENCE)
        self._check_conversion(flatbuffer, record.card)
        write_bytes(run.source_file, flatbuffer)
        samples_ms, timed_on = self._child.ask("time", self._splits.test.pixels([0]))
        profile = ModelProfile(
            latency_ms=summarise_latency(samples_ms),
            hardware=timed_on,
            framework=f"PyTorch {trained.versions['torch']}",
            trained_in=self.dtype_policy,
            parameters=trained.parameters,
            macs=trained.macs,
            trained_on=self.hardware_name,
        )
        save_baseline(run, record, self._splits, in_batches(self._outputs), profile)
        run.mark_finished(record, trained.versions)
        run.checkpoint_file.unlink()

    def _train(self) -> TrainedYolo:
        epochs = self.record.settings.epochs
        progress_bar = ExitStack()
        advance: Advance

        def show_progress(event: EpochStarted | StepEnded | History) -> None:
            nonlocal advance
            if isinstance(event, EpochStarted):
                title = f"Epoch {event.number}/{epochs}"
                advance = progress_bar.enter_context(working(title, event.steps))
            elif isinstance(event, StepEnded):
                advance(1)
            else:
                progress_bar.close()
                epoch = event.epochs[-1]
                logger.info(describe_epoch(epoch, epochs, best=event.best == epoch.number))

        with progress_bar:
            trained: TrainedYolo = self._child.ask("train", listener=show_progress)
        return trained

    def _outputs(self, batch: Pixels) -> list[Outputs]:
        return list(zip(*self._child.ask("run", batch), strict=True))

    def _check_conversion(self, flatbuffer: bytes, card: ModelCard) -> None:
        """Refuse a float .tflite whose outputs differ from PyTorch's on a few photos."""
        from edgecnn.exporters.artifact import Artifact  # it needs LiteRT, which 32-bit ARM lacks

        converted = Artifact.from_flatbuffer(flatbuffer, "float32", card).load()
        batch = next(self._splits.val.batches(4))
        for pixels, torch_outputs in zip(batch, self._outputs(batch), strict=True):
            for actual, expected in zip(converted.run(pixels), torch_outputs, strict=True):
                error = np.abs(actual - expected).max() / np.abs(expected).max()
                if not error <= _TOLERANCE:  # NaN fails too
                    raise MachineError(
                        f"The converted file differs from the PyTorch model by {error:.1%}. "
                        f"The weights are in {self.run.torch_file}."
                    )
