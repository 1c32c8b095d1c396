"""Find the classes that a new model has lost, with more evidence than its held-out accuracy."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self

from edgecnn.benchmark.assessment import outputs_on_host
from edgecnn.benchmark.eval_sets import EvalSet, make_eval_sets
from edgecnn.data.readers.sources import locate
from edgecnn.runs.model_files import ModelFile
from edgecnn.runtime.errors import InputError
from edgecnn.tasks import TASKS, stack_probabilities
from edgecnn.tasks.classification.compare import tally_sure_answers
from edgecnn.tasks.classification.confidence import is_answered
from edgecnn.tasks.compare import Answers
from edgecnn.tasks.dead_classes import (
    Tallies,
    collapsed_classes,
    dead_classes,
    describe_loss,
    describe_unsure,
    scarce_classes,
    training_evidence,
    unsure_classes,
)
from edgecnn.text import listed


@dataclass(frozen=True)
class ClassLosses:
    regressions: tuple[str, ...]  # those that the held-out accuracy does not show
    doubts: tuple[str, ...]

    @classmethod
    def between(
        cls,
        pair: Sequence[ModelFile],
        exams: Sequence[EvalSet],
        held_out: Tallies,
        max_drop: float,
        case: str,
    ) -> Self:
        """`held_out` counts the old and the new model's right answers in `exams`."""
        training_exams = _training_exams(pair, exams)
        training, sure_on_training = _tallies_on_host(pair, training_exams)
        has_threshold = TASKS[exams[1].card.task].can_abstain and exams[1].card.unsure.threshold
        sure_on_held_out = _tallies_on_host(pair, exams)[1] if has_threshold else {}

        # A new model may have memorised its training photos, so they convict but never clear.
        reported = dead_classes(held_out, {}, max_drop)
        dead = dead_classes(held_out, training, max_drop)
        unsure = unsure_classes(sure_on_held_out, sure_on_training, max_drop)
        regressions = {label: describe_unsure(label, tally) for label, tally in unsure.items()}
        for label, tally in dead.items():
            regressions[label] = f"counting training photos, {describe_loss(label, tally, case)}"

        doubts = []
        collapsed = collapsed_classes(held_out, {}, max_drop)
        if unproven := sorted(collapsed.keys() - reported.keys() - regressions.keys()):
            doubts.append(
                f"The new model loses most or all {case}s of {listed(unproven)}, but so few cannot "
                "tell that from chance. Compare them on more photos."
            )
        unreported = (text for label, text in regressions.items() if label not in reported)
        return cls(tuple(unreported), tuple(doubts))


def _training_exams(pair: Sequence[ModelFile], exams: Sequence[EvalSet]) -> list[EvalSet]:
    """Choose a run's own photos of the classes that have few held-out ones, if they can be found.

    Such photos say nothing of accuracy, but a model that gets even those wrong has lost the class.
    """
    cards = [exam.card for exam in exams]
    held_out = exams[0].samples.photos
    shared = [label for label in cards[0].labels if label in cards[1].labels]
    if not scarce_classes(shared, held_out):
        return []
    for run in (subject.run for subject in reversed(pair) if subject.run):
        with suppress(InputError):  # its photos may be gone
            dataset = TASKS[cards[0].task].read_labels(locate(run.record().data))
            seen = {entry.sha256 for entry in run.manifest().seen}
            photos = [photo for photo in dataset.photos if photo.sha256 in seen]
            dataset = replace(dataset, photos=tuple(training_evidence(shared, held_out, photos)))
            return [exam for exam in make_eval_sets(cards, dataset, None) if exam]
    return []


def _tallies_on_host(
    pair: Sequence[ModelFile], exams: Sequence[EvalSet]
) -> tuple[Tallies, Tallies]:
    """Count each shared class's right answers, and then those that are sure as well."""
    if not exams:
        return {}, {}
    task = TASKS[exams[0].card.task]
    answers = []
    answered = []
    for subject, exam in zip(pair, exams, strict=True):
        outputs = outputs_on_host(subject, exam)
        decoded = list(map(task.decode_condensed, outputs))
        answers.append(Answers(exam.card.labels, exam.samples, decoded))
        if task.can_abstain:
            answered.append(
                is_answered(stack_probabilities(outputs), exam.samples, exam.card.unsure)
            )
    old, new = answers
    right = task.tally(old, new)
    sure = tally_sure_answers(old, new, *answered) if answered else {}
    shared = {*old.labels} & {*new.labels}
    return (
        {label: tally for label, tally in right.items() if label in shared},
        {label: tally for label, tally in sure.items() if label in shared},
    )
