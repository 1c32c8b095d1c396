"""edgecnn predict: classify photos, or find the objects in them, on this machine."""

import logging
import os
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from multiprocessing.pool import ThreadPool
from pathlib import Path
from queue import SimpleQueue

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
from edgecnn.runtime.predictor import Found, Prediction, Predictor
from edgecnn.runtime.text import listed, printable
from edgecnn.storage import write_bytes

logger = logging.getLogger(__name__)

_EXPLAINED = "explained"
# Each has a copy of the model, and may hold a full-size photo.
_MOST_WORKERS = 8
_PHOTOS_PER_WORKER = 32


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
    open_predictor = partial(
        open_model,
        model,
        threads=threads,
        labels=names,
        pixel_range=pixel_range,
        min_score=min_score,
    )
    predictor = open_predictor()
    if isinstance(images, str | os.PathLike):
        images = [images]
    given = [Path(image) for image in images]
    if not given:
        raise InputError("No image was named. Give image files, or folders of them.")
    paths = list(_list_files(given))
    maps = None
    if explain:
        from edgecnn.tflite.activation_maps import ActivationMaps  # it needs LiteRT

        maps = ActivationMaps(model, predictor.card)
        save = save or _EXPLAINED
    copies = annotated_paths(paths, given, Path(save)) if save else {}
    predictions = []
    skipped = []
    with (
        working("Predicting", len(paths)) as advance,
        closing(_answers(paths, predictor, open_predictor, threads)) as answers,
    ):
        for path, answer in zip(paths, answers, strict=True):
            name = printable(str(path))
            if isinstance(answer, Prediction):
                if copy := copies.get(path):
                    heat = maps.of(path, answer.label) if maps else None
                    write_bytes(copy, draw_prediction(path, answer, predictor.card, heat))
                predictions.append(FilePrediction(name, **vars(answer), annotated=copy))
            elif len(paths) == 1:
                raise answer
            else:
                logger.warning(f"Skipping {path}: {answer.reason}.")
                skipped.append(SkippedFile(name, printable(answer.reason)))
            advance(1)
    if not predictions:
        raise InputError(f"There is no readable photo in {listed([str(p) for p in given])}.")
    return PredictResult(tuple(predictions), tuple(skipped))


def _answers(
    paths: Sequence[Path], first: Predictor, open_predictor: Callable[[], Predictor], threads: int
) -> Generator[Prediction | UnreadableImageError, None, None]:
    """Yield each photo's answer in order. Decoding takes the most time, so the cores share it."""
    workers = min(_MOST_WORKERS, (os.cpu_count() or 1) // threads, len(paths) // _PHOTOS_PER_WORKER)
    idle: SimpleQueue[Predictor] = SimpleQueue()
    for predictor in (first, *(open_predictor() for _ in range(workers - 1))):
        idle.put(predictor)

    def answer(path: Path) -> Prediction | UnreadableImageError:
        predictor = idle.get()
        try:
            return predictor.predict(path)
        except UnreadableImageError as error:
            return error
        finally:
            idle.put(predictor)

    with ThreadPool(idle.qsize()) as pool:
        yield from pool.imap(answer, paths, chunksize=8)


def _list_files(images: Sequence[Path]) -> Iterator[Path]:
    for path in images:
        if not path.exists():
            raise InputError(f"{path} does not exist. Give image files, or folders of them.")
        yield from walk_files(path) if path.is_dir() else [path]
