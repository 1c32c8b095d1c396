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
from edgecnn.runtime.errors import MachineError
from edgecnn.runtime.images import Pixels
from edgecnn.runtime.timing import summarise_latency
from edgecnn.storage import write_bytes, write_record
from edgecnn.tasks import Outputs
from edgecnn.trainers.baseline import save_baseline
from edgecnn.trainers.yolo.launch import Trained, YoloJob
from edgecnn.training.epoch_log import describe_epoch

logger = logging.getLogger(__name__)

# Of each output's largest value. The float file is held to PyTorch by this.
_TOLERANCE = 0.01


class YoloTrainer:
    def __init__(
        self, child: Child, run: Run, record: RunRecord, splits: Splits, *, is_new: bool
    ) -> None:
        self._child, self._run, self._record, self._splits = child, run, record, splits
        settings = record.settings
        weights = Run(settings.start_run).torch_file if settings.start_run else settings.weights
        course = YoloJob(
            YOLO_MODELS[settings.model],
            settings,
            splits.train,
            splits.val,
            weights and weights.absolute(),
            run.checkpoint_file.absolute(),
        )
        with working("Starting Ultralytics"):
            resumes = not is_new and run.checkpoint_file.exists()
            self.hardware_name, self.dtype_policy = child.ask("prepare", course, resumes)

    def learn(self) -> None:
        trained, run, child = self._train(), self._run, self._child
        write_bytes(run.torch_file, trained.weights)
        write_record(run.history_file, trained.history)
        with working("Converting to a float .tflite"):
            source, strides = child.ask("convert")
        record = replace(self._record, strides=strides, licence=LICENCE)
        self._check(source, record)
        write_bytes(run.source_file, source)
        samples_ms, timed_on = child.ask("time", self._splits.test.pixels([0]))
        save_baseline(
            run,
            record,
            self._splits,
            self._outputs,
            latency_ms=summarise_latency(samples_ms),
            hardware=timed_on,
            framework=f"PyTorch {trained.versions['torch']}",
            trained_in=self.dtype_policy,
            parameters=trained.parameters,
            macs=trained.macs,
            trained_on=self.hardware_name,
        )
        run.mark_finished(record, trained.versions)
        run.checkpoint_file.unlink()

    def _train(self) -> Trained:
        epochs, bar = self._record.settings.epochs, ExitStack()
        advance: Advance

        def hear(news: tuple[int, int] | History | None) -> None:
            nonlocal advance
            if isinstance(news, History):
                bar.close()
                epoch = news.epochs[-1]
                logger.info(describe_epoch(epoch, epochs, best=news.best == epoch.number))
            elif news:
                advance = bar.enter_context(working(f"Epoch {news[0]}/{epochs}", news[1]))
            else:
                advance(1)

        with bar:
            trained: Trained = self._child.ask("train", listener=hear)
        return trained

    def _outputs(self, batch: Pixels) -> list[Outputs]:
        return list(zip(*self._child.ask("run", batch), strict=True))

    def _check(self, source: bytes, record: RunRecord) -> None:
        from edgecnn.exporters.artifact import Artifact  # it needs LiteRT, which 32-bit ARM lacks

        model, batch = (
            Artifact.from_flatbuffer(source, "float32", record.card).load(),
            next(self._splits.val.batches(4)),
        )
        for pixels, expected in zip(batch, self._outputs(batch), strict=True):
            for found, wanted in zip(model.run(pixels), expected, strict=True):
                if not (error := np.abs(found - wanted).max() / np.abs(wanted).max()) <= _TOLERANCE:
                    raise MachineError(
                        f"The converted file differs from the PyTorch model by {error:.1%}. "
                        f"The weights are in {self._run.torch_file}."
                    )
