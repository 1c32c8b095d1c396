"""The baseline and the review of a model that is not Keras's, from its outputs alone."""

from collections.abc import Callable, Iterator
from typing import Any

from edgecnn.data.samples import Samples, Splits
from edgecnn.progress import working
from edgecnn.runs.folder import Run
from edgecnn.runs.records import Baseline, RunRecord
from edgecnn.runtime.images import Pixels
from edgecnn.storage import write_record
from edgecnn.tasks import TASKS, Outputs
from edgecnn.text import counted

_BATCH_SIZE = 8


def save_baseline(
    run: Run,
    record: RunRecord,
    splits: Splits,
    model: Callable[[Pixels], list[Outputs]],
    **known: Any,
) -> None:
    """`known` has the fields of `Baseline` that do not come from the photos."""
    task, card, test = TASKS[record.task], record.card, splits.test

    def each_photo(samples: Samples) -> Iterator[Outputs]:
        with working(f"Scoring {counted(len(samples), 'photo')}", len(samples)) as advance:
            for batch in samples.batches(_BATCH_SIZE):
                yield from model(batch)
                advance(len(batch))

    answers = {
        p.sha256: task.decode(o, card) for o, p in zip(each_photo(test), test.photos, strict=True)
    }
    scores = task.score([answers[photo.sha256] for photo in test.photos], test)
    review = task.review(lambda split: [task.condense(o, card) for o in each_photo(split)], splits)
    run.save_review(review, splits.photos)
    write_record(run.baseline_file, Baseline(scores=scores, answers=answers, **known))
