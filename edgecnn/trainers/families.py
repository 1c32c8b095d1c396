"""Send each step of `edgecnn train` to the model's family: Keras or Ultralytics."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from edgecnn.data.photos import Dataset
from edgecnn.data.samples import Splits
from edgecnn.models.registry import find_model
from edgecnn.models.yolo import YOLO_MODELS
from edgecnn.runs.folder import Run
from edgecnn.runs.records import Manifest, RunRecord
from edgecnn.runs.tuned import describe_tuned
from edgecnn.runtime.card import DETECTION
from edgecnn.settings import ResolvedTraining, TrainSettings
from edgecnn.tasks import TASKS, Task
from edgecnn.trainers.protocol import Trainer
from edgecnn.trainers.yolo.defaults import choose_yolo, choose_yolo_schedule
from edgecnn.trainers.yolo.launch import require_ultralytics, ultralytics_child
from edgecnn.trainers.yolo.trainer import YoloTrainer
from edgecnn.training.defaults import choose_model, choose_schedule

logger = logging.getLogger(__name__)


def task_of_model(name: str | None) -> Task | None:
    """Return the only task that a model can do, or None if the labels decide.

    The labels are then read for that task, and its reader explains if they do not suit it.
    """
    if name in YOLO_MODELS:
        return TASKS[YOLO_MODELS[name].task]
    if name is not None:
        find_model(name)  # refuses a name that is unknown
    return None


def choose_model_and_size(settings: TrainSettings, dataset: Dataset) -> TrainSettings:
    """Fill in and check what must be known before any photo is decoded."""
    if settings.model in YOLO_MODELS:
        require_ultralytics(settings.model)
        return choose_yolo(YOLO_MODELS[settings.model], settings)
    return choose_model(settings, dataset)


def tune_on_validation(settings: TrainSettings, splits: Splits, *, distils: bool) -> dict[str, Any]:
    """Return the settings that the validation photos choose, which only a linear probe can tell."""
    if settings.model in YOLO_MODELS or not settings.pretrained:
        return {}
    # Imported late: the framework takes seconds, and bad input should not wait for it.
    from edgecnn.training.detection.mirroring import mirror_keeps_classes
    from edgecnn.training.tuning.fine_tuning import tune_fine_tuning

    if splits.train.task != DETECTION:
        return tune_fine_tuning(settings, splits.train, splits.val, distils=distils)
    if settings.augment and "flip" in settings.augment.given():
        return {}
    tuned = {"augment": {"flip": mirror_keeps_classes(settings, splits.train, splits.val)}}
    logger.info(" ".join(describe_tuned(settings.over(tuned), tuned)))
    return tuned


def resolve_training(settings: TrainSettings, training_photos: int) -> ResolvedTraining:
    """Choose the remaining settings for the result of `choose_model_and_size`."""
    if settings.model in YOLO_MODELS:
        return choose_yolo_schedule(YOLO_MODELS[settings.model], settings, training_photos)
    return choose_schedule(settings, training_photos)


@contextmanager
def open_trainer(
    run: Run, record: RunRecord, manifest: Manifest, splits: Splits, *, is_new: bool
) -> Iterator[Trainer]:
    """Yield the trainer for the record's model, and end any process that it needed."""
    if record.family == "ultralytics":
        require_ultralytics(record.settings.model)
        with ultralytics_child() as child:
            yield YoloTrainer(child, run, record, splits, is_new=is_new)
    else:
        # Imported late: the framework takes seconds, and bad input should not wait for it.
        from edgecnn.trainers.keras_trainer import KerasTrainer

        yield KerasTrainer.from_record(run, record, manifest, splits)
