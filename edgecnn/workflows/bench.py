"""edgecnn bench: measure the accuracy, latency and memory of model files on devices."""

import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from edgecnn.benchmark.assessment import assess_files
from edgecnn.benchmark.baselines import baseline_scores, benchmark_record, host_baseline
from edgecnn.benchmark.eval_sets import EvalSet, make_eval_sets
from edgecnn.benchmark.labels import card_for_scoring, describes_itself
from edgecnn.benchmark.limits import Limits, LimitsMissedError, Miss
from edgecnn.benchmark.measure import MeasuredFile, MeasurePlan, Measurer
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
    misses: tuple[str, ...]  # a sentence for each limit that was missed
    devices: tuple[BenchedDevice, ...]
    assessments: dict[str, Assessment]  # by scored file that was named, or that a run ships

    def __repr__(self) -> str:
        return short_repr(self, results=self.results, misses=self.misses or None)


@holding_locks()
def bench(
    targets: str | Path | Iterable[str | Path] | None = None,
    *,
    device: str | Sequence[str] | None = LOCAL,
    data: str | Path | None = None,
    threads: int | Sequence[int] = 1,
    limit: int | None = None,
    labels: str | Path | None = None,
    pixel_range: tuple[float, float] | None = None,
    limits: Limits = Limits(),
    sustain_minutes: float | None = None,
    profile: bool = False,
    out: str | Path | None = None,
) -> BenchResult:
    """Measure one or several runs or .tflite files, on one or several devices.

    With no `targets`, the newest run is measured. All files are scored on the same photos: the
    held-out ones in `data`, or else the runs' test split, up to `limit` of them.

    Raise `LimitsMissedError`, which is a `GateError`, if a file that was named or that a run ships
    misses `limits`.
    """
    device_names = [device] if isinstance(device, str) else device or [LOCAL]
    devices = [find_device(name) for name in dict.fromkeys(device_names)]
    thread_counts = [threads] if isinstance(threads, int) else threads or [1]
    plan = MeasurePlan(sorted(set(thread_counts)), sustain_minutes, profile)
    if isinstance(targets, str | os.PathLike):
        targets = [targets]
    files = find_model_files([Path(target) for target in targets or ()])
    records = {file.run: file.run.record() for file in files if file.run}
    eval_sets = _choose_eval_sets(files, data, limit, labels, pixel_range)
    if limits.need_scores:
        _require_unseen_photos(files, eval_sets)

    # A run's report has the charts. Files from several places need a separate page for them.
    has_charts = len(devices) > 1 or len(plan.threads) > 1 or sustain_minutes or profile
    is_one_run = len({file.run for file in files}) == 1 and files[0].run
    page = None
    if out or (has_charts and not is_one_run):
        page = page_path(Path(out) if out else None, "bench", Path(data) if data else None)

    # A run's last file is the one that it ships, and its baseline stands at the same point.
    eval_set_of_run = {
        file.run: eval_set
        for file, eval_set in zip(files, eval_sets, strict=True)
        if file.run and eval_set
    }
    baselines = {
        run: baseline_scores(run, eval_set.samples, eval_set.card.logit_offsets)
        for run, eval_set in eval_set_of_run.items()
    }
    baseline = host_baseline(baselines)

    benched_devices = []
    results: list[Result] = []
    reports: list[Path] = []
    misses: list[Miss] = []
    all_measured: list[tuple[str, MeasuredFile]] = []
    for board in devices:
        machine, measured_files = _measure_on(board, files, eval_sets, plan)
        measurements = [measured.measurement for measured in measured_files]
        device_results = make_results(measurements, baseline.accuracy, board.name, machine)
        benched_devices.append(BenchedDevice(**asdict(machine), name=board.name))
        results += device_results
        # Saved at once, so that a later device's failure does not cost these figures.
        reports += _save_in_runs(measured_files, baselines, records, board.name, machine)
        misses += _find_misses(limits, measured_files, device_results, baselines)
        all_measured += [(board.name, measured) for measured in measured_files]

    assessments = assess_files(all_measured, on_given_data=data is not None)
    if page:
        machines = {benched.name: benched for benched in benched_devices}
        write_benchmark_page(page, machines, results, baseline, assessments)
        reports.append(page)
    result = BenchResult(
        device=benched_devices[0],
        baseline=baseline,
        results=tuple(results),
        reports=tuple(dict.fromkeys(reports)),
        misses=tuple(map(str, misses)),
        devices=tuple(benched_devices),
        assessments=assessments,
    )
    if misses:
        raise LimitsMissedError(misses, result)
    return result


def _choose_eval_sets(
    files: Sequence[ModelFile],
    data: str | Path | None,
    limit: int | None,
    labels_file: str | Path | None,
    pixel_range: tuple[float, float] | None,
) -> list[EvalSet | None]:
    """Return what each file is scored on, or None for one that is only timed."""
    labels = read_labels_file(Path(labels_file)) if labels_file else None
    if (labels or pixel_range) and all(file.model.card for file in files):
        logger.warning("Ignoring --labels and --pixel-range: these files describe themselves.")
    dataset = held_out_photos(files, data)
    if dataset is None:
        return [None for _ in files]
    must_score_all = data is not None or pixel_range
    cards = [
        card_for_scoring(file, dataset, labels, pixel_range, files)
        if must_score_all or describes_itself(file, dataset)
        else None
        for file in files
    ]
    return make_eval_sets(cards, dataset, limit)


def _require_unseen_photos(files: Sequence[ModelFile], eval_sets: Sequence[EvalSet | None]) -> None:
    if not all(eval_sets):
        raise InputError("--min-accuracy and --min-recall need photos to score on. Give --data.")
    for file, eval_set in zip(files, eval_sets, strict=True):
        assert eval_set
        require_an_unseen_photo(file, eval_set.samples.photos)


def _measure_on(
    device: Device,
    files: Sequence[ModelFile],
    eval_sets: Sequence[EvalSet | None],
    plan: MeasurePlan,
) -> tuple[Machine, list[MeasuredFile]]:
    """Measure the files on a device's CPU, and on a Jetson the runs' ONNX files on its GPU."""
    with connect(device) as connection:
        measurer = Measurer(connection)
        measured_files = measurer.measure(files, eval_sets, plan)
        if connection.machine.board == "jetson":
            for file, eval_set in zip(files, eval_sets, strict=True):
                for onnx in file.onnx_files:
                    assert eval_set
                    with measurer.warning_on_failure(f"{onnx.name} was not measured."):
                        measured_files.append(measurer.measure_engine(file, eval_set, onnx))
        return connection.machine, measured_files


def _find_misses(
    limits: Limits,
    measured_files: Sequence[MeasuredFile],
    results: Sequence[Result],
    baselines: dict[Run, Scores],
) -> Iterator[Miss]:
    """Hold each named or shipped file to the limits, on the CPU and at its best thread count."""
    for measured, result in zip(measured_files, results, strict=True):
        file = measured.model_file
        if file.reference or result.processor != "CPU" or result.threads != result.best_threads:
            continue
        baseline = baselines.get(file.run) if file.run else None
        for reason in limits.missed_by(measured.measurement, baseline):
            yield Miss(result.file, result.place, reason)


def _save_in_runs(
    measured_files: Sequence[MeasuredFile],
    baselines: dict[Run, Scores],
    records: dict[Run, RunRecord],
    device: str,
    machine: Machine,
) -> list[Path]:
    """Save each measurement in its run, and return the reports that were written again."""
    reports = []
    for run, baseline in baselines.items():
        try:
            with saving_in(run, records[run]):
                if not have_same_labels(baseline, run.baseline().scores):
                    rescore(run)
                for measured in measured_files:
                    if measured.model_file.run == run:
                        benchmark = benchmark_record(measured, run, baseline, device, machine)
                        run.save_benchmark(benchmark)
                reports.append(write_report(run))
        except MachineError as error:  # a read-only run must not cost the figures
            logger.warning(f"These figures are not saved in the run. {error}")
    return reports
