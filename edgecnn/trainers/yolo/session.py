"""Train, convert, run and time one YOLO model. Only the child process imports this."""

import math
import os
import shutil
import time
from contextlib import ExitStack
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch
import ultralytics
from numpy.typing import NDArray
from torch.utils.flop_counter import FlopCounterMode
from ultralytics.engine import trainer as engine
from ultralytics.nn.tasks import load_checkpoint

from edgecnn.child import tell
from edgecnn.locking import holding_locks
from edgecnn.runs.records import Epoch, History
from edgecnn.runtime.errors import InputError
from edgecnn.runtime.machine import describe_machine
from edgecnn.runtime.preprocessing import Pixels
from edgecnn.runtime.timing import time_calls
from edgecnn.trainers.yolo.launch import EpochStarted, StepEnded, TrainedYolo, YoloJob
from edgecnn.trainers.yolo.ultralytics_trainers import TRAINERS
from edgecnn.trainers.yolo.weights import (
    Checkpoint,
    check_weights,
    portable_checkpoint,
    pretrained_weights,
)
from edgecnn.trainers.yolo.wrapper import Wrapper, to_tflite
from edgecnn.training.resources import core_count, monitor_usage

# In the child's temporary folder. Ultralytics itself writes the last two.
_START = Path("start.pt")
_LAST = Path("weights/last.pt")
_BEST = Path("weights/best.pt")


class Session:
    """Answers `YoloTrainer`'s requests: `prepare`, then `train`, and then any of the others."""

    def __init__(self) -> None:
        os.chdir(os.environ["YOLO_CONFIG_DIR"])
        ultralytics.settings.update(sync=False)
        # The integrations upload to any tracker that is installed or has a key in the environment.
        engine.callbacks.add_integration_callbacks = lambda _: None
        engine.check_amp = lambda _: True  # it would download another model to try

    @holding_locks()  # keeps downloaded weights in the cache until they are copied
    def prepare(self, job: YoloJob, resumes: bool) -> tuple[str, str]:
        """Fetch and check the initial weights. Return the hardware's name and the dtype policy."""
        self._job = job
        settings = job.settings
        if settings.pretrained and not resumes:
            source = job.weights or pretrained_weights(job.spec)
            shutil.copyfile(source, _START)  # Ultralytics rewrites names with a quote or "yolov5"
            if job.weights:
                check_weights(source, _START, job.spec)
        self._has_gpu = torch.cuda.is_available()
        self._cpu_name = describe_machine().as_cpu
        self._precision: str = settings.precision if self._has_gpu else "float32"
        if self._precision == "auto":  # in float16, some older cards train to nothing
            has_bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False)
            self._precision = "mixed_bfloat16" if has_bfloat16 else "float32"
        hardware = f"{torch.cuda.get_device_name()} (GPU)" if self._has_gpu else self._cpu_name
        return hardware, self._precision

    def train(self) -> TrainedYolo:
        """Train, from the run's checkpoint if it has one, and keep the best epoch's model."""
        job = self._job
        saved = Checkpoint.load(job.checkpoint) if job.checkpoint.exists() else None
        start: dict[str, Any] = {"model": job.spec.architecture, "pretrained": False}
        if saved:
            _LAST.parent.mkdir()
            _LAST.write_bytes(saved.last)
            _BEST.write_bytes(saved.best)
            start = {"model": str(_LAST), "resume": str(_LAST)}
        elif job.settings.pretrained:
            start = {"model": str(_START), "pretrained": True}
        if not saved or len(saved.history.epochs) < job.settings.epochs:
            self._fit(start, saved.history if saved else None)

        model = load_checkpoint(_BEST)[0]
        size = job.settings.size
        self._wrapper = Wrapper(model)
        with FlopCounterMode(display=False) as counter:
            self._wrapper(torch.zeros(1, size, size, 3))
        return TrainedYolo(
            history=Checkpoint.load(job.checkpoint).history,
            weights=portable_checkpoint(model, size),
            parameters=sum(parameter.numel() for parameter in model.parameters()),
            macs=counter.get_total_flops() // 2,
            versions={"ultralytics": ultralytics.__version__, "torch": version("torch")},
        )

    def convert(self) -> tuple[bytes, tuple[int, ...]]:
        """Return the model as a float .tflite, and a detector's strides."""
        return to_tflite(self._wrapper, self._job.settings.size), self._wrapper.strides

    def run(self, batch: Pixels) -> list[NDArray[np.float32]]:
        """Return what the exported file would for uint8 pixels, (photos, size, size, 3)."""
        outputs = self._wrapper(torch.tensor(batch).float())
        if len(outputs) == 1:  # a classifier's logits, to which export adds a softmax
            return [outputs[0].softmax(1).numpy()]
        return [output.numpy() for output in outputs]

    def time(self, batch: Pixels) -> tuple[list[float], str]:
        """Return the milliseconds of repeated inferences on the CPU, and that CPU's name."""
        image = torch.tensor(batch).float()
        return time_calls(lambda: self._wrapper(image)), self._cpu_name

    def _fit(self, start: dict[str, Any], history: History | None) -> None:
        device = "" if self._has_gpu else "cpu"
        trainer_class = TRAINERS[self._job.spec.task]
        trainer = trainer_class(self._job, self._precision, Path.cwd(), device=device, **start)
        torch.set_num_threads(core_count())  # Ultralytics leaves one idle
        with ExitStack() as monitoring:
            recorder = _EpochRecorder(self._job.checkpoint, history, monitoring, self._has_gpu)
            trainer.add_callback("on_train_epoch_start", recorder.before_epoch)
            trainer.add_callback("on_train_batch_end", recorder.after_step)
            trainer.add_callback("on_model_save", recorder.after_epoch)
            trainer.train()


class _EpochRecorder:
    """Ultralytics callbacks that report progress, and save the run's checkpoint every epoch."""

    def __init__(
        self, checkpoint: Path, history: History | None, monitoring: ExitStack, has_gpu: bool
    ) -> None:
        self._checkpoint = checkpoint
        self._history = history
        self._monitoring = monitoring
        self._has_gpu = has_gpu

    def before_epoch(self, trainer: Any) -> None:
        self._monitoring.close()
        self._started = time.perf_counter()
        self._usage = self._monitoring.enter_context(monitor_usage(gpus=self._has_gpu))
        tell(EpochStarted(trainer.epoch + 1, len(trainer.train_loader)))

    def after_step(self, trainer: Any) -> None:
        loss = float(trainer.loss.detach())
        if not math.isfinite(loss):
            raise InputError(
                f"Training diverged in epoch {trainer.epoch + 1}: the loss is {loss}. "
                "Lower learning_rate in a --recipe."
            )
        tell(StepEnded())

    def after_epoch(self, trainer: Any) -> None:
        epoch = Epoch(
            number=trainer.epoch + 1,
            phase=trainer.phase,
            metrics=trainer.epoch_metrics,
            seconds=time.perf_counter() - self._started,
            usage=self._usage(),
            learning_rate=min(trainer.lr.values()),
        )
        earlier = self._history or History((), epoch.number)
        best = epoch.number if trainer.fitness == trainer.best_fitness else earlier.best
        self._history = History((*earlier.epochs, epoch), best)
        Checkpoint(self._history, _LAST.read_bytes(), _BEST.read_bytes()).save(self._checkpoint)
        tell(self._history)
