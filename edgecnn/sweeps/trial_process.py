"""The child process that trains one trial of a sweep. If it runs out of memory, it dies alone."""

import os
import queue
import threading
from contextlib import suppress

import psutil

from edgecnn.child import ChildDiedError, serve
from edgecnn.runs.folder import Run
from edgecnn.runs.records import Epoch
from edgecnn.runtime.errors import EdgeCnnError, MachineError, is_out_of_memory
from edgecnn.settings import TrainSettings
from edgecnn.sweeps.runner import TrialEnd, TrialRequest
from edgecnn.training.callbacks import Callback, using_callback

_PARENT = psutil.Process().parent()  # on Windows, getppid() stays the same when the parent dies
_replies: "queue.Queue[Epoch | TrialEnd]" = queue.Queue()


class _EpochReporter(Callback):
    def after_epoch(self, epoch: Epoch) -> None:
        _replies.put(epoch)


def answer(request: TrialRequest | None) -> Epoch | TrialEnd:
    """Start the trial if given a request, and wait for its next epoch or its end."""
    if request:
        threading.Thread(target=lambda: _replies.put(_run_trial(request)), daemon=True).start()
    while psutil.Process().parent() == _PARENT:
        with suppress(queue.Empty):
            return _replies.get(timeout=0.2)
    os._exit(1)  # an orphan would keep the run locked


def _run_trial(request: TrialRequest) -> TrialEnd:
    run = Run(request.out)
    try:
        with using_callback(_EpochReporter()):
            _train(request, run)
    except Exception as error:
        # A full disk or a failed download would fail every trial, and can be put right.
        return _failure(error, stops=_is_disk_error(error) or isinstance(error, MachineError))
    if not request.export_settings:
        return TrialEnd()
    try:
        exported = run.shipped_export() or request.commands.export(
            run.path, request.export_settings, data=request.data
        )
    except Exception as error:
        # The converter's failures are this one model's.
        return _failure(error, stops=_is_disk_error(error))
    return TrialEnd(int8_accuracy=exported.verdict.candidate.accuracy)


def _train(request: TrialRequest, run: Run) -> None:
    train = request.commands.train
    if not run.exists():
        train(request.data, request.settings, out=run.path)
    elif not run.record().finished:
        paths = request.settings.model_dump(include={"weights", "teacher"}, exclude_none=True)
        train(request.data, TrainSettings(**paths), out=run.path, resume=True)


def _is_disk_error(error: Exception) -> bool:
    return isinstance(error, OSError) or isinstance(error.__cause__, OSError)


def _failure(error: Exception, *, stops: bool) -> TrialEnd:
    if is_out_of_memory(error):
        return TrialEnd(failure="It ran out of memory.")
    message = str(error)
    if not isinstance(error, EdgeCnnError):
        message = f"{type(error).__name__}: {message.strip()[:300]}"
    return TrialEnd(
        failure=message, stops_the_sweep=stops and not isinstance(error, ChildDiedError)
    )


if __name__ == "__main__":
    serve(answer)
