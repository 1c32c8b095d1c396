"""edgecnn compare"""

import logging
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from edgecnn.benchmark import results
from edgecnn.benchmark.assessment import assess_measured
from edgecnn.benchmark.class_losses import ClassLosses
from edgecnn.benchmark.eval_sets import make_eval_sets
from edgecnn.benchmark.labels import card_for_scoring
from edgecnn.benchmark.measure import MeasurePlan, Measurer
from edgecnn.benchmark.model_comparison import ModelComparison, NewlyWrong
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
from edgecnn.runs.model_files import ModelFile, common_task, find_model_files
from edgecnn.runtime.errors import GateError, InputError
from edgecnn.tasks.assessment import CHECK_LABELS, Assessment
from edgecnn.tasks.compare import Answers
from edgecnn.tasks.gate import GATE_OFF
from edgecnn.text import listed, printable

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
    old: Path,
    new: Path,
    *,
    data: str | Path | None = None,
    max_drop: float = 0,
    device: str = LOCAL,
    threads: int = 1,
    limit: int | None = None,
    labels: Path | None = None,
    pixel_range: tuple[float, float] | None = None,
    out: Path | None = None,
) -> CompareResult:
    """Raise `GateError` if `new` is worse by more than chance, or if a class has died."""
    where = find_device(device)
    pair = [find_model_files([target])[-1] for target in (old, new)]
    task, dataset = common_task(pair), _photos(pair, data)
    page = page_path(out, "compare", locate(data or _data_of(pair[1])))
    names = read_labels_file(labels) if labels else None
    cards = [s.model.card or card_for_scoring(s, dataset, names, pixel_range, pair) for s in pair]
    old_classes, new_classes = ({*card.labels} for card in cards)
    dataset = _of_known_classes(dataset, old_classes, new_classes)
    exams = [exam for exam in make_eval_sets(cards, dataset, limit) if exam]
    with connect(where) as connection:
        measured = Measurer(connection).measure(pair, exams, MeasurePlan([threads]))

    before, after = (
        Answers(exam.card.labels, exam.samples, own.answers)
        for exam, own in zip(exams, measured, strict=True)
    )
    found = task.compare(before, after, max_drop)
    overall, classes = found.overall, found.classes
    losses = sorted(found.losses, key=lambda loss: (loss.label, loss.photo.path))
    old_result, new_result = results.make_results(
        [own.measurement for own in measured], None, where.name, connection.machine
    )
    regressions = [str(row) for row in (overall, *classes) if row.regressed]
    class_losses = ClassLosses.between(pair, exams, found.tallies, max_drop, new_result.terms.case)
    regressions += class_losses.regressions
    if (lost := sorted(old_classes - new_classes)) and max_drop < GATE_OFF:
        regressions.insert(0, f"it no longer has {listed(lost)}")
    old_assessment, new_assessment = (
        assess_measured(one, on_given_data=data is not None) for one in measured
    )
    result = CompareResult(
        device=connection.machine,
        old=old_result,
        new=new_result,
        overall=overall,
        classes=tuple(classes),
        added_classes=found.added,
        newly_wrong=tuple(
            NewlyWrong(printable(str(x.photo.path)), x.label, x.answer) for x in losses
        ),
        overlap_checked=all(subject.knows_its_photos for subject in pair),
        regressions=tuple(regressions),
        doubts=(*class_losses.doubts, *_doubts_of_old_model(old_assessment)),
        assessment=new_assessment,
        page=page,
    )
    write_comparison(page, result, losses)
    if result.regressions:
        raise GateError(f"{new} is worse than {old}: {'; '.join(result.regressions[:3])}.", result)
    return result


def _doubts_of_old_model(assessment: Assessment) -> list[str]:
    doubts = []
    if CHECK_LABELS in assessment.advice:
        doubts.append(f"The old model scores too badly to be a fair baseline. {CHECK_LABELS}")
    if any(problem.kind == "seen_photos" for problem in assessment.problems):
        doubts.append("The old model may have been trained on these photos.")
    return doubts


def _data_of(subject: ModelFile) -> str:
    assert subject.run
    return subject.run.record().data


def _photos(pair: list[ModelFile], data: str | Path | None) -> Dataset:
    lone = [str(subject.path) for subject in pair if not subject.run]
    if lone and data is None:
        raise InputError(
            f"{lone[0]} is outside its run, so its test photos are not known. "
            "Give --data photos that neither model was trained on."
        )
    if data is not None:
        dataset = held_out_photos(pair, data)
        assert dataset
        return dataset
    old, new = (subject.run for subject in pair)
    assert old
    assert new
    dataset = photos_held_out_by(new)
    # Where both have a photo, the newer label is the one to believe.
    photos = {photo.sha256: photo for photo in dataset.photos}
    with suppress(InputError):  # the old run's photos may be long gone
        photos = {photo.sha256: photo for photo in photos_held_out_by(old).photos} | photos
    return unseen_by_all(pair, replace(dataset, photos=tuple(photos[h] for h in sorted(photos))))


def _of_known_classes(dataset: Dataset, old: set[str], new: set[str]) -> Dataset:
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
