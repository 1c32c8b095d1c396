"""Finish an export: calibrate the judged files' confidence, score and time them, and record it."""

from dataclasses import replace
from datetime import UTC, datetime

from edgecnn.exporters.artifact import Artifact
from edgecnn.exporters.confidence import calibrate_confidence, with_test_abstention
from edgecnn.exporters.job import ExportJob, Gate
from edgecnn.exporters.ladder import LadderResult, TfliteStage
from edgecnn.runs.exports import Export, RepairStage
from edgecnn.runtime.machine import describe_machine
from edgecnn.runtime.timing import interleaved_medians_ms
from edgecnn.tasks import Outputs
from edgecnn.tasks.curves import worth_showing
from edgecnn.tasks.gate import Verdict


def finish_export(
    float_files: list[Artifact],
    float_outputs: list[list[Outputs]],
    ladder: LadderResult[TfliteStage] | None,
    gate: Gate,
    *,
    macs: int,
    original_macs: int,
    reduced_verdict: Verdict | None = None,
) -> tuple[Export, dict[str, bytes]]:
    """Return the export's record, and each file's content by name, or none if the gate failed.

    `float_outputs` are each float file's on the gate's photos. The file to ship is the ladder's
    best, or without a ladder the last float file. `original_macs` is the count before pruning.
    """
    job = gate.job
    files = list(float_files)
    outputs = list(float_outputs)
    if ladder:
        files.append(ladder.best.stage.artifact)
        outputs.append(ladder.best.outputs)
    record = Export(
        recipe=job.settings.recipe_name,
        created=datetime.now(UTC),
        settings=job.settings,
        files=tuple(artifact.file for artifact in files),
        host=describe_machine().model,
        verdict=ladder.best.verdict if ladder else gate.verdict(outputs[-1]),
        macs=macs,
        original_macs=original_macs,
        reduced=reduced_verdict,
    )
    if ladder:
        record = _with_ladder(record, ladder, job)
    record, files = calibrate_confidence(record, files, list(map(job.on_val, outputs)), gate)
    if not record.verdict.passed:
        return record, {}
    files = [artifact.with_seen_photos(job.seen) for artifact in files]
    record = _with_test_results(record, files[-1], _at_shipped_point(job, files))
    return _with_timed_files(record, files), {
        artifact.file.name: artifact.content for artifact in files
    }


def _with_ladder(record: Export, ladder: LadderResult[TfliteStage], job: ExportJob) -> Export:
    stages = tuple(
        RepairStage(
            method=attempt.stage.method,
            accuracy=attempt.verdict.candidate.accuracy,
            drop=attempt.verdict.drop,
            agreement=attempt.verdict.agreement,
            divergence=attempt.verdict.divergence,
            holds=attempt.ends_ladder,
            seconds=attempt.seconds,
        )
        for attempt in ladder.attempts
    )
    best = ladder.best.stage
    return replace(
        record,
        calibration_photos=len(job.calibration_photos),
        method=best.method,
        rungs=stages,
        layer_errors=best.layer_errors,
        swapped=best.swapped,
    )


def _at_shipped_point(job: ExportJob, files: list[Artifact]) -> ExportJob:
    """Replace the float model's test answers with those at the last file's operating point."""
    card = files[-1].card
    if not (card.logit_offsets and job.task.can_abstain):
        return job
    outputs = files[0].with_confidence(1, card).run(job.test)
    hashes = [photo.sha256 for photo in job.test.photos]
    answers = dict(zip(hashes, map(job.task.decode_condensed, outputs), strict=True))
    return replace(job, test_answers={**job.test_answers, **answers})


def _with_test_results(record: Export, shipped: Artifact, job: ExportJob) -> Export:
    """Record how the finished file does on the test photos, which decide nothing."""
    if not job.test:
        return record
    outputs = shipped.run(job.test)
    if job.task.can_abstain:
        record = with_test_abstention(record, outputs, shipped.card, job)
    if len(job.test) < len(job.test_answers):  # the photos that are left may be the easy ones
        return record
    curves = worth_showing(job.task.curves(outputs, job.test), job.settings.target_recall)
    answers = list(map(job.task.decode_condensed, outputs))
    return replace(record, curves=curves, test_scores=job.task.score(answers, job.test))


def _with_timed_files(record: Export, files: list[Artifact]) -> Export:
    calls = [artifact.load().model.invoke for artifact in files]
    latencies_ms = interleaved_medians_ms(calls, seconds=1)
    timed = (
        replace(artifact.file, host_ms=latency_ms)
        for artifact, latency_ms in zip(files, latencies_ms, strict=True)
    )
    return replace(record, files=tuple(timed))
