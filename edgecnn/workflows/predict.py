"""edgecnn predict"""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from edgecnn.bench.labels import read_labels_file
from edgecnn.bench.subjects import exported_files
from edgecnn.data.folders import walk_files
from edgecnn.data.photos import SkippedFile
from edgecnn.progress import working
from edgecnn.runs.finding import finished_run
from edgecnn.runtime.classifier import Classifier
from edgecnn.runtime.errors import InputError
from edgecnn.runtime.pictures import UnreadableImageError
from edgecnn.text import listed, printable

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class FilePrediction:
    path: str
    label: str
    score: float
    top: tuple[tuple[str, float], ...]
    unsure: bool


@dataclass(frozen=True)
class PredictResult:
    predictions: tuple[FilePrediction, ...]
    skipped: tuple[SkippedFile, ...]


def predict(
    model: Path,
    images: Sequence[Path],
    *,
    threads: int = 1,
    labels: Path | None = None,
    pixel_range: tuple[float, float] | None = None,
) -> PredictResult:
    """Classify files, and all below folders, with a .tflite or with a run's int8 file."""
    if model.is_dir():
        model = exported_files(finished_run(model))[-1]
    names = read_labels_file(labels) if labels else None
    classifier = Classifier(model, threads=threads, labels=names, pixel_range=pixel_range)
    paths = list(_files(images))
    predictions, skipped = [], []
    with working("Classifying", len(paths)) as advance:
        for path in paths:
            name = printable(str(path))
            try:
                answer = classifier.predict(path)
                predictions.append(
                    FilePrediction(name, answer.label, answer.score, answer.top, answer.unsure)
                )
            except UnreadableImageError as error:
                if len(paths) == 1:
                    raise
                logger.warning(f"Skipping {path}: {error.reason}.")
                skipped.append(SkippedFile(name, printable(error.reason)))
            advance(1)
    if not predictions:
        raise InputError(f"There is no readable photo in {listed([str(p) for p in images])}.")
    return PredictResult(tuple(predictions), tuple(skipped))


def _files(images: Sequence[Path]) -> Iterator[Path]:
    for path in images:
        if not path.exists():
            raise InputError(f"{path} does not exist. Give image files, or folders of them.")
        yield from walk_files(path) if path.is_dir() else [path]
