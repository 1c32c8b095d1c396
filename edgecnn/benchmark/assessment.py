"""Assess a file on the photos that `bench` or `compare` has just scored it on."""

from collections.abc import Sequence
from dataclasses import replace

from edgecnn.benchmark.baselines import is_whole_test_split
from edgecnn.benchmark.eval_sets import EvalSet
from edgecnn.benchmark.measure import Measured
from edgecnn.progress import working
from edgecnn.runs.assessment import abstention_of, origin_of
from edgecnn.runs.model_files import ModelFile
from edgecnn.runtime.card import CLASSIFICATION
from edgecnn.runtime.interpreter import ImageModel
from edgecnn.tasks import TASKS, Outputs, stack_probabilities
from edgecnn.tasks.assessment import GRADES, Assessment, Origin, assess
from edgecnn.tasks.classification.confidence import Abstention
from edgecnn.tasks.scores import Scores
from edgecnn.text import printable


def assess_files(
    measured: Sequence[tuple[str, Measured]], *, on_given_data: bool
) -> dict[str, Assessment]:
    """Assess each file that was named, or that a run ships, by its worst result on any device.

    `measured` pairs each measurement with the name of its device.
    """
    by_file: dict[str, dict[Scores, tuple[str, Measured]]] = {}
    for device, one in measured:
        if one.measurement.scores and not one.subject.reference:
            results = by_file.setdefault(printable(str(one.subject.path)), {})
            results.setdefault(one.measurement.scores, (device, one))
    assessments = {}
    for file, results in by_file.items():
        candidates = [
            assess_measured(
                one, on_given_data=on_given_data, device=device if len(results) > 1 else None
            )
            for device, one in results.values()
        ]
        assessments[file] = max(candidates, key=lambda one: GRADES.index(one.grade))
    return assessments


def assess_measured(
    measured: Measured, *, on_given_data: bool, device: str | None = None
) -> Assessment:
    """`on_given_data` says that the user chose the photos, with --data."""
    subject = measured.subject
    exam = measured.exam
    scores = measured.measurement.scores
    assert exam
    assert scores
    if subject.run:
        origin = origin_of(subject.run)
    else:
        origin = Origin(labels_given_by_user=not subject.model.card)
    if on_given_data or not subject.run:
        declared_unseen = all(photo.split == "test" for photo in exam.samples.photos)
        is_unseen = subject.knows_its_photos or declared_unseen
        origin = replace(origin, may_have_seen_photos=not is_unseen, photos_given_by_user=True)
    name = f"the {measured.measurement.precision} file"
    if device:
        name += f" on the {measured.measurement.processor} of {device}"
    return assess(scores, name, origin, _abstention(measured, exam))


def outputs_on_host(subject: ModelFile, exam: EvalSet) -> list[Outputs]:
    """Run a file on this machine, and return its condensed outputs for each photo."""
    model = ImageModel(subject.model, exam.card.pixel_range)
    condense = TASKS[exam.card.task].condense
    outputs: list[Outputs] = []
    with working(f"Running {subject.path.name}", len(exam.samples)) as advance:
        for batch in exam.samples.batches():
            outputs += [condense(model.run(pixels), exam.card) for pixels in batch]
            advance(len(batch))
    return outputs


def _abstention(measured: Measured, exam: EvalSet) -> Abstention | None:
    """A device sends back classes without scores, so the host finds out which were sure."""
    if exam.card.task != CLASSIFICATION or not exam.card.unsure.threshold:
        return None
    if measured.measurement.processor != "CPU":  # the host cannot run a TensorRT engine
        return None
    run = measured.subject.run
    export = run.shipped_export() if run else None
    stored = abstention_of(export)
    is_shipped = export and export.files[-1].sha256 == measured.measurement.sha256
    if stored and run and is_shipped and is_whole_test_split(run, exam.samples):
        return stored
    probabilities = stack_probabilities(outputs_on_host(measured.subject, exam))
    target = export.unsure.target_precision if export and export.unsure else None
    return Abstention.of(probabilities, exam.samples, exam.card.unsure, target)
