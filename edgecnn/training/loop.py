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
    """A source of batches, whose length is the number of steps in an epoch."""

    def __len__(self) -> int: ...

    def epoch(self, number: int) -> Iterator[Batch]: ...


@dataclass(frozen=True)
class FitConfig:
    """What `fit` trains on, for how long, and how it chooses the epoch to keep."""

    phase: str
    epochs: int
    batches: Batches
    validate: Callable[[], Metrics]
    # The epoch with the greatest score is kept. Without this function, the last one is.
    selection_score: Callable[[Metrics], tuple[float, ...]] | None
    # A later epoch is kept unless its score falls short of the best by this share of it. On a few
    # photos the very best is mostly luck, and the end of a schedule is the safer choice.
    tolerance: float = 0
    # Sets the starting weights and reports on them as epoch 0, which the others must beat.
    prepare: Callable[[], Epoch] | None = None
    # The next epoch's learning rate, from the epochs so far, unless the optimizer has a schedule.
    learning_rate: Callable[[Sequence[Epoch]], float] | None = None
    # Raises if an epoch is not fit to be saved.
    check: Callable[[Epoch], None] | None = None


def fit(
    model: keras.Model,
    config: FitConfig,
    checkpoint: Path | None = None,
    should_continue: Callable[[int], bool] | None = None,
) -> History:
    """Train a compiled model, from `checkpoint` if that exists, and leave it at its best epoch.

    `should_continue` gets the number of each epoch after the first, and can pause the training
    before it. A later call resumes from the checkpoint.
    """
    model.optimizer.build(model.trainable_variables)
    optimizer = model.optimizer
    progress = None
    first_epoch = 0 if config.prepare else 1
    if checkpoint and checkpoint.exists():
        progress = restore_checkpoint(checkpoint, model)
        logger.info(f"Resuming after epoch {progress.history.epochs[-1].number}.")
        first_epoch = progress.history.epochs[-1].number + 1

    for number in range(first_epoch, config.epochs + 1):
        if progress and should_continue and not should_continue(number):
            break
        if config.learning_rate:
            epochs_so_far = progress.history.epochs if progress else ()
            optimizer.learning_rate = config.learning_rate(epochs_so_far)
        with monitor_usage(gpus=replica_count() * trains_on_gpu()) as usage:
            if config.prepare and not number:
                epoch = config.prepare()
            else:
                epoch = _train_epoch(model, config, number)
            epoch = replace(epoch, usage=usage())
        if config.check:
            config.check(epoch)
        progress = _record_epoch(progress, epoch, model, config)
        if checkpoint:
            save_checkpoint(checkpoint, model, progress)
        is_best = progress.history.best == number and bool(config.selection_score)
        logger.info(describe_epoch(epoch, config.epochs, best=is_best))
        for callback in active_callbacks.get():
            callback.after_epoch(epoch)

    assert progress
    model.set_weights(progress.best_weights)
    return progress.history


def _train_epoch(model: keras.Model, config: FitConfig, number: int) -> Epoch:
    start = time.perf_counter()
    totals: Counter[str] = Counter()
    steps = len(config.batches)
    with working(f"Epoch {number}/{config.epochs}", steps) as advance:
        for batch in _prefetch(config.batches.epoch(number)):
            logs = model.train_on_batch(*shard_batch(model, batch), return_dict=True)
            _check_finite(model, logs["loss"], number)
            totals.update({key: x for key, x in logs.items() if not key.endswith("_loss")})
            advance(1)
            for callback in active_callbacks.get():
                callback.after_step()
        _check_loss_scale(model, number)
        metrics = {name: total / steps for name, total in totals.items()} | config.validate()
        _check_finite(model, metrics.get("val_loss", 0), number)
    seconds = time.perf_counter() - start
    learning_rate = float(keras.ops.convert_to_numpy(model.optimizer.learning_rate))
    return Epoch(number, config.phase, metrics, seconds, learning_rate=learning_rate)


def _check_finite(model: keras.Model, loss: float, epoch: int) -> None:
    if not math.isfinite(loss):
        raise _divergence_error(model, epoch, f"the loss is {loss}")


def _check_loss_scale(model: keras.Model, epoch: int) -> None:
    optimizer = model.optimizer
    if isinstance(optimizer, LossScaleOptimizer) and optimizer.scale < _LEAST_LOSS_SCALE:
        raise _divergence_error(model, epoch, "the gradients keep overflowing")


def _divergence_error(model: keras.Model, epoch: int, cause: str) -> InputError:
    remedy = "Lower learning_rate"
    if isinstance(model.optimizer, LossScaleOptimizer):
        remedy += ', or set precision = "float32",'
    return InputError(f"Training diverged in epoch {epoch}: {cause}. {remedy} in a --recipe.")


def _record_epoch(
    before: Progress | None, epoch: Epoch, model: keras.Model, config: FitConfig
) -> Progress:
    """Add an epoch to the history, and remember the model's weights if it is the best so far."""
    epochs = (*(before.history.epochs if before else ()), epoch)
    score = config.selection_score
    best = epoch
    if before and score:
        top = max(score(earlier.metrics) for earlier in before.history.epochs)
        if score(epoch.metrics) <= (top[0] - config.tolerance * abs(top[0]), *top[1:]):
            best = before.history.kept
    weights = before.best_weights if before and best is not epoch else model.get_weights()
    return Progress(History(epochs, best.number), weights)


def _prefetch(batches: Iterator[Batch]) -> Iterator[Batch]:
    """Prepare the next batch while the model works on this one."""
    with ThreadPoolExecutor(1) as pool:
        upcoming = pool.submit(next, batches, None)
        while (batch := upcoming.result()) is not None:
            upcoming = pool.submit(next, batches, None)
            yield batch
