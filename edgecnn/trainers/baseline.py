"""Score a run's full-precision model, and save the baseline that its exports are compared with."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import TypeAlias

from edgecnn.data.samples import Samples, Splits
from edgecnn.progress import Advance, working
from edgecnn.runs.folder import Run
from edgecnn.runs.records import Baseline, RunRecord
from edgecnn.runtime.preprocessing import Pixels
from edgecnn.runtime.text import counted
from edgecnn.runtime.timing import Latency
from edgecnn.storage import write_record
from edgecnn.tasks import Outputs, task_for
from edgecnn.tasks.classification.review import Scored

# Gives a model's outputs for each photo in order, and reports its progress.
Predict: TypeAlias = Callable[[Samples, Advance], Iterable[Outputs]]

_BATCH_SIZE = 8


@dataclass(frozen=True)
class ModelProfile:
    """The fields of `Baseline` that do not depend on the photos."""

    latency_ms: Latency
    hardware: str
    framework: str
    trained_in: str
    parameters: int
    macs: int
    trained_on: str | None = None


def save_baseline(
    run: Run,
    record: RunRecord,
    splits: Splits,
    predict: Predict,
    profile: ModelProfile,
    out_of_fold: Scored | None = None,
) -> None:
    """Write the test scores to baseline.json, and the mistakes and suspect labels to review.json.

    A model has learned its training labels, wrong ones included. So `out_of_fold` probabilities
    for the training photos, where there are any, take the place of the model's in the review.
    """
    task = task_for(record.card)
    card = record.card
    answers = []
    test_outputs = []
    # A detector's raw outputs are large, so each photo's are condensed as they arrive.
    for outputs in _with_progress(predict, splits.test):
        answers.append(task.decode(outputs, card))
        test_outputs.append(task.condense(outputs, card))

    def condensed_outputs(samples: Samples) -> list[Outputs]:
        if samples is splits.test:
            return test_outputs
        if out_of_fold and samples is out_of_fold[0]:
            return [[probabilities] for probabilities in out_of_fold[1]]
        return [task.condense(outputs, card) for outputs in _with_progress(predict, samples)]

    reviewed = replace(splits, train=out_of_fold[0]) if out_of_fold else splits
    run.save_review(task.review(condensed_outputs, reviewed), splits.photos)
    hashes = [photo.sha256 for photo in splits.test.photos]
    baseline = Baseline(
        scores=task.score(answers, splits.test),
        answers=dict(zip(hashes, answers, strict=True)),
        **vars(profile),
    )
    write_record(run.baseline_file, baseline)


def in_batches(model: Callable[[Pixels], list[Outputs]]) -> Predict:
    """Adapt a model that takes a uint8 batch of shape (photos, height, width, 3)."""

    def predict(samples: Samples, advance: Advance) -> Iterator[Outputs]:
        for batch in samples.batches(_BATCH_SIZE):
            yield from model(batch)
            advance(len(batch))

    return predict


def _with_progress(predict: Predict, samples: Samples) -> Iterator[Outputs]:
    with working(f"Scoring {counted(len(samples), 'photo')}", len(samples)) as advance:
        yield from predict(samples, advance)
