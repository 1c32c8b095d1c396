"""The child process that trains one trial of a sweep. If it runs out of memory, it dies alone."""

import os
import queue
import threading
from contextlib import suppress
from typing import Any

from edgecnn.child import ChildDiedError, serve
from edgecnn.runs.folder import Run
from edgecnn.runs.records import Epoch
from edgecnn.runtime.errors import EdgeCnnError, MachineError, is_out_of_memory
from edgecnn.settings import TrainSettings
from edgecnn.sweeps.runner import Ending, Order
from edgecnn.training.callbacks import Callback, using_callback
from edgecnn.workflows.export import export
from edgecnn.workflows.train import train

_PARENT = os.getppid()
_news: "queue.Queue[Epoch | Ending]" = queue.Queue()


class _Reporter(Callback):
    def after_epoch(self, epoch: Epoch) -> None:
        _news.put(epoch)


def answer(order: Order | None) -> Any:
    """An order starts the trial. Each reply is its next epoch, or else its end."""
    if order:
        threading.Thread(target=lambda: _news.put(_carried_out(order)), daemon=True).start()
    while os.getppid() == _PARENT:
        with suppress(queue.Empty):
            return _news.get(timeout=0.2)
    os._exit(1)  # an orphan would keep the run locked


def _carried_out(order: Order) -> Ending:
    run, trained = Run(order.out), False
    try:
        with using_callback(_Reporter()):
            if not run.exists():
                train(order.data, order.settings, out=run.path)
            elif not run.record().finished:
                moved = order.settings.model_dump(include={"weights", "teacher"}, exclude_none=True)
                train(order.data, TrainSettings(**moved), out=run.path, resume=True)
        trained = True
        if order.export:
            exported = run.shipped_export() or export(run.path, order.export, data=order.data)
            return Ending(int8_accuracy=exported.verdict.candidate.accuracy)
        return Ending()
    except Exception as error:
        if is_out_of_memory(error):
            return Ending(failure="It ran out of memory.")
        is_known = isinstance(error, EdgeCnnError)
        failure = str(error) if is_known else f"{type(error).__name__}: {str(error).strip()[:300]}"
        # A full disk or a failed download would fail every trial, and can be put right.
        # The converter's failures are this one model's.
        on_disk = isinstance(error, OSError) or isinstance(error.__cause__, OSError)
        stops = on_disk if trained else on_disk or isinstance(error, MachineError)
        return Ending(
            failure=failure, stops_the_sweep=stops and not isinstance(error, ChildDiedError)
        )


if __name__ == "__main__":
    serve(answer)
