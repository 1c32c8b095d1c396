"""Keep a run's stored test scores true to the labels that its photos have now."""

import logging
import math
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from edgecnn.data.pixel_cache import PixelCache
from edgecnn.data.samples import Samples
from edgecnn.runs.folder import Run
from edgecnn.runs.photos import read_sources
from edgecnn.runs.relabelling import PresentLabels
from edgecnn.runtime.card import DETECTION
from edgecnn.runtime.errors import InputError
from edgecnn.runtime.text import percent
from edgecnn.storage import write_record
from edgecnn.tasks import task_for
from edgecnn.tasks.detection.review import review_detector
from edgecnn.tasks.scores import Scores

logger = logging.getLogger(__name__)


def rescore(run: Run, data: str | Path | None = None) -> bool:
    """Score the float model's stored answers by the present labels. Return whether that differs.

    The caller holds the run's lock. Where the photos cannot be found, nothing changes.
    """
    record = run.record()
    manifest = run.manifest()
    baseline = run.baseline()
    if data is None and not Path(record.data).is_absolute():  # a built-in set's labels are fixed
        return False
    task = task_for(record.card)
    try:
        dataset = read_sources(record, data)
    except InputError as error:
        logger.debug(f"The labels of {run.path} cannot be checked. {error}")
        return False
    present = PresentLabels.of(dataset, record.classes, manifest.photos)
    entries = [entry for entry in manifest.in_split("test") if entry.sha256 in baseline.answers]
    relabelling = present.applied_to(entries)
    test = Samples(relabelling.photos, record.classes, PixelCache(record.preprocessing))
    # To delete the photos that a model gets wrong must not raise its score.
    is_relabelled = relabelling.moved or relabelling.left_out
    if not relabelling.shows_a_class or (len(test) < len(entries) and not is_relabelled):
        return False
    answers = [baseline.answers[photo.sha256] for photo in test.photos]
    scores = task.score(answers, test)
    if have_same_labels(scores, baseline.scores):
        return False

    if review := run.review():
        if record.task == DETECTION:
            run.save_review(review_detector(answers, test, task.min_score), test.photos)
        else:
            labels = {p.sha256: p.label for p in present.applied_to(manifest.photos).photos}
            write_record(run.review_file, review.relabelled(labels))
    write_record(run.baseline_file, replace(baseline, scores=scores, rescored=datetime.now(UTC)))
    logger.warning(
        f"The test labels of {run.path} have changed, so its float {scores.terms.accuracy} is now "
        f"{percent(scores.accuracy)} and not {percent(baseline.scores.accuracy)}. Its report no "
        "longer shows scores against the old labels."
    )
    return True


def have_same_labels(one: Scores, other: Scores) -> bool:
    """Whether two scores of the same answers come from the same labels."""
    return (
        one.confusion == other.confusion
        and [row.cases for row in one.classes] == [row.cases for row in other.classes]
        and math.isclose(one.accuracy, other.accuracy, abs_tol=1e-6)
        and math.isclose(one.map50_95 or 0, other.map50_95 or 0, abs_tol=1e-6)
    )
