"""What train, export and bench print when they finish."""

from rich.console import Console

from edgecnn.benchmark.remarks import device_remarks, ops_by_kind_table, timing_warnings
from edgecnn.benchmark.results import describe_setup, results_table
from edgecnn.cli.display import print_table
from edgecnn.devices.saved import LOCAL
from edgecnn.reports.cautions import (
    against_float,
    companion_remarks,
    export_remarks,
    unsure_remarks,
)
from edgecnn.reports.search import search_summary, search_table
from edgecnn.tasks.assessment import Assessment, Grade
from edgecnn.tasks.gate import GATE_OFF
from edgecnn.text import counted, file_size, milliseconds, percent, points, shell_path, span
from edgecnn.workflows.bench import BenchResult
from edgecnn.workflows.export import ExportResult
from edgecnn.workflows.run import RunResult
from edgecnn.workflows.train import TrainResult

_STYLES: dict[Grade, str] = {"good": "green", "doubtful": "yellow", "poor": "red"}


def show_train(console: Console, result: TrainResult) -> None:
    _baseline(console, result)
    show_assessment(console, result.assessment)
    console.print(f"\nWrote {result.run}, with {result.report.name}.")
    show_next(console, f"export {shell_path(result.run)} --int8", result.assessment)


def show_export(console: Console, result: ExportResult) -> None:
    _verdict(console, result)
    show_assessment(console, result.assessment)
    console.print()
    for path in (result.run / name for name in result.written):
        console.print(f"Wrote {path} ({file_size(path.stat().st_size)}).")
    following = "bench {} --device local" if len(result.files) > 1 else "export {} --int8"
    show_next(console, following.format(shell_path(result.run)), result.assessment)


def show_bench(console: Console, result: BenchResult) -> None:
    _comparison(console, result)
    for file, assessment in result.assessments.items():
        name = file if len(result.assessments) > 1 else ""
        show_assessment(console, assessment, name, may_be_green=not result.misses)
    console.print()
    for report in result.reports:
        console.print(f"Wrote {report}.")
    if result.reports and not result.misses:
        show_next(console, _after_bench(result), result.assessments.get(_shipped(result)))


def show_run(console: Console, result: RunResult) -> None:
    assert result.bench
    if search := result.search:
        console.print()
        print_table(console, search_table(search), left=(0, 6))
        style = "green" if result.assessment.is_good else ""
        console.print(f"\n{search_summary(search)}", style=style)
    _baseline(console, result.train)
    _verdict(console, result.export)
    _comparison(console, result.bench)
    show_assessment(console, result.assessment)
    console.print(f"\nWrote {_shipped(result.bench)} and {result.train.report}.")
    show_next(console, _after_bench(result.bench), result.assessment)


def show_assessment(
    console: Console, assessment: Assessment, name: str = "", *, may_be_green: bool = True
) -> None:
    """Print whether a model is any good. `name` tells several apart."""
    colour = "" if assessment.is_good and not may_be_green else _STYLES[assessment.grade]
    prefix = f"{name}: " if name else ""
    console.print(f"\n{prefix}{assessment.headline}.", style=f"bold {colour}")
    for line in assessment.summary:
        console.print(line)
    for problem in assessment.problems:
        console.print(f"- {problem.text}", style="red" if problem.severe else "yellow")
    if assessment.advice:
        console.print("What to do next:", style="bold")
    for line in assessment.advice:
        console.print(f"- {line}")


def show_next(console: Console, command: str, assessment: Assessment | None) -> None:
    """Name the next command, without recommending it for a poor model."""
    if assessment and assessment.grade == "poor":
        console.print(f"To go on with it anyway: edgecnn {command}")
    else:
        console.print(f"Next: edgecnn {command}", style="bold")


def _baseline(console: Console, result: TrainResult) -> None:
    scores, best = result.baseline, result.history.best
    name = scores.terms.accuracy.replace("accuracy", "top-1")
    figures = f"{name} {percent(scores.accuracy)} ({span(scores.accuracy_interval)})"
    for metric in scores.metrics.secondary:
        figures += f", {metric.name} {percent(metric.of(scores))}"
    if scores.top5_accuracy is not None and len(scores.classes) > 5:
        figures += f", top-5 {percent(scores.top5_accuracy)}"
    console.print(
        f"\nKept {f'epoch {best}' if best else 'the head-only phase'}. In full precision, on "
        f"{counted(scores.images, 'test photo')}: {figures}."
    )
    if result.suspect_labels:
        console.print(
            f"The report shows {counted(result.suspect_labels, 'photo')} that may be mislabelled."
        )
    framework, median = result.framework.split()[0], milliseconds(result.latency_ms.p50)
    console.print(f"{framework} takes {median} ms on {result.hardware}.")


def _verdict(console: Console, result: ExportResult) -> None:
    verdict, precision = result.verdict, result.files[-1].precision
    gated = verdict.max_drop < GATE_OFF
    outcome = "passed on" if gated else "was not gated. On"
    photos = counted(verdict.candidate.images, "validation photo")
    console.print(
        f"\nThe {precision} file {outcome} {photos}: "
        f"{against_float(verdict)}, with the same answer for {percent(verdict.agreement)}.",
        style="yellow" if not gated else "green" if result.assessment.is_good else "",
    )
    for line in export_remarks(result):
        console.print(line)
    if not verdict.within_limit:
        low, high = verdict.drop_interval
        console.print(
            f"That drop is past --max-drop {verdict.max_drop:g}, but so few photos cannot tell it "
            f"from chance (90% interval {points(-high)} to {points(-low)}).",
            style="yellow",
        )
    for line in (unsure_remarks(result.unsure) if result.unsure else []) + companion_remarks(
        result
    ):
        console.print(line)


def _comparison(console: Console, result: BenchResult) -> None:
    baseline = result.baseline
    by_device = {d: [r for r in result.results if r.device == d.name] for d in result.devices}
    console.print()
    for device, own in by_device.items():
        console.print(f"{device.name}: {describe_setup(device, own)}")
    console.print()
    print_table(console, results_table(result.results, baseline))
    for profiled in (own for own in result.results if own.ops):
        console.print(f"\n{profiled.name} on {profiled.place}, one thread:")
        print_table(console, ops_by_kind_table(profiled))
    for device, own in by_device.items():
        prefix = f"{device.name}: " if len(by_device) > 1 else ""
        lines = [(line, "") for line in device_remarks(own, device.board)]
        lines += [(line, "yellow") for line in timing_warnings(own)]
        for number, (line, style) in enumerate(lines):
            console.print("\n" * (not number) + prefix + line, style=style)


def _after_bench(result: BenchResult) -> str:
    model = shell_path(_shipped(result))
    device = shell_path(result.device.name)
    return f"predict {model} PHOTO" if device == LOCAL else f"deploy {model} --device {device}"


def _shipped(result: BenchResult) -> str:
    return [own.file for own in result.results if own.processor == "CPU"][-1]
