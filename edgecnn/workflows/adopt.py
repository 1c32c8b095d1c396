"""edgecnn export MODEL.keras: make a run of a model that was trained elsewhere."""

import logging
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from edgecnn.bench.labels import read_labels_file
from edgecnn.data.cache import PixelCache
from edgecnn.data.classes import check_classes
from edgecnn.data.photos import SPLITS
from edgecnn.data.samples import Samples
from edgecnn.data.sources import locate, remembered, short_name
from edgecnn.extras import require_training
from edgecnn.runs.placing import place_run, training_in
from edgecnn.runs.records import RUN_FORMAT, History, RunRecord
from edgecnn.runtime.card import CLASSIFICATION
from edgecnn.runtime.errors import InputError
from edgecnn.settings import TrainSettings
from edgecnn.tasks import TASKS
from edgecnn.text import counted, listed, percent, printable
from edgecnn.workflows.preparing import prepared

logger = logging.getLogger(__name__)

_PHOTOS_FOR_RANGE_CHECK = 96


def adopt(
    model_file: Path,
    data: str | Path | None,
    settings: TrainSettings | None = None,
    *,
    labels: Path | None = None,
    pixel_range: tuple[float, float] | None = None,
    out: Path | None = None,
    force: bool = False,
) -> Path:
    """The new run's folder. Of `settings`, the size, resize rule, split and seed apply.

    With `force`, it takes the place of `out` only once an export of it has passed.
    """
    require_training("Export")
    if data is None:
        raise InputError(f"{model_file} needs photos to calibrate and verify it. Pass --data DIR.")
    settings, root = settings or TrainSettings(), locate(data)
    run = place_run(out, root, short_name(data), force=force)
    found = TASKS[CLASSIFICATION].read_labels(root)
    check_classes(found)
    classes = tuple(read_labels_file(labels)) if labels else found.classes
    if sorted(classes) != sorted(found.classes):
        odd = sorted({*classes} ^ {*found.classes}) or list(classes)
        raise InputError(f"{labels} must name each class in {root} once. Check {listed(odd)}.")

    from edgecnn.compress import adopting
    from edgecnn.models.reading import load_keras
    from edgecnn.training.baseline import finish_run
    from edgecnn.training.hardware import find_hardware

    graph = adopting.logits_graph(load_keras(model_file), settings.given().get("size"))
    if (count := graph.build().output_shape[-1]) != len(classes):
        raise InputError(
            f"{model_file} has {counted(count, 'class')}, but {root} has {len(classes)}. "
            "Give the data that it was trained for."
        )
    height, width, _ = graph.input_shape
    cache = PixelCache(replace(settings.preprocessing, width=width, height=height))
    dataset, manifest = prepared(found, settings, cache, run.path)
    sides = [Samples(dataset.side(split), classes, cache) for split in SPLITS]
    if pixel_range is None:
        adopting.check_pixel_range(graph, sides[0].balanced_sample(_PHOTOS_FOR_RANGE_CHECK, 0))
    graph = adopting.taking_raw_pixels(graph, pixel_range or adopting.RAW_PIXELS)

    record = RunRecord(
        format=RUN_FORMAT,
        task=CLASSIFICATION,
        data=remembered(data),
        classes=classes,
        preprocessing=cache.rule,
        settings=settings.model_copy(
            update={"model": "imported", "pretrained": False, "weights": None}
        ),
        versions={},
        started=datetime.now(UTC),
        imported_from=printable(model_file.name),
    )
    with training_in(run):
        run.begin(record, manifest)
        finish_run(run, record, graph, History((), 0), sides, find_hardware())
    scores = run.baseline().scores
    logger.info(
        f"{model_file} scores {percent(scores.accuracy)} on {counted(scores.images, 'test photo')}."
    )
    if not found.side("val"):
        logger.warning(
            "The model may have been trained on the photos that judge it, which flatters its "
            f"accuracy and hides damage. Give {root} `val` and `test` folders that it has not "
            "seen, beside `train`."
        )
    if scores.balanced_accuracy < 1.5 / len(classes):
        logger.warning("That is little better than chance. Check --labels and --pixel-range.")
    return run.path
