"""edgecnn compare"""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from edgecnn.bench import comparison
from edgecnn.bench.assessing import assess_measured, outputs_on_host
from edgecnn.bench.connection import connect
from edgecnn.bench.devices import LOCAL, find_device
from edgecnn.bench.exams import set_exams
from edgecnn.bench.held_out import held_out_photos, photos_held_out_by, unseen_by_all
from edgecnn.bench.labels import card_for_scoring
from edgecnn.bench.measuring import Measurer, Plan
from edgecnn.bench.subjects import Subject, common_task, find_subjects
from edgecnn.bench.versus import NewlyWrong, Versus
from edgecnn.data.label_files import read_labels_file
from edgecnn.data.photos import Dataset, Photo
from edgecnn.data.sources import locate
from edgecnn.locking import holding_locks
from edgecnn.report.pages import page_path
from edgecnn.report.versus import write_comparison
from edgecnn.runtime.card import ModelCard
from edgecnn.runtime.errors import GateError, InputError
from edgecnn.tasks import Task
from edgecnn.tasks.assessment import CHECK_LABELS, Assessment
from edgecnn.tasks.dead_classes import (
    Tallies,
    collapsed_classes,
    dead_classes,
    describe_loss,
    scarce_classes,
    training_evidence,
)
from edgecnn.tasks.gate import GATE_OFF
from edgecnn.tasks.regression import Answers, Changes
from edgecnn.text import listed, printable

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class CompareResult(Versus):
    page: Path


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
    pair = [find_subjects([target])[-1] for target in (old, new)]
    task, dataset = common_task(pair), _photos(pair, data)
    page = page_path(out, "compare", locate(data or _data_of(pair[1])))
    names = read_labels_file(labels) if labels else None
    cards = [s.model.card or card_for_scoring(s, dataset, names, pixel_range, pair) for s in pair]
    old_classes, new_classes = ({*card.labels} for card in cards)
    dataset = _of_known_classes(dataset, old_classes, new_classes)
    exams = [exam for exam in set_exams(cards, dataset, limit) if exam]
    with connect(where) as connection:
        measured = Measurer(connection).measure(pair, exams, Plan([threads]))

    before, after = (
        Answers(exam.card.labels, exam.samples, own.answers)
        for exam, own in zip(exams, measured, strict=True)
    )
    training = _on_training_photos(task, pair, cards, before.samples.photos)
    found = task.compare(before, after, max_drop, training)
    overall, classes = found.overall, found.classes
    losses = sorted(found.losses, key=lambda loss: (loss.label, loss.photo.path))
    old_result, new_result = comparison.compare(
        [own.measurement for own in measured], None, where.name, connection.machine
    )
    regressions = [str(row) for row in (overall, *classes) if row.regressed]
    case = new_result.terms.case
    dead = dead_classes(found.tallies, training, max_drop)
    regressions += [
        f"counting training photos, {describe_loss(label, tally, case)}"
        for label, tally in dead.items()
        if tally != found.tallies.get(label)
    ]
    if (lost := sorted(old_classes - new_classes)) and max_drop < GATE_OFF:
        regressions.insert(0, f"it no longer has {listed(lost)}")
    old_assessment, new_assessment = (
        assess_measured(one, on_given_data=data is not None) for one in measured
    )
    doubts = _doubts(found, training, max_drop, case) + _doubts_of_old_model(old_assessment)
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
        doubts=tuple(doubts),
        assessment=new_assessment,
        page=page,
    )
    write_comparison(page, result, losses)
    if result.regressions:
        raise GateError(f"{new} is worse than {old}: {'; '.join(result.regressions[:3])}.", result)
    return result


def _on_training_photos(
    task: Task, pair: Sequence[Subject], cards: Sequence[ModelCard], held_out: Sequence[Photo]
) -> Tallies:
    """Run both models on a run's own photos of the classes that have few held-out ones.

    Such photos say nothing of accuracy, but a model that gets even those wrong has lost the class.
    """
    shared = [label for label in cards[0].labels if label in cards[1].labels]
    if not scarce_classes(shared, held_out):
        return {}
    for run in (subject.run for subject in reversed(pair) if subject.run):
        with suppress(InputError):  # its photos may be gone
            dataset = task.read_labels(locate(run.record().data))
            seen = {entry.sha256 for entry in run.manifest().seen}
            photos = [photo for photo in dataset.photos if photo.sha256 in seen]
            dataset = replace(dataset, photos=tuple(training_evidence(shared, held_out, photos)))
            answers = []
            for subject, exam in zip(pair, set_exams(cards, dataset, None), strict=True):
                assert exam
                decoded = list(map(task.decode_condensed, outputs_on_host(subject, exam)))
                answers.append(Answers(exam.card.labels, exam.samples, decoded))
            tallies = task.tally(answers[0], answers[1])
            return {label: tallies[label] for label in shared if label in tallies}
    return {}


def _doubts(changes: Changes, training: Tallies, max_drop: float, case: str) -> list[str]:
    """Name the classes that look dead, on too few photos to tell that from chance."""
    collapsed = collapsed_classes(changes.tallies, training, max_drop)
    unproven = sorted(collapsed.keys() - dead_classes(changes.tallies, training, max_drop).keys())
    if not unproven:
        return []
    return [
        f"The new model loses most or all {case}s of {listed(unproven)}, but so few cannot tell "
        "that from chance. Compare them on more photos."
    ]


def _doubts_of_old_model(assessment: Assessment) -> list[str]:
    doubts = []
    if CHECK_LABELS in assessment.advice:
        doubts.append(f"The old model scores too badly to be a fair baseline. {CHECK_LABELS}")
    if any(problem.kind == "seen_photos" for problem in assessment.problems):
        doubts.append("The old model may have been trained on these photos.")
    return doubts


def _data_of(subject: Subject) -> str:
    assert subject.run
    return subject.run.record().data


def _photos(pair: list[Subject], data: str | Path | None) -> Dataset:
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
    present = dataset.shown()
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
