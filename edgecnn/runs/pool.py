"""What became of a run's unlabelled photos (`--unlabelled`). It is stored in manifest.json."""

from dataclasses import dataclass
from typing import TypeAlias

from edgecnn.runs.searches import ValScore
from edgecnn.runtime.text import counted, percent
from edgecnn.tasks.review import Review

ClassScores: TypeAlias = dict[str, float]  # the likeliest classes' probabilities, highest first


@dataclass(frozen=True)
class PhotoToLabel:
    """An unlabelled photo that the teacher cannot decide."""

    sha256: str
    path: str  # below the folder of unlabelled photos
    scores: ClassScores


@dataclass(frozen=True)
class PoolTrial:
    """The validation scores that decided whether to use the pool."""

    teacher: ValScore  # DINOv2 with its fitted head
    without_pool: ValScore  # a linear probe on the student's backbone
    with_pool: ValScore


@dataclass(frozen=True)
class Pool:
    """The pseudo-labels that a run trains on, and why other unlabelled photos have none."""

    files: int
    repeats: int  # exact copies of a training photo, or of one another
    over_limit: int = 0
    held_out: int = 0  # copies and near-duplicates of validation and test photos
    unfamiliar: int = 0
    surplus: int = 0  # in a class that had far more than the others
    trial: PoolTrial | None = None  # None if no photo was left to try
    pseudo_labels: dict[str, ClassScores] | None = None  # by hash. None if the pool is not used
    to_label: tuple[PhotoToLabel, ...] = ()  # the most useful first
    review: Review | None = None  # the teacher's, of the user's labels

    @property
    def summary(self) -> list[str]:
        """Sentences that say whether the pool is used, and what it changed."""
        reasons = {
            "exact copies of other photos": self.repeats,
            "over the limit for one run": self.over_limit,
            "copies of validation or test photos": self.held_out,
            "unlike any labelled photo": self.unfamiliar,
            "from a class that would swamp the others": self.surplus,
        }
        left_out = ", ".join(f"{reason} ({count:,})" for reason, count in reasons.items() if count)
        files = counted(self.files, "unlabelled photo")
        sentences = [
            f"Training also on {len(self.pseudo_labels):,} of the {files}, as DINOv2 labels them."
            if self.pseudo_labels
            else f"Training without the {files}."
        ]
        if left_out:
            sentences.append(f"Left out: {left_out}.")
        if trial := self.trial:
            before, after = trial.without_pool, trial.with_pool
            sentences.append(
                f"On the validation photos DINOv2 has accuracy {percent(trial.teacher.accuracy)}. "
                f"Its labels take a linear probe from {percent(before.accuracy)} to "
                f"{percent(after.accuracy)}, and its Brier score from {before.brier:.3f} to "
                f"{after.brier:.3f}."
            )
            if not self.pseudo_labels:
                sentences.append("DINOv2, or the probe with its labels, is clearly the worse.")
            elif after.brier > before.brier:
                sentences.append("That loss is within chance, so the pool is kept.")
        return sentences
