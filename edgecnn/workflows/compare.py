"""edgecnn compare: check whether a new model is worse than the one that it would replace."""

import logging
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from edgecnn.benchmark.assessment import assess_measured
from edgecnn.benchmark.class_regressions import find_class_losses
from edgecnn.benchmark.eval_sets import make_eval_sets
from edgecnn.benchmark.labels import card_for_scoring
from edgecnn.benchmark.measure import MeasurePlan, Measurer
from edgecnn.benchmark.model_comparison import ModelComparison, NewlyWrong
from edgecnn.benchmark.results import make_results
from edgecnn.data.photos import Dataset
from edgecnn.data.readers.label_files import read_labels_file
from edgecnn.data.readers.sources import locate
from edgecnn.devices.connection import connect
from edgecnn.devices.saved import LOCAL, find_device
from edgecnn.leakage.held_out import held_out_photos, photos_held_out_by, unseen_by_all
from edgecnn.locking import holding_locks
from edgecnn.reports.model_comparison import write_comparison
from edgecnn.reports.pages import page_path
from edgecnn.results import short_repr
from edgecnn.runs.model_files import ModelFile, common_task, find_model_file
from edgecnn.runtime.errors import GateError, InputError
from edgecnn.runtime.text import listed, printable
from edgecnn.tasks.assessment import CHECK_LABELS, Assessment
from edgecnn.tasks.gate import GATE_OFF

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class CompareResult(ModelComparison):
    page: Path

    def __repr__(self) -> str:
        return short_repr(
            self,
            old_accuracy=self.old.accuracy,
            new_accuracy=self.new.accuracy,
            regressions=self.regressions,
            page=self.page,
        )


@holding_locks()
def compare(
    old: str | Path,
    new: str | Path,
    *,
    data: str | Path | None = None,
    max_drop: float = 0,
    device: str = LOCAL,
    threads: int = 1,
    limit: int | None = None,
    labels: str | Path | None = None,
    pixel_range: tuple[float, float] | None = None,
    out: str | Path | None = None,
) -> CompareResult:
    """Score two runs or .tflite files on photos that neither was trained on, and write a page.

    Raise `GateError` if `new` is worse by more than chance and by more than `max_drop` points, or
    if it has lost a class.
    """
    board = find_device(device)
    old_file = find_model_file(old)
    new_file = find_model_file(new)
    pair = [old_file, new_file]
    task = common_task(pair)
    dataset = _photos_unseen_by_both(old_file, new_file, data)
    page = page_path(Path(out) if out else None, "compare", locate(data or _data_of(new_file)))
    names = read_labels_file(Path(labels)) if labels else None
    cards = [
        file.model.card or card_for_scoring(file, dataset, names, pixel_range, pair)
        for file in pair
    ]
    old_classes, new_classes = ({*card.labels} for card in cards)
    dataset = _keep_known_classes(dataset, old_classes, new_classes)
    eval_sets = list(filter(None, make_eval_sets(cards, dataset, limit)))
    with connect(board) as connection:
        measured_files = Measurer(connection).measure(pair, eval_sets, MeasurePlan([threads]))

    old_answers, new_answers = (
        eval_set.answered(measured.answers)
        for eval_set, measured in zip(eval_sets, measured_files, strict=True)
    )
    changes = task.compare(old_answers, new_answers, max_drop)
    losses = sorted(changes.losses, key=lambda loss: (loss.label, loss.photo.path))
    measurements = [measured.measurement for measured in measured_files]
    old_result, new_result = make_results(measurements, None, board.name, connection.machine)
    old_assessment, new_assessment = (
        assess_measured(measured, on_given_data=data is not None) for measured in measured_files
    )

    regressions = []
    removed_classes = sorted(old_classes - new_classes)
    if removed_classes and max_drop < GATE_OFF:
        regressions.append(f"it no longer has {listed(removed_classes)}")
    regressions += [str(row) for row in (changes.overall, *changes.classes) if row.regressed]
    class_losses = find_class_losses(
        pair, eval_sets, changes.tallies, max_drop, new_result.terms.case
    )
    regressions += class_losses.regressions

    result = CompareResult(
        device=connection.machine,
        old=old_result,
        new=new_result,
        overall=changes.overall,
        classes=tuple(changes.classes),
        added_classes=changes.added,
        newly_wrong=tuple(
            NewlyWrong(printable(str(loss.photo.path)), loss.label, loss.answer) for loss in losses
        ),
        overlap_checked=old_file.knows_its_photos and new_file.knows_its_photos,
        regressions=tuple(regressions),
        doubts=(*class_losses.doubts, *_doubts_of_old_model(old_assessment)),
        assessment=new_assessment,
        page=page,
    )
    write_comparison(page, result, losses)
    if regressions:
        raise GateError(f"{new} is worse than {old}: {'; '.join(regressions[:3])}.", result)
    return result


def _doubts_of_old_model(assessment: Assessment) -> list[str]:
    doubts = []
    if CHECK_LABELS in assessment.advice:
        doubts.append(f"The old model scores too badly to be a fair baseline. {CHECK_LABELS}")
    if any(problem.kind == "seen_photos" for problem in assessment.problems):
        doubts.append("The old model may have been trained on these photos.")
    return doubts


def _data_of(file: ModelFile) -> str:
    assert file.run
    return file.run.record().data


def _photos_unseen_by_both(old: ModelFile, new: ModelFile, data: str | Path | None) -> Dataset:
    """Return the held-out photos in `data`, or else those of both runs' test splits."""
    if data is not None:
        dataset = held_out_photos([old, new], data)
        assert dataset
        return dataset
    if not (old.run and new.run):
        raise InputError(
            f"{new.path if old.run else old.path} is outside its run, so its test photos are not "
            "known. Give --data photos that neither model was trained on."
        )
    dataset = photos_held_out_by(new.run)
    # Where both have a photo, the newer label is the one to believe.
    by_hash = {photo.sha256: photo for photo in dataset.photos}
    with suppress(InputError):  # the old run's photos may be long gone
        by_hash = {photo.sha256: photo for photo in photos_held_out_by(old.run).photos} | by_hash
    photos = tuple(by_hash[sha256] for sha256 in sorted(by_hash))
    return unseen_by_all([old, new], replace(dataset, photos=photos))


def _keep_known_classes(dataset: Dataset, old: set[str], new: set[str]) -> Dataset:
    present = dataset.classes_present()
    if not present & old & new:
        raise InputError(
            f"The old model has {listed(sorted(old))}, the new one {listed(sorted(new))} and the "
            f"photos {listed(sorted(present))}. The names must match."
        )
    if unknown := sorted(present - old - new):
        logger.warning(f"Leaving out {listed(unknown)}, which neither model has.")
    if unmeasured := sorted(old - present):
        logger.warning(
            f"No held-out photo shows {listed(unmeasured)}, so a regression there may be missed."
        )
    return replace(dataset, photos=tuple(p for p in dataset.photos if p.label not in unknown))
