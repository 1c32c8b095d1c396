"""Find the classes that a new model has lost, where its held-out accuracy does not show it.

A rare class may have too few held-out photos to prove a loss, so its training photos count too.
A class is also lost if the model now abstains on it, even though its best guess is right.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

from edgecnn.benchmark.eval_sets import EvalSet, make_eval_sets, outputs_on_host
from edgecnn.runs.model_files import ModelFile
from edgecnn.runs.photos import read_sources
from edgecnn.runtime.errors import InputError
from edgecnn.runtime.text import listed
from edgecnn.tasks import TASKS
from edgecnn.tasks.classification.compare import tally_sure_answers
from edgecnn.tasks.classification.confidence import is_answered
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


@dataclass(frozen=True)
class ClassRegressions:
    regressions: tuple[str, ...]  # those that the held-out accuracy does not show
    doubts: tuple[str, ...]


class _HostTallies(NamedTuple):
    right: Tallies
    right_and_sure: Tallies


def find_class_losses(
    pair: Sequence[ModelFile],
    eval_sets: Sequence[EvalSet],
    held_out: Tallies,
    max_drop: float,
    case: str,
) -> ClassRegressions:
    """Describe the classes that the second file of `pair` has lost, or may have lost.

    `held_out` counts both files' right answers in `eval_sets`. `case` is the word for what is
    counted: a photo, or an object.
    """
    training = _tally_on_host(pair, _training_eval_sets(pair, eval_sets))
    new_card = eval_sets[-1].card
    has_threshold = TASKS[new_card.task].can_abstain and new_card.unsure.threshold
    sure_on_held_out = _tally_on_host(pair, eval_sets).right_and_sure if has_threshold else {}

    # A model may have memorised its training photos, so they can prove a loss but not disprove it.
    already_reported = dead_classes(held_out, {}, max_drop)
    dead = dead_classes(held_out, training.right, max_drop)
    unsure = unsure_classes(sure_on_held_out, training.right_and_sure, max_drop)
    regressions = {label: describe_unsure(label, tally) for label, tally in unsure.items()}
    for label, tally in dead.items():
        regressions[label] = f"counting training photos, {describe_loss(label, tally, case)}"

    doubts = []
    collapsed = collapsed_classes(held_out, {}, max_drop)
    if unproven := sorted(collapsed.keys() - already_reported.keys() - regressions.keys()):
        doubts.append(
            f"The new model loses most or all {case}s of {listed(unproven)}, but there are too few "
            "to rule out chance. Compare them on more photos."
        )
    unreported = [text for label, text in regressions.items() if label not in already_reported]
    return ClassRegressions(tuple(unreported), tuple(doubts))


def _training_eval_sets(pair: Sequence[ModelFile], eval_sets: Sequence[EvalSet]) -> list[EvalSet]:
    """Choose training photos of the classes that have few held-out ones, if they can be found.

    Such photos say nothing of accuracy, but a model that gets even those wrong has lost the class.
    """
    old_card, new_card = (eval_set.card for eval_set in eval_sets)
    held_out = eval_sets[0].samples.photos
    shared = [label for label in old_card.labels if label in new_card.labels]
    if not scarce_classes(shared, held_out):
        return []
    for run in (file.run for file in reversed(pair) if file.run):
        with suppress(InputError):  # its photos may be gone
            dataset = read_sources(run.record())
            seen = {entry.sha256 for entry in run.manifest().seen}
            photos = [photo for photo in dataset.photos if photo.sha256 in seen]
            dataset = replace(dataset, photos=tuple(training_evidence(shared, held_out, photos)))
            return list(filter(None, make_eval_sets([old_card, new_card], dataset, None)))
    return []


def _tally_on_host(pair: Sequence[ModelFile], eval_sets: Sequence[EvalSet]) -> _HostTallies:
    """Run both files on this machine, and count their answers in each class that they share."""
    if not eval_sets:
        return _HostTallies({}, {})
    task = TASKS[eval_sets[0].card.task]
    answers = []
    answered = []
    for file, eval_set in zip(pair, eval_sets, strict=True):
        outputs = outputs_on_host(file, eval_set)
        decoded = list(map(task.decode_condensed, outputs))
        answers.append(eval_set.answered(decoded))
        if task.can_abstain:
            answered.append(is_answered(outputs, eval_set.samples, eval_set.card))
    old, new = answers
    right = task.tally(old, new)
    sure = tally_sure_answers(old, new, *answered) if answered else {}
    shared = {*old.labels} & {*new.labels}
    return _HostTallies(
        right={label: tally for label, tally in right.items() if label in shared},
        right_and_sure={label: tally for label, tally in sure.items() if label in shared},
    )
