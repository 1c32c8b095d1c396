"""The first half of `edgecnn export MODEL_FILE`: make a run of a model trained elsewhere."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from edgecnn.data.bit_depth import with_bit_depth
from edgecnn.data.photos import Dataset
from edgecnn.data.pixel_cache import PixelCache
from edgecnn.data.samples import Splits
from edgecnn.extras import require_training
from edgecnn.leakage.imported_files import exclude_photos_seen_by_file
from edgecnn.locking import holding_locks
from edgecnn.runs.folder import Run
from edgecnn.runs.records import family_of_file
from edgecnn.runtime.boxes import MIN_SCORE
from edgecnn.runtime.card import CLASSIFICATION, ModelCard, PixelRange
from edgecnn.runtime.errors import InputError
from edgecnn.runtime.interpreter import TfliteModel
from edgecnn.runtime.text import counted, percent, printable
from edgecnn.settings import PLACEHOLDERS, TrainSettings
from edgecnn.tasks import TASKS
from edgecnn.trainers.imported.card import output_classes
from edgecnn.trainers.lifecycle import NewRun, start_run
from edgecnn.trainers.prepare import split_and_decode

if TYPE_CHECKING:
    from edgecnn.trainers.imported.keras_file import KerasFile
    from edgecnn.trainers.imported.tflite_file import TfliteFile

logger = logging.getLogger(__name__)

# What run.json says of a model that edgecnn did not train.
_IMPORTED_SETTINGS = {"model": "imported", "pretrained": False, "weights": None}


@holding_locks()
def import_model(
    model_file: Path,
    data: str | Path | None,
    settings: TrainSettings | None = None,
    *,
    labels: Path | None = None,
    pixel_range: PixelRange | None = None,
    out: Path | None = None,
    force: bool = False,
) -> Path:
    """Make a run of a Keras file or a float .tflite, scored on `data`, and return its folder.

    Of `settings`, those for the preprocessing, the split and the seed apply. With `force`, the new
    run takes the place of `out` only once an export of it has passed.
    """
    require_training("Export")
    if data is None:
        raise InputError(f"{model_file} needs photos to calibrate and verify it. Pass --data DIR.")
    settings = settings or TrainSettings()
    tflite = TfliteModel(model_file) if family_of_file(model_file.name) == "tflite" else None
    new = NewRun.of(data, out, force, TASKS[tflite.task if tflite else CLASSIFICATION])
    embedded_card = tflite.card if tflite else None
    if embedded_card and (labels or pixel_range or settings.resize or settings.roi):
        raise InputError(
            f"{model_file} describes itself. Drop --labels, --pixel-range, resize and roi."
        )
    resolved = settings.resolve(PLACEHOLDERS).model_copy(update=_IMPORTED_SETTINGS)
    classes = output_classes(model_file, tflite, labels, new.dataset)
    draft_card = ModelCard(classes, with_bit_depth(resolved.preprocessing, new.dataset))
    model = _load(tflite or model_file, new.dataset, draft_card, settings.size, pixel_range)

    cache = PixelCache(model.card.preprocessing)
    dataset, manifest = split_and_decode(new.dataset, settings, cache, new.run.path)
    if embedded_card:
        dataset, manifest = exclude_photos_seen_by_file(
            dataset, manifest, embedded_card, model_file
        )
    record = replace(
        new.record(resolved, classes, cache.preprocessing),
        imported_from=printable(model_file.name),
        strides=model.card.strides,
        box_coding=model.card.box_coding,
        min_score=model.card.unsure.threshold if model.card.strides else MIN_SCORE,
        licence=model.card.provenance.get("licence"),
    )
    start_run(model.trainer(new.run, record, Splits.of(dataset, classes, cache)), manifest)
    _log_scores(model_file, new.run, new.dataset)
    return new.run.path


def _load(
    source: TfliteModel | Path,
    dataset: Dataset,
    draft_card: ModelCard,
    size: int | None,
    pixel_range: PixelRange | None,
) -> "TfliteFile | KerasFile":
    # Imported late: a framework takes seconds, and each format needs only its own.
    if isinstance(source, TfliteModel):
        from edgecnn.trainers.imported.tflite_file import TfliteFile

        return TfliteFile(source, dataset, draft_card, size, pixel_range)
    from edgecnn.trainers.imported.keras_file import KerasFile

    return KerasFile(source, dataset, draft_card, size, pixel_range)


def _log_scores(model_file: Path, run: Run, dataset: Dataset) -> None:
    scores = run.baseline().scores
    logger.info(
        f"{model_file} scores {percent(scores.accuracy)} on {counted(scores.images, 'test photo')}."
    )
    if not dataset.in_split("val"):
        logger.warning(
            "The model may have been trained on its validation and test photos, which inflates its "
            f"accuracy and hides quantization loss. Give {dataset.root} `val` and `test` folders "
            "that it has not seen, beside `train`."
        )
    if dataset.task == CLASSIFICATION and scores.balanced_accuracy < 1.5 / len(dataset.classes):
        logger.warning("That is little better than chance. Check --labels and --pixel-range.")
