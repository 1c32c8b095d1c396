"""Assess a run from what it stores, so that a run of any release can be assessed without photos."""

from collections import Counter
from dataclasses import replace

from edgecnn.runs.exports import Export
from edgecnn.runs.folder import Run
from edgecnn.runs.sweeps import SweepFolder
from edgecnn.runtime.card import CLASSIFICATION
from edgecnn.runtime.errors import InputError
from edgecnn.tasks.assessment import Assessment, Origin, assess
from edgecnn.tasks.classification.confidence import Abstention
from edgecnn.tasks.scores import Scores


def assess_run(run: Run) -> Assessment:
    """Assess the file that the run ships, or the float model until that file has a test score."""
    export = run.shipped_export()
    scores = shipped_scores(run, export) if export else None
    subject = f"the {export.files[-1].precision} file" if export and scores else "the float model"
    origin = origin_of(run)
    if export and scores:
        origin = replace(origin, target_recall=export.settings.target_recall)
    return assess(scores or run.baseline().scores, subject, origin, abstention_of(export))


def assess_winner(sweep: SweepFolder) -> Assessment | None:
    """Assess the full run of a sweep's winner, if it has ended and is on this machine."""
    full_run = sweep.record().full_run
    if not (full_run and full_run.folder and full_run.state == "finished"):
        return None
    try:
        return assess_run(Run(sweep.path / full_run.folder))
    except InputError:
        return None


def origin_of(run: Run) -> Origin:
    """Collect the facts about a run's training that bear on how far its scores can be trusted."""
    record = run.record()
    manifest = run.manifest()
    is_classifier = record.task == CLASSIFICATION
    # A detector's manifest does not say which classes each photo shows.
    knows_classes = is_classifier and record.kind != "imported"
    training = manifest.in_split("train") if knows_classes else []
    return Origin(
        may_have_seen_photos=not (run.knows_its_photos or manifest.own_test_split),
        labels_given_by_user=is_classifier and record.kind == "imported",
        from_scratch=record.kind != "imported" and not record.settings.pretrained,
        training_photos=Counter(entry.label for entry in training),
    )


def abstention_of(export: Export | None) -> Abstention | None:
    """Return how often an export answers "unsure" on the test photos, if that was measured."""
    unsure = export.unsure if export else None
    if not (unsure and unsure.test):
        return None
    return Abstention(unsure.test, unsure.target_precision, unsure.unanswered_classes)


def shipped_scores(run: Run, export: Export) -> Scores | None:
    """Find the file's newest scores on the whole test split."""
    benchmarks = run.benchmarks(export.files[-1].sha256)
    dated = [(b.created, b.measurement.scores) for b in benchmarks if b.whole_test_split]
    dated.append((export.created, export.test_scores))
    dated.sort(key=lambda pair: pair[0], reverse=True)
    return next((scores for _, scores in dated if scores), None)
