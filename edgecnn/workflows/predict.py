"""edgecnn predict: classify photos, or find the objects in them, on this machine."""

import logging
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from edgecnn.data.photos import SkippedFile
from edgecnn.data.readers.label_files import read_labels_file
from edgecnn.data.readers.listing import walk_files
from edgecnn.progress import working
from edgecnn.reports.annotated_photos import annotated_paths, draw_prediction
from edgecnn.results import short_repr
from edgecnn.runs.finding import finished_run
from edgecnn.runs.model_files import exported_files
from edgecnn.runtime.decoding import UnreadableImageError
from edgecnn.runtime.errors import InputError
from edgecnn.runtime.opening import open_model
from edgecnn.runtime.predictor import Found
from edgecnn.runtime.text import listed, printable
from edgecnn.storage import write_bytes
from edgecnn.tflite.activation_maps import ActivationMaps

logger = logging.getLogger(__name__)

_EXPLAINED = "explained"


@dataclass(frozen=True)
class FilePrediction:
    """A `Prediction`, with the photo that it is for and the annotated copy, if one was saved."""

    path: str
    label: str
    score: float
    top: tuple[tuple[str, float], ...]
    unsure: bool
    objects: tuple[Found, ...] | None  # a detector's
    size: tuple[int, int] | None
    annotated: Path | None
    reason: str | None  # why a classifier is unsure


@dataclass(frozen=True)
class PredictResult:
    predictions: tuple[FilePrediction, ...]
    skipped: tuple[SkippedFile, ...]

    def __repr__(self) -> str:
        labels = Counter(prediction.label for prediction in self.predictions)
        return short_repr(
            self,
            predictions=len(self.predictions),
            commonest=dict(labels.most_common(5)),
            skipped=len(self.skipped),
        )


def predict(
    model: str | Path,
    images: str | Path | Iterable[str | Path],
    *,
    threads: int = 1,
    labels: str | Path | None = None,
    pixel_range: tuple[float, float] | None = None,
    min_score: float | None = None,
    save: str | Path | None = None,
    explain: bool = False,
) -> PredictResult:
    """Run a .tflite, or the file that a run ships, on one or several image files or folders.

    `save` is a folder for copies of the photos, with the answers drawn on them. `explain` adds
    each answer's class activation map to its copy.
    """
    model = Path(model)
    if model.is_dir():
        model = exported_files(finished_run(model))[-1]
    names = read_labels_file(Path(labels)) if labels else None
    predictor = open_model(
        model, threads=threads, labels=names, pixel_range=pixel_range, min_score=min_score
    )
    if isinstance(images, str | os.PathLike):
        images = [images]
    given = [Path(image) for image in images]
    if not given:
        raise InputError("No image was named. Give image files, or folders of them.")
    paths = list(_list_files(given))
    maps = ActivationMaps(model, predictor.card) if explain else None
    save = save or (_EXPLAINED if explain else None)
    copies = annotated_paths(paths, given, Path(save)) if save else {}
    predictions = []
    skipped = []
    with working("Predicting", len(paths)) as advance:
        for path in paths:
            name = printable(str(path))
            try:
                answer = predictor.predict(path)
                if copy := copies.get(path):
                    write_bytes(copy, draw_prediction(path, answer, predictor.card, maps))
                predictions.append(FilePrediction(name, **vars(answer), annotated=copy))
            except UnreadableImageError as error:
                if len(paths) == 1:
                    raise
                logger.warning(f"Skipping {path}: {error.reason}.")
                skipped.append(SkippedFile(name, printable(error.reason)))
            advance(1)
    if not predictions:
        raise InputError(f"There is no readable photo in {listed([str(p) for p in given])}.")
    return PredictResult(tuple(predictions), tuple(skipped))


def _list_files(images: Sequence[Path]) -> Iterator[Path]:
    for path in images:
        if not path.exists():
            raise InputError(f"{path} does not exist. Give image files, or folders of them.")
        yield from walk_files(path) if path.is_dir() else [path]
