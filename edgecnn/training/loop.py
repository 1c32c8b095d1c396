"""The one training loop. It knows nothing of labels: callers bring the batches and the loss."""

import logging
import math
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

import keras

from edgecnn.progress import working
from edgecnn.runs.records import Epoch, History, Metrics
from edgecnn.runtime.errors import InputError
from edgecnn.training.batches import Batch
from edgecnn.training.callbacks import active_callbacks
from edgecnn.training.checkpoint import Progress, restore_checkpoint, save_checkpoint
from edgecnn.training.data_parallel import replica_count, shard_batch, trains_on_gpu
from edgecnn.training.epoch_log import describe_epoch
from edgecnn.training.loss_scaling import LossScaleOptimizer
from edgecnn.training.resources import monitor_usage

logger = logging.getLogger(__name__)

# Gradients that overflow even at this scale always will, and then no step is ever taken.
_LEAST_LOSS_SCALE = 2**-8


class Batches(Protocol):
    def __len__(self) -> int: ...

    def epoch(self, number: int) -> Iterator[Batch]: ...


@dataclass(frozen=True)
class FitConfig:
    phase: str
    epochs: int
    batches: Batches
    validate: Callable[[], Metrics]
    # The epoch with the greatest merit is kept. With no such measure, the last one is.
    merit: Callable[[Metrics], tuple[float, ...]] | None
    # Sets the starting weights and reports on them as epoch 0, which the others must beat.
    prepare: Callable[[], Epoch] | None = None
    # The next epoch's learning rate, from the epochs so far, unless the optimizer has a schedule.
    rate: Callable[[Sequence[Epoch]], float] | None = None
    # Raises if an epoch is not fit to be saved.
    check: Callable[[Epoch], None] | None = None


def fit(
    model: keras.Model,
    lesson: FitConfig,
    checkpoint: Path | None = None,
    carry_on: Callable[[int], bool] | None = None,
) -> History:
    """Train a compiled model, from `checkpoint` if that exists, and leave it at its best epoch.

    It pauses before an epoch whose number `carry_on` refuses, once it has one to show.
    """
    model.optimizer.build(model.trainable_variables)
    optimizer = model.optimizer
    progress = None
    if checkpoint and checkpoint.exists():
        progress = restore_checkpoint(checkpoint, model)
        logger.info(f"Resuming after epoch {progress.history.epochs[-1].number}.")

    first = progress.history.epochs[-1].number + 1 if progress else 0 if lesson.prepare else 1
    for number in range(first, lesson.epochs + 1):
        if progress and carry_on and not carry_on(number):
            break
        if lesson.rate:
            optimizer.learning_rate = lesson.rate(progress.history.epochs if progress else ())
        with monitor_usage(gpus=replica_count() * trains_on_gpu()) as usage:
            if lesson.prepare and not number:
                epoch = lesson.prepare()
            else:
                epoch = _train(model, lesson, number)
                epoch = replace(
                    epoch, learning_rate=float(keras.ops.convert_to_numpy(optimizer.learning_rate))
                )
            epoch = replace(epoch, usage=usage())
        if lesson.check:
            lesson.check(epoch)
        progress = _advanced(progress, epoch, model, lesson)
        if checkpoint:
            save_checkpoint(checkpoint, model, progress)
        logger.info(
            describe_epoch(
                epoch, lesson.epochs, best=progress.history.best == number and bool(lesson.merit)
            )
        )
        for watcher in active_callbacks.get():
            watcher.after_epoch(epoch)

    assert progress
    model.set_weights(progress.best_weights)
    return progress.history


def _train(model: keras.Model, lesson: FitConfig, number: int) -> Epoch:
    start = time.perf_counter()
    totals: Counter[str] = Counter()
    steps = len(lesson.batches)
    with working(f"Epoch {number}/{lesson.epochs}", steps) as advance:
        for batch in _prefetched(lesson.batches.epoch(number)):
            logs = model.train_on_batch(*shard_batch(model, batch), return_dict=True)
            _check_finite(model, logs["loss"], number)
            totals.update({key: x for key, x in logs.items() if not key.endswith("_loss")})
            advance(1)
            for watcher in active_callbacks.get():
                watcher.after_step()
        _check_loss_scale(model, number)
        metrics = {name: total / steps for name, total in totals.items()} | lesson.validate()
        _check_finite(model, metrics.get("val_loss", 0), number)
    return Epoch(number, lesson.phase, metrics, time.perf_counter() - start)


def _check_finite(model: keras.Model, loss: float, epoch: int) -> None:
    if not math.isfinite(loss):
        raise _diverged(model, epoch, f"the loss is {loss}")


def _check_loss_scale(model: keras.Model, epoch: int) -> None:
    optimizer = model.optimizer
    if isinstance(optimizer, LossScaleOptimizer) and optimizer.scale < _LEAST_LOSS_SCALE:
        raise _diverged(model, epoch, "the gradients keep overflowing")


def _diverged(model: keras.Model, epoch: int, cause: str) -> InputError:
    remedy = "Lower learning_rate"
    if isinstance(model.optimizer, LossScaleOptimizer):
        remedy += ', or set precision = "float32",'
    return InputError(f"Training diverged in epoch {epoch}: {cause}. {remedy} in a --recipe.")


def _advanced(
    before: Progress | None, epoch: Epoch, model: keras.Model, lesson: FitConfig
) -> Progress:
    epochs = (*(before.history.epochs if before else ()), epoch)
    merit = lesson.merit
    best = max(epochs, key=lambda candidate: merit(candidate.metrics)) if merit else epoch
    weights = before.best_weights if before and best is not epoch else model.get_weights()
    return Progress(History(epochs, best.number), weights)


def _prefetched(batches: Iterator[Batch]) -> Iterator[Batch]:
    """Prepare the next batch while the model works on this one."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, batches, None)
        while (batch := coming.result()) is not None:
            coming = pool.submit(next, batches, None)
            yield batch
