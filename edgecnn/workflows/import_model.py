"""edgecnn export MODEL: make a run of a Keras model or a float .tflite from elsewhere."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from edgecnn.data.bit_depth import with_bit_depth
from edgecnn.data.photos import Dataset
from edgecnn.data.pixel_cache import PixelCache
from edgecnn.data.readers.label_files import read_labels_file
from edgecnn.data.readers.sources import source_to_store
from edgecnn.data.samples import Splits
from edgecnn.data.split.exclusions import LeftOut
from edgecnn.extras import require_training
from edgecnn.leakage.held_out import seen_by_file
from edgecnn.locking import holding_locks
from edgecnn.runs.folder import Run
from edgecnn.runs.records import RUN_FORMAT, History, Manifest, RunRecord
from edgecnn.runtime.card import CLASSIFICATION, RAW_PIXELS, ModelCard, PixelRange
from edgecnn.runtime.errors import InputError
from edgecnn.runtime.interpreter import TfliteModel
from edgecnn.runtime.machine import describe_machine
from edgecnn.runtime.third_party import class_count, resolve_card
from edgecnn.runtime.timing import summarise_latency, time_calls
from edgecnn.settings import PLACEHOLDERS, TrainSettings
from edgecnn.storage import write_bytes, write_record
from edgecnn.tasks import TASKS
from edgecnn.text import counted, listed, percent, printable
from edgecnn.trainers.baseline import save_baseline
from edgecnn.trainers.prepare import NewRun, split_and_cached

logger = logging.getLogger(__name__)

_PHOTOS_FOR_RANGE_CHECK = 96


@dataclass(frozen=True)
class _Import:
    card: ModelCard
    # Checks it against the photos, and gives what then writes it into a run and finishes that.
    examine: Callable[[Splits], Callable[[Run, RunRecord], None]]


def is_tflite(model_file: Path) -> bool:
    return model_file.suffix.lower() == ".tflite"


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
    """The new run's folder. Of `settings`, the size, resize rule, split and seed apply.

    With `force`, it takes the place of `out` only once an export of it has passed.
    """
    require_training("Export")
    if data is None:
        raise InputError(f"{model_file} needs photos to calibrate and verify it. Pass --data DIR.")
    settings, file = (
        settings or TrainSettings(),
        TfliteModel(model_file) if is_tflite(model_file) else None,
    )
    start = NewRun.of(data, out, force, TASKS[file.task if file else CLASSIFICATION])
    run, found, own = start.run, start.found, file.card if file else None
    if own and (labels or pixel_range or {"resize", "roi"} & settings.given().keys()):
        raise InputError(
            f"{model_file} describes itself. Drop --labels, --pixel-range, resize and roi."
        )
    classes = _classes(model_file, file, labels, found)
    blank = ModelCard(classes, with_bit_depth(settings.resolve(PLACEHOLDERS).preprocessing, found))
    if file:
        imported = _tflite(file, found, blank, settings.given().get("size"), pixel_range)
    else:
        imported = _keras(model_file, found, blank, settings.given().get("size"), pixel_range)

    cache = PixelCache(imported.card.preprocessing)
    dataset, manifest = split_and_cached(found, settings, cache, run.path)
    if own:
        dataset, manifest = _without_seen_tests(dataset, manifest, own, model_file)
    finish = imported.examine(Splits.of(dataset, classes, cache))
    record = RunRecord(
        format=RUN_FORMAT,
        task=found.task,
        data=source_to_store(data),
        classes=classes,
        preprocessing=cache.preprocessing,
        settings=settings.resolve(PLACEHOLDERS).model_copy(
            update={"model": "imported", "pretrained": False, "weights": None}
        ),
        versions={},
        started=datetime.now(UTC),
        imported_from=printable(model_file.name),
        strides=imported.card.strides,
        licence=imported.card.provenance.get("licence"),
    )
    run.begin(record, manifest)
    finish(run, record)
    _tell(model_file, run, found)
    return run.path


def _without_seen_tests(
    dataset: Dataset, manifest: Manifest, card: ModelCard, model_file: Path
) -> tuple[Dataset, Manifest]:
    """A file that edgecnn wrote was trained on another split, perhaps of these very photos."""
    tests = dataset.in_split("test")
    offered = replace(dataset, photos=tuple(tests)) if manifest.own_test_split else dataset
    seen = seen_by_file(card, str(model_file), offered) & {photo.sha256 for photo in tests}
    if not seen:
        return dataset, manifest
    if all(photo.sha256 in seen for photo in tests):
        raise InputError(
            f"{model_file} may have been trained on every test photo of {dataset.root}. Export its "
            "run instead, or give the data a `test` folder that it has not seen."
        )
    logger.warning(
        f"Leaving out {counted(len(seen), 'test photo')} that {model_file} may have trained on."
    )
    photos = tuple(photo for photo in dataset.photos if photo.sha256 not in seen)
    kept = tuple(entry for entry in manifest.photos if entry.sha256 not in seen)
    left_out = [LeftOut.of(e.sha256, e.path, "taught") for e in manifest.photos if e.sha256 in seen]
    manifest = replace(manifest, photos=kept, left_out=(*manifest.left_out, *left_out))
    return replace(dataset, photos=photos), manifest


def _classes(
    model_file: Path, file: TfliteModel | None, labels: Path | None, found: Dataset
) -> tuple[str, ...]:
    """The names of its outputs: the user's, or else the file's, or else the sorted folders'."""
    stated = (file.card or file.metadata).labels if file else None
    if not labels and stated is None:
        return found.classes
    classes = tuple(read_labels_file(labels)) if labels else stated or ()
    if sorted(classes) != sorted(found.classes):
        odd = sorted({*classes} ^ {*found.classes}) or list(classes)
        remedy = "" if labels or (file and file.card) else ", or name its outputs with --labels"
        raise InputError(
            f"{labels or model_file} must name each class in {found.root} once. "
            f"Check {listed(odd)}{remedy}."
        )
    return classes


def _keras(
    path: Path, found: Dataset, card: ModelCard, size: int | None, pixel_range: PixelRange | None
) -> _Import:
    from edgecnn.exporters import keras_import
    from edgecnn.graph.from_keras import load_keras
    from edgecnn.training.baseline import finish_run
    from edgecnn.training.hardware import find_hardware

    graph = keras_import.logits_graph(load_keras(path), size)
    _check_count(path, graph.build().output_shape[-1], found)

    def examine(splits: Splits) -> Callable[[Run, RunRecord], None]:
        if pixel_range is None:
            keras_import.check_pixel_range(
                graph, splits.train.balanced_sample(_PHOTOS_FOR_RANGE_CHECK, 0)
            )
        raw = keras_import.with_raw_pixel_input(graph, pixel_range or RAW_PIXELS)
        return lambda run, record: finish_run(
            run, record, raw, History((), 0), splits, find_hardware()
        )

    return _Import(_sized(card, *graph.input_shape[:2]), examine)


def _tflite(
    file: TfliteModel,
    found: Dataset,
    card: ModelCard,
    size: int | None,
    pixel_range: PixelRange | None,
) -> _Import:
    from edgecnn.exporters.artifact import Artifact
    from edgecnn.tflite.float_import import check_float, count_parameters_and_macs, to_export_source

    check_float(file)
    if not file.card:
        _check_count(Path(file.name), class_count(file), found)
    described = resolve_card(file, card.labels, pixel_range)
    rule = described.preprocessing
    if size and (rule.height, rule.width) != (size, size):
        raise InputError(f"{file.name} takes only {rule.height}×{rule.width} pixels. Drop --size.")
    card = (
        replace(file.card, pixel_range=RAW_PIXELS)
        if file.card
        else _sized(card, rule.height, rule.width)
    )
    source = to_export_source(file, described.pixel_range)
    model, (parameters, macs) = (
        Artifact.from_flatbuffer(source, "float32", card).load(),
        count_parameters_and_macs(source),
    )

    def finish(splits: Splits, run: Run, record: RunRecord) -> None:
        write_bytes(run.source_file, source)
        write_record(run.history_file, History((), 0))
        save_baseline(
            run,
            record,
            splits,
            lambda batch: [model.run(pixels) for pixels in batch],
            latency_ms=summarise_latency(time_calls(model.model.invoke)),
            hardware=f"{describe_machine().model} (CPU, 1 thread)",
            framework=file.runtime,
            trained_in="float32",
            parameters=parameters,
            macs=macs,
        )
        run.mark_finished(record, {})

    return _Import(card, lambda splits: partial(finish, splits))


def _sized(card: ModelCard, height: int, width: int) -> ModelCard:
    return replace(card, preprocessing=replace(card.preprocessing, width=width, height=height))


def _check_count(path: Path, count: int, found: Dataset) -> None:
    if count != len(found.classes):
        raise InputError(
            f"{path} has {counted(count, 'class')}, but {found.root} has {len(found.classes)}. "
            "Give the data that it was trained for."
        )


def _tell(model_file: Path, run: Run, found: Dataset) -> None:
    scores = run.baseline().scores
    logger.info(
        f"{model_file} scores {percent(scores.accuracy)} on {counted(scores.images, 'test photo')}."
    )
    if not found.in_split("val"):
        logger.warning(
            "The model may have been trained on the photos that judge it, which flatters its "
            f"accuracy and hides damage. Give {found.root} `val` and `test` folders that it has "
            "not seen, beside `train`."
        )
    if found.task == CLASSIFICATION and scores.balanced_accuracy < 1.5 / len(found.classes):
        logger.warning("That is little better than chance. Check --labels and --pixel-range.")
