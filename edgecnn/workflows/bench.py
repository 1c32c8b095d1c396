"""edgecnn bench"""

import logging
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from edgecnn.benchmark.assessment import assess_files
from edgecnn.benchmark.baselines import baseline_scores, benchmark_of, host_baseline
from edgecnn.benchmark.eval_sets import EvalSet, make_eval_sets
from edgecnn.benchmark.labels import card_for_scoring, describes_itself
from edgecnn.benchmark.limits import Limits, LimitsMissedError, Miss
from edgecnn.benchmark.measure import Measured, MeasurePlan, Measurer
from edgecnn.benchmark.results import HostBaseline, Result, make_results
from edgecnn.data.readers.label_files import read_labels_file
from edgecnn.devices.connection import connect
from edgecnn.devices.saved import LOCAL, Device, find_device
from edgecnn.leakage.held_out import held_out_photos, require_an_unseen_photo
from edgecnn.locking import holding_locks
from edgecnn.reports.devices import write_benchmark_page
from edgecnn.reports.pages import page_path
from edgecnn.reports.run import write_report
from edgecnn.results import short_repr
from edgecnn.runs.folder import Run
from edgecnn.runs.model_files import ModelFile, find_model_files
from edgecnn.runs.placing import saving_in
from edgecnn.runs.records import RunRecord
from edgecnn.runs.rescoring import have_same_labels, rescore
from edgecnn.runtime.errors import InputError, MachineError
from edgecnn.runtime.machine import Machine
from edgecnn.tasks.assessment import Assessment
from edgecnn.tasks.scores import Scores

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class BenchedDevice(Machine):
    name: str


@dataclass(frozen=True)
class BenchResult:
    device: BenchedDevice  # the first
    baseline: HostBaseline
    results: tuple[Result, ...]
    reports: tuple[Path, ...]
    misses: tuple[str, ...]  # of the limits
    devices: tuple[BenchedDevice, ...]
    assessments: dict[str, Assessment]  # by scored file that was named, or that a run ships

    def __repr__(self) -> str:
        return short_repr(self, results=self.results, misses=self.misses or None)


@holding_locks()
def bench(
    targets: Sequence[Path] = (),
    *,
    device: str | Sequence[str] = LOCAL,
    data: str | Path | None = None,
    threads: int | Sequence[int] = 1,
    limit: int | None = None,
    labels: Path | None = None,
    pixel_range: tuple[float, float] | None = None,
    limits: Limits = Limits(),
    sustain_minutes: float | None = None,
    profile: bool = False,
    out: Path | None = None,
) -> BenchResult:
    """Measure runs or .tflite files on devices. All are scored on the same photos.

    Raise `GateError` if a file that was named, or that a run ships, misses `limits`.
    """
    places = [
        find_device(name) for name in dict.fromkeys([device] if isinstance(device, str) else device)
    ]
    plan = MeasurePlan(
        sorted({threads} if isinstance(threads, int) else {*threads}), sustain_minutes, profile
    )
    subjects = find_model_files(targets)
    records = {subject.run: subject.run.record() for subject in subjects if subject.run}
    exams = _exams(subjects, data, limit, labels, pixel_range)
    if limits.need_scores and not all(exams):
        raise InputError("--min-accuracy and --min-recall need photos to score on. Give --data.")
    for subject, exam in zip(subjects, exams, strict=True):
        if exam and limits.need_scores:
            require_an_unseen_photo(subject, exam.samples.photos)
    # One run's report shows it all. Files from several places need a page of their own.
    has_charts = len(places) > 1 or len(plan.threads) > 1 or sustain_minutes or profile
    one_run = len({subject.run for subject in subjects}) == 1 and subjects[0].run
    page = (
        page_path(out, "bench", Path(data) if data else None)
        if out or (has_charts and not one_run)
        else None
    )

    pairs = zip(subjects, exams, strict=True)
    samples = {subject.run: exam.samples for subject, exam in pairs if subject.run and exam}
    baselines = {run: baseline_scores(run, own) for run, own in samples.items()}
    baseline = host_baseline(baselines)
    float_scores = {one.path: baselines[one.run] for one in subjects if one.run in baselines}
    devices, results, misses = [], [], []
    reports: dict[Path, None] = {}
    everything: list[tuple[str, Measured]] = []
    for place in places:
        machine, measured = _measure_on(place, subjects, exams, plan)
        own = make_results(
            [m.measurement for m in measured], baseline.accuracy, place.name, machine
        )
        devices.append(BenchedDevice(**asdict(machine), name=place.name))
        results += own
        # Kept at once, so that a later device's failure does not cost these figures.
        reports |= dict.fromkeys(_keep(measured, baselines, records, place.name, machine))
        everything += [(place.name, one) for one in measured]
        misses += [
            Miss(m.measurement.file, result.place, reason)
            for m, result in zip(measured, own, strict=True)
            if not m.subject.reference and result.threads == result.best_threads
            if result.processor == "CPU"
            for reason in limits.missed_by(m.measurement, float_scores.get(m.subject.path))
        ]
    assessments = assess_files(everything, on_given_data=data is not None)
    if page:
        write_benchmark_page(page, {d.name: d for d in devices}, results, baseline, assessments)
        reports[page] = None
    result = BenchResult(
        devices[0],
        baseline,
        tuple(results),
        tuple(reports),
        tuple(map(str, misses)),
        tuple(devices),
        assessments,
    )
    if misses:
        raise LimitsMissedError(misses, result)
    return result


def _measure_on(
    place: Device, subjects: Sequence[ModelFile], exams: Sequence[EvalSet | None], plan: MeasurePlan
) -> tuple[Machine, list[Measured]]:
    with connect(place) as connection:
        measurer = Measurer(connection)
        measured = measurer.measure(subjects, exams, plan)
        for subject, exam in zip(subjects, exams, strict=True):
            for onnx in subject.onnx_files if connection.machine.board == "jetson" else ():
                assert exam
                with measurer.optional(f"{onnx.name} was not measured."):
                    measured.append(measurer.measure_engine(subject, exam, onnx))
        return connection.machine, measured


def _keep(
    measured: Sequence[Measured],
    baselines: dict[Run, Scores],
    records: dict[Run, RunRecord],
    device: str,
    machine: Machine,
) -> list[Path]:
    """A run that cannot be written to must not cost the figures that were just measured."""
    reports = []
    for run, baseline in baselines.items():
        try:
            with saving_in(run, records[run]):
                if not have_same_labels(baseline, run.baseline().scores):
                    rescore(run)
                for one in (one for one in measured if one.subject.run == run):
                    run.save_benchmark(benchmark_of(one, run, baseline, device, machine))
                reports.append(write_report(run))
        except MachineError as error:
            logger.warning(f"These figures are not saved in the run. {error}")
    return reports


def _exams(
    subjects: Sequence[ModelFile],
    data: str | Path | None,
    limit: int | None,
    labels_file: Path | None,
    pixel_range: tuple[float, float] | None,
) -> list[EvalSet | None]:
    """What each file is scored on, or None for one that is only timed."""
    labels = read_labels_file(labels_file) if labels_file else None
    if (labels or pixel_range) and all(subject.model.card for subject in subjects):
        logger.warning("Ignoring --labels and --pixel-range: these files describe themselves.")
    dataset = held_out_photos(subjects, data)
    if dataset is None:
        return [None for _ in subjects]
    cards = [
        card_for_scoring(subject, dataset, labels, pixel_range, subjects)
        if data is not None or pixel_range or describes_itself(subject, dataset)
        else None
        for subject in subjects
    ]
    return make_eval_sets(cards, dataset, limit)
