"""Assess a model file on the photos that `bench` or `compare` has just scored it on."""

from collections.abc import Sequence
from dataclasses import replace

from edgecnn.benchmark.baselines import is_whole_test_split
from edgecnn.benchmark.eval_sets import EvalSet, outputs_on_host
from edgecnn.benchmark.measure import MeasuredFile
from edgecnn.runs.assessment import abstention_of, origin_of
from edgecnn.runtime.card import CLASSIFICATION
from edgecnn.runtime.text import printable
from edgecnn.tasks.assessment import GRADES, Assessment, Origin, assess
from edgecnn.tasks.classification.confidence import Abstention
from edgecnn.tasks.scores import Scores


def assess_files(
    measurements: Sequence[tuple[str, MeasuredFile]], *, on_given_data: bool
) -> dict[str, Assessment]:
    """Assess each file that was named, or that a run ships, by its worst result on any device.

    `measurements` holds pairs of a device's name and what was measured on it.
    """
    # Devices that agree on a file's scores need only one assessment between them.
    by_file: dict[str, dict[Scores, tuple[str, MeasuredFile]]] = {}
    for device, measured in measurements:
        if measured.measurement.scores and not measured.model_file.reference:
            by_scores = by_file.setdefault(printable(str(measured.model_file.path)), {})
            by_scores.setdefault(measured.measurement.scores, (device, measured))
    worst = {}
    for file, by_scores in by_file.items():
        devices_disagree = len(by_scores) > 1
        assessments = [
            assess_measured(
                measured, on_given_data=on_given_data, device=device if devices_disagree else None
            )
            for device, measured in by_scores.values()
        ]
        worst[file] = max(assessments, key=lambda assessment: GRADES.index(assessment.grade))
    return worst


def assess_measured(
    measured: MeasuredFile, *, on_given_data: bool, device: str | None = None
) -> Assessment:
    """Assess one scored measurement. `on_given_data` says that the user chose the photos."""
    file = measured.model_file
    eval_set = measured.eval_set
    scores = measured.measurement.scores
    assert eval_set
    assert scores
    origin = origin_of(file.run) if file.run else Origin(labels_given_by_user=not file.model.card)
    if on_given_data or not file.run:
        declared_unseen = all(photo.split == "test" for photo in eval_set.samples.photos)
        is_unseen = file.knows_its_photos or declared_unseen
        origin = replace(origin, may_have_seen_photos=not is_unseen, photos_given_by_user=True)
    origin = replace(origin, target_recall=eval_set.card.target_recall)
    name = f"the {measured.measurement.precision} file"
    if device:
        name += f" on the {measured.measurement.processor} of {device}"
    return assess(scores, name, origin, _abstention(measured, eval_set))


def _abstention(measured: MeasuredFile, eval_set: EvalSet) -> Abstention | None:
    """Find how often the file abstains. A device returns no scores, so the host runs it again."""
    card = eval_set.card
    if card.task != CLASSIFICATION or not card.unsure.threshold:
        return None
    if measured.measurement.processor != "CPU":  # the host cannot run a TensorRT engine
        return None
    run = measured.model_file.run
    export = run.shipped_export() if run else None
    stored = abstention_of(export)
    is_shipped = export and export.files[-1].sha256 == measured.measurement.sha256
    if stored and run and is_shipped and is_whole_test_split(run, eval_set.samples):
        return stored
    outputs = outputs_on_host(measured.model_file, eval_set)
    target = export.unsure.target_precision if export and export.unsure else None
    return Abstention.of(outputs, eval_set.samples, card, target)
