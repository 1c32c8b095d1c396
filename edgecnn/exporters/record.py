"""From judged files to an export's record, and the contents to write."""

from dataclasses import replace
from datetime import UTC, datetime

from edgecnn.exporters.artifact import Artifact
from edgecnn.exporters.confidence import calibrated, with_answered
from edgecnn.exporters.job import ExportJob, Gate
from edgecnn.exporters.ladder import Climb
from edgecnn.runs.exports import Export
from edgecnn.runtime.machine import describe_machine
from edgecnn.runtime.timing import interleaved_medians_ms
from edgecnn.tasks import Outputs
from edgecnn.tasks.gate import Verdict


def concluded(
    files: list[Artifact],
    outputs: list[list[Outputs]],
    climb: Climb | None,
    gate: Gate,
    macs: tuple[int, int],
    reduced: Verdict | None = None,
) -> tuple[Export, dict[str, bytes]]:
    """Calibrate, score and time the files. The last is the one to ship.

    `outputs` are each file's on the gate's photos, and `macs` are before and after pruning.
    """
    job = gate.job
    record = Export(
        recipe=job.settings.recipe_name,
        created=datetime.now(UTC),
        settings=job.settings,
        files=tuple(candidate.file for candidate in files),
        host=describe_machine().model,
        verdict=climb.verdict if climb else gate.verdict(outputs[-1]),
        macs=macs[1],
        original_macs=macs[0],
        reduced=reduced,
    )
    if climb:
        record = replace(
            record,
            calibration_photos=len(job.calibration),
            method=climb.method,
            rungs=climb.rungs,
            layer_errors=climb.layer_errors,
            swapped=climb.swapped,
        )
    if job.task.can_abstain:
        record, files = calibrated(record, files, list(map(job.on_val, outputs)), gate)
    if not record.verdict.passed:
        return record, {}
    files = [file.with_seen_photos(job.seen) for file in files]
    record = _with_test_results(record, files[-1], job)
    latencies = interleaved_medians_ms([file.load().model.invoke for file in files], seconds=1)
    timed = tuple(replace(c.file, host_ms=ms) for c, ms in zip(files, latencies, strict=True))
    return replace(record, files=timed), {file.file.name: file.content for file in files}


def _with_test_results(record: Export, shipped: Artifact, job: ExportJob) -> Export:
    """Record how the finished file does on the test photos, which decide nothing."""
    if not job.test:
        return record
    outputs = shipped.run(job.test)
    if job.task.can_abstain:
        record = with_answered(record, outputs, shipped.card.unsure, job)
    if len(job.test) < len(job.test_answers):  # the photos that are left may be the easy ones
        return record
    answers = list(map(job.task.decode_condensed, outputs))
    return replace(record, test_scores=job.task.score(answers, job.test))
