"""Say whether a model is any good, from its scores on test photos.

Every page, summary and JSON result shows the same `Assessment`. It changes no exit code and no
file, because test photos decide nothing.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from edgecnn.runtime.text import counted, listed, percent, span
from edgecnn.tasks.classification.confidence import Abstention, Answered
from edgecnn.tasks.classification.error_rates import Rate, misses_and_false_alarms
from edgecnn.tasks.dead_classes import CONCLUSIVE_CASES
from edgecnn.tasks.scores import ClassScores, Scores
from edgecnn.tasks.statistics import normal_interval, wilson_interval

Grade: TypeAlias = Literal["good", "doubtful", "poor"]
ProblemKind: TypeAlias = Literal[
    "chance",
    "largest_class",
    "low_score",
    "dead_class",
    "weak_class",
    "untested_class",
    "few_photos",
    "unsure",
    "unanswered_class",
    "precision",
    "recall",
    "seen_photos",
]

GRADES: tuple[Grade, ...] = ("good", "doubtful", "poor")
HEADLINES: dict[Grade, str] = {
    "good": "This model does well on its test photos",
    "doubtful": "This model needs a closer look",
    "poor": "This model is not good enough to use",
}
CHECK_LABELS = (
    "Check that --labels lists the classes in the order of the model's outputs, and that "
    "--pixel-range is what it was trained on."
)

_WEAKEST_SHOWN = 3
_FEWEST_ANSWERED = 0.5
_FEWEST_CASES = 20
# A mean recall this many times that of guessing is not called chance, however few the photos.
_ABOVE_CHANCE = 1.5
# With this mean recall, a model that scores under the largest class's share is still of use.
_USEFUL_MEAN_RECALL = 0.75


@dataclass(frozen=True)
class Origin:
    """What is known of how the model was made, which decides the advice."""

    may_have_seen_photos: bool = False
    labels_given_by_user: bool = False  # so its class order or pixel range may be wrong
    from_scratch: bool = False
    photos_given_by_user: bool = False  # so their classes may not be the model's
    training_photos: Mapping[str, int] = field(default_factory=dict)  # by class
    target_recall: Mapping[str, float] = field(default_factory=dict)  # of its operating point


@dataclass(frozen=True)
class Problem:
    """One reason to doubt a model."""

    kind: ProblemKind
    severe: bool
    text: str


@dataclass(frozen=True)
class Assessment:
    """A model's grade on its test photos, with the figures, problems and advice behind it."""

    grade: Grade  # "poor" with a severe problem, and "doubtful" with any other
    headline: str
    subject: str  # what was scored, such as "the int8 file"
    images: int
    accuracy: float  # top-1, or a detector's mAP50
    accuracy_interval: tuple[float, float]
    largest_class: str | None  # None for a detector
    largest_class_accuracy: float | None  # of always answering it
    weakest: tuple[ClassScores, ...]
    answered: Answered | None  # None until a classifier's file has a threshold
    target_precision: float | None
    summary: tuple[str, ...]  # the figures above, as sentences
    problems: tuple[Problem, ...]  # the severe ones first
    advice: tuple[str, ...]

    @property
    def is_good(self) -> bool:
        return self.grade == "good"


def assess(
    scores: Scores, subject: str, origin: Origin = Origin(), abstention: Abstention | None = None
) -> Assessment:
    """Grade a model by its `scores` on test photos, and say what to do about its problems."""
    tested = [row for row in scores.classes if row.figure is not None]
    tested.sort(key=lambda row: (row.figure, -row.cases))
    weakest = tuple(row for row in tested[:_WEAKEST_SHOWN] if row.figure != 1 and len(tested) > 1)
    largest = max(tested, key=lambda row: row.cases) if scores.metrics.has_chance_level else None

    problems = [*_overall_problems(scores, tested, largest), *_class_problems(scores, tested)]
    problems += _recall_problems(tested, origin.target_recall)
    if abstention:
        problems += _abstention_problems(abstention, tested)
    if origin.may_have_seen_photos:
        text = "It may have been trained on these photos, which would make every figure too high."
        problems.append(Problem("seen_photos", False, text))
    problems.sort(key=lambda problem: not problem.severe)
    grade: Grade = "good" if not problems else "poor" if problems[0].severe else "doubtful"
    advice = _advice(problems, _failing_classes(scores, tested) or tested[:1], origin)
    return Assessment(
        grade=grade,
        headline=HEADLINES[grade],
        subject=subject,
        images=scores.images,
        accuracy=scores.accuracy,
        accuracy_interval=scores.accuracy_interval,
        largest_class=largest.label if largest else None,
        largest_class_accuracy=largest.images / scores.images if largest else None,
        weakest=weakest,
        answered=abstention.test if abstention else None,
        target_precision=abstention.target_precision if abstention else None,
        summary=(
            *_summary(scores, subject, largest, weakest, abstention),
            *_target_summary(scores, tested, origin),
        ),
        problems=tuple(problems),
        advice=tuple(advice),
    )


def _summary(
    scores: Scores,
    subject: str,
    largest: ClassScores | None,
    weakest: Sequence[ClassScores],
    abstention: Abstention | None,
) -> Iterator[str]:
    terms = scores.terms
    score = (
        f"On {counted(scores.images, 'test photo')}, {subject} has {terms.accuracy} "
        f"{percent(scores.accuracy)} ({span(scores.accuracy_interval)})"
    )
    if largest:
        share = percent(largest.images / scores.images)
        yield f"{score}. Always answering {largest.label!r} would score {share}."
    else:
        secondary = [f"{m.name} {percent(m.of(scores))}" for m in scores.metrics.secondary]
        yield " and ".join([score, *secondary]) + "."
    if weakest:
        figures = ", ".join(
            f"{row.label!r} {percent(row.figure)} ({counted(row.cases, terms.case)})"
            for row in weakest
        )
        yield f"Weakest class{'es' if len(weakest) > 1 else ''} by {terms.class_figure}: {figures}."
    if abstention and abstention.target_precision != 0:
        test = abstention.test
        right = f", and {percent(test.precision)} of those are right" if test.answered else ""
        yield (
            f"It answers {test.answered:,} of {counted(test.images, 'test photo')} "
            f"({percent(test.share)}){right}."
        )


def _target_summary(scores: Scores, tested: Sequence[ClassScores], origin: Origin) -> Iterator[str]:
    for row in (row for row in tested if row.label in origin.target_recall):
        if row.objects is None:
            misses, false_alarms = misses_and_false_alarms(scores, row.label)
            cost = f"its false alarms {false_alarms}"
        else:
            misses = Rate(row.objects - row.right, row.objects)
            cost = f"its precision is {percent(row.precision)}"
        yield f"For {row.label!r}, its misses are {misses}, and {cost}."


def _recall_problems(
    tested: Sequence[ClassScores], targets: Mapping[str, float]
) -> Iterator[Problem]:
    for row in tested:
        target = targets.get(row.label, 0)
        if (row.recall or 0) < target:
            text = (
                f"It misses the target of {100 * target:g}% recall for {row.label!r}, with "
                f"{percent(row.recall)}."
            )
            yield Problem("recall", wilson_interval(row.right, row.cases)[1] < target, text)


def _overall_problems(
    scores: Scores, tested: Sequence[ClassScores], largest: ClassScores | None
) -> Iterator[Problem]:
    if largest and _is_at_chance(scores, tested):
        chance = 1 / len(scores.classes)
        level = "worse than" if scores.balanced_accuracy < chance else "no better than"
        text = (
            f"It is {level} guessing: its mean recall is "
            f"{percent(scores.balanced_accuracy)}, and chance is {percent(chance)}."
        )
        yield Problem("chance", True, text)
        return
    if largest and len(tested) > 1:
        share = largest.images / scores.images
        always = f"always answering {largest.label!r}"
        if scores.accuracy <= share:
            mean_recall = scores.balanced_accuracy
            is_useful = mean_recall >= _USEFUL_MEAN_RECALL
            though = f", though its mean recall is {percent(mean_recall)}" if is_useful else ""
            text = f"Its accuracy is no better than {always}{though}."
            yield Problem("largest_class", not is_useful, text)
        elif scores.accuracy_interval[0] <= share:
            text = f"So few test photos do not show that it beats {always}."
            yield Problem("largest_class", False, text)
    poor = scores.metrics.poor_under
    doubtful = scores.metrics.doubtful_under
    if largest and scores.balanced_accuracy < poor <= scores.accuracy:
        text = (
            f"Its mean recall is only {percent(scores.balanced_accuracy)}, so its accuracy rests "
            "on the larger classes."
        )
        yield Problem("low_score", True, text)
    elif scores.accuracy < doubtful:
        severe = scores.accuracy < poor
        text = f"Its {scores.terms.accuracy} is under {poor if severe else doubtful:.0%}."
        yield Problem("low_score", severe, text)


def _is_at_chance(scores: Scores, tested: Sequence[ClassScores]) -> bool:
    """Test the mean recall against that of guessing, which does not depend on the class sizes."""
    chance = 1 / len(scores.classes)
    variance = sum(chance * (1 - chance) / row.images for row in tested)
    luckiest = normal_interval(chance, math.sqrt(variance) / len(tested), 0.95)[1]
    return (
        scores.balanced_accuracy <= luckiest and scores.balanced_accuracy < _ABOVE_CHANCE * chance
    )


def _class_problems(scores: Scores, tested: Sequence[ClassScores]) -> Iterator[Problem]:
    terms = scores.terms
    dead = [row for row in tested if row.recall == 0]
    if dead:
        cases = counted(sum(row.cases for row in dead), f"test {terms.case}")
        text = f"It never recognises {_names(dead)}: 0 right of {cases}."
        yield Problem("dead_class", any(row.cases >= CONCLUSIVE_CASES for row in dead), text)
    weak = [row for row in _failing_classes(scores, tested) if row.recall]
    if weak:
        threshold = scores.metrics.weak_class_under
        text = f"Its {terms.class_figure} is under {threshold:.0%} for {_names(weak)}."
        yield Problem("weak_class", False, text)
    total = sum(row.cases for row in tested)
    if total < _FEWEST_CASES:
        text = f"It was tested on only {counted(total, terms.case)}, which shows little."
        yield Problem("few_photos", False, text)
    untested = [row for row in scores.classes if row.figure is None]
    if untested:
        yield Problem("untested_class", False, f"No test photo shows {_names(untested)}.")


def _abstention_problems(
    abstention: Abstention, tested: Sequence[ClassScores]
) -> Iterator[Problem]:
    test = abstention.test
    unanswered = [
        row
        for row in tested
        if row.label in abstention.unanswered_classes
        if row.recall and row.images >= CONCLUSIVE_CASES
    ]
    if test.share < _FEWEST_ANSWERED:
        yield Problem("unsure", True, f"It is unsure of {percent(1 - test.share)} of the photos.")
    elif unanswered:
        text = f"It is unsure or wrong on every photo of {_names(unanswered)}."
        yield Problem("unanswered_class", True, text)
    target = abstention.target_precision
    if test.precision is not None and target is not None and test.precision < target:
        text = (
            f"It misses the target of {100 * target:g}% precision: "
            f"{test.answered - test.right:,} of its {counted(test.answered, 'answer')} "
            f"{'is' if test.answered - test.right == 1 else 'are'} wrong."
        )
        yield Problem("precision", False, text)


def _failing_classes(scores: Scores, tested: Sequence[ClassScores]) -> list[ClassScores]:
    threshold = scores.metrics.weak_class_under
    return [row for row in tested if not row.recall or (row.figure or 0) < threshold]


def _names(rows: Sequence[ClassScores]) -> str:
    return listed([row.label for row in rows])


def _advice(
    problems: Sequence[Problem], weak_classes: Sequence[ClassScores], origin: Origin
) -> Iterator[str]:
    kinds = {problem.kind for problem in problems}
    if origin.labels_given_by_user and kinds & {"chance", "low_score", "dead_class"}:
        yield CHECK_LABELS
    if "chance" in kinds:
        if origin.photos_given_by_user:
            yield "Check that these photos, and the names of their classes, are what it learned."
        elif not origin.labels_given_by_user:
            how = "more --epochs, or a pretrained --model" if origin.from_scratch else "more photos"
            yield f"Check the classes with `edgecnn audit`, and train again with {how}."
        return  # nothing else is worth mending yet
    if "recall" in kinds:
        yield "Give that class more validation photos, and more varied ones, or raise its target."
    is_classifier = all(row.objects is None for row in weak_classes)  # offsets change no mAP
    if (
        is_classifier
        and origin.target_recall
        and kinds & {"low_score", "dead_class", "weak_class", "largest_class"}
    ):
        yield (
            "Its false alarms are the price of --target-recall. To lower them, lower the target, "
            f"or train again with more photos of {listed(list(origin.target_recall))}."
        )
    elif kinds & {"low_score", "dead_class", "weak_class"}:
        yield _advice_on_training(weak_classes, origin)
    elif "largest_class" in kinds:
        yield "Add photos of the smaller classes, and judge it by each class's recall."
    if kinds & {"unsure", "unanswered_class"}:
        yield (
            "More photos make it surer. For more answers now, and more wrong ones, export with a "
            "lower --target-precision."
        )
    elif "precision" in kinds:
        yield "For fewer wrong answers, and fewer answers, export with a higher --target-precision."
    if kinds & {"untested_class", "few_photos"}:
        yield "Score it on more new photos, of every class, with `edgecnn bench --data DIR`."
    if "seen_photos" in kinds:
        yield (
            "Score it on photos that it has never seen. Put them in a `test` folder of --data, "
            "which tells edgecnn so."
        )


def _advice_on_training(rows: Sequence[ClassScores], origin: Origin) -> str:
    counts = [origin.training_photos.get(row.label) for row in rows[:_WEAKEST_SHOWN]]
    names = listed([row.label for row in rows], _WEAKEST_SHOWN)
    if None in counts:
        return f"Train it again with more photos of {names}."
    start = " A pretrained --model needs fewer photos." if origin.from_scratch else ""
    which = " of the first three" if len(rows) > _WEAKEST_SHOWN else ""
    return (
        f"Add photos of {names} (training has {', '.join(f'{n:,}' for n in counts)}{which}), and "
        f"train again. If what matters is a small part of the photo, crop to it or raise "
        f"--size.{start}"
    )
