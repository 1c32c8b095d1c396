"""One model's time in Ultralytics: it is trained, converted, scored and timed."""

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
from edgecnn.runtime.images import Pixels
from edgecnn.runtime.machine import describe_machine
from edgecnn.runtime.timing import time_calls
from edgecnn.trainers.yolo.launch import EpochStarted, StepEnded, TrainedYolo, YoloJob
from edgecnn.trainers.yolo.ultralytics_trainers import TRAINERS
from edgecnn.trainers.yolo.weights import (
    Checkpoint,
    check_weights,
    for_ultralytics,
    pretrained_weights,
)
from edgecnn.trainers.yolo.wrapper import Wrapper, to_tflite
from edgecnn.training.resources import core_count, monitor_usage

_START, _LAST, _BEST = Path("start.pt"), Path("weights/last.pt"), Path("weights/best.pt")


class Session:
    def __init__(self) -> None:
        os.chdir(os.environ["YOLO_CONFIG_DIR"])
        ultralytics.settings.update(sync=False)
        # Those upload to any tracker that is installed, or that the environment has a key for.
        engine.callbacks.add_integration_callbacks = lambda _: None
        engine.check_amp = lambda _: True  # it would download another model to try

    @holding_locks()  # keeps downloaded weights in the cache until they are copied
    def prepare(self, course: YoloJob, resumes: bool) -> tuple[str, str]:
        """All that can fail before a run is written. Gives the hardware and the precision."""
        self._course, settings = course, course.settings
        if settings.pretrained and not resumes:
            source = course.weights or pretrained_weights(course.spec)
            shutil.copyfile(source, _START)  # Ultralytics rewrites names with a quote or "yolov5"
            if course.weights:
                check_weights(source, _START, course.spec)
        self._gpu, self._cpu = torch.cuda.is_available(), describe_machine().as_cpu
        self._precision: str = settings.precision if self._gpu else "float32"
        if self._precision == "auto":  # in float16, some older cards train to nothing
            is_recent = torch.cuda.is_bf16_supported(including_emulation=False)
            self._precision = "mixed_bfloat16" if is_recent else "float32"
        return f"{torch.cuda.get_device_name()} (GPU)" if self._gpu else self._cpu, self._precision

    def train(self) -> TrainedYolo:
        """For each epoch it tells its number and steps, None for each step, and the history."""
        course = self._course
        done = Checkpoint.load(course.checkpoint) if course.checkpoint.exists() else None
        start: dict[str, Any] = {"model": course.spec.architecture, "pretrained": False}
        if done:
            _LAST.parent.mkdir()
            _LAST.write_bytes(done.last)
            _BEST.write_bytes(done.best)
            start = {"model": str(_LAST), "resume": str(_LAST)}
        elif course.settings.pretrained:
            start = {"model": str(_START), "pretrained": True}
        if not done or len(done.history.epochs) < course.settings.epochs:
            self._fit(start, done.history if done else None)

        model, size = load_checkpoint(_BEST)[0], course.settings.size
        self._wrapper = Wrapper(model)
        with FlopCounterMode(display=False) as counter:
            self._wrapper(torch.zeros(1, size, size, 3))
        return TrainedYolo(
            history=Checkpoint.load(course.checkpoint).history,
            weights=for_ultralytics(model, size),
            parameters=sum(parameter.numel() for parameter in model.parameters()),
            macs=counter.get_total_flops() // 2,
            versions={"ultralytics": ultralytics.__version__, "torch": version("torch")},
        )

    def convert(self) -> tuple[bytes, tuple[int, ...]]:
        """The float file, and a detector's strides."""
        return to_tflite(self._wrapper, self._course.settings.size), self._wrapper.strides

    def run(self, batch: Pixels) -> list[NDArray[np.float32]]:
        """As the finished file would answer."""
        first, *others = self._wrapper(torch.tensor(batch).float())
        return [output.numpy() for output in ((first, *others) if others else [first.softmax(1)])]

    def time(self, batch: Pixels) -> tuple[list[float], str]:
        image = torch.tensor(batch).float()
        return time_calls(lambda: self._wrapper(image)), self._cpu

    def _fit(self, start: dict[str, Any], history: History | None) -> None:
        course, device = self._course, "" if self._gpu else "cpu"
        trainer = TRAINERS[course.spec.task](
            course, self._precision, Path.cwd(), device=device, **start
        )
        torch.set_num_threads(core_count())  # Ultralytics leaves one idle
        sampling, began, usage = ExitStack(), 0.0, None

        def before_epoch(_: Any) -> None:
            nonlocal began, usage
            sampling.close()
            began, usage = (
                time.perf_counter(),
                sampling.enter_context(monitor_usage(gpus=self._gpu)),
            )
            tell(EpochStarted(trainer.epoch + 1, len(trainer.train_loader)))

        def after_step(_: Any) -> None:
            if not math.isfinite(loss := float(trainer.loss.detach())):
                raise InputError(
                    f"Training diverged in epoch {trainer.epoch + 1}: the loss is {loss}. "
                    "Lower learning_rate in a --recipe."
                )
            tell(StepEnded())

        def after_epoch(_: Any) -> None:
            nonlocal history
            assert usage
            number, rate = trainer.epoch + 1, min(trainer.lr.values())
            epoch = Epoch(
                number, trainer.phase, trainer.figures, time.perf_counter() - began, usage(), rate
            )
            best = history.best if history and trainer.fitness != trainer.best_fitness else number
            history = History((*(history.epochs if history else ()), epoch), best)
            Checkpoint(history, _LAST.read_bytes(), _BEST.read_bytes()).save(course.checkpoint)
            tell(history)

        trainer.add_callback("on_train_epoch_start", before_epoch)
        trainer.add_callback("on_train_batch_end", after_step)
        trainer.add_callback("on_model_save", after_epoch)
        with sampling:
            trainer.train()
