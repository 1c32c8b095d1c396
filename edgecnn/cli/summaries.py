"""What train, export, bench and run print when they finish."""

from rich.console import Console

from edgecnn.benchmark.remarks import device_remarks, ops_by_kind_table, timing_warnings
from edgecnn.benchmark.results import describe_setup, results_table
from edgecnn.cli.tables import print_table
from edgecnn.devices.saved import LOCAL
from edgecnn.reports.export_text import (
    against_float,
    export_remarks,
    extra_format_remarks,
    operating_point_remarks,
    unsure_remarks,
)
from edgecnn.reports.search import search_summary, search_table
from edgecnn.runtime.text import counted, file_size, milliseconds, percent, points, shell_path, span
from edgecnn.tasks.assessment import Assessment, Grade
from edgecnn.tasks.gate import GATE_OFF
from edgecnn.workflows.bench import BenchResult
from edgecnn.workflows.export import ExportResult
from edgecnn.workflows.run import RunResult
from edgecnn.workflows.train import TrainResult

_STYLES: dict[Grade, str] = {"good": "green", "doubtful": "yellow", "poor": "red"}


def show_train(console: Console, result: TrainResult) -> None:
    """Print a trained model's test scores and its assessment."""
    _print_float_scores(console, result)
    show_assessment(console, result.assessment)
    console.print(f"\nWrote {result.run}, with {result.report.name}.")
    show_next(console, f"export {shell_path(result.run)} --int8", result.assessment)


def show_export(console: Console, result: ExportResult) -> None:
    """Print how the exported file did at the gate, and what was written."""
    _print_gate(console, result)
    show_assessment(console, result.assessment)
    console.print()
    for path in (result.run / name for name in result.written):
        console.print(f"Wrote {path} ({file_size(path.stat().st_size)}).")
    next_command = "bench {} --device local" if len(result.files) > 1 else "export {} --int8"
    show_next(console, next_command.format(shell_path(result.run)), result.assessment)


def show_bench(console: Console, result: BenchResult) -> None:
    """Print the table of benchmarks, and each scored file's assessment."""
    _print_benchmarks(console, result)
    for file, assessment in result.assessments.items():
        name = file if len(result.assessments) > 1 else ""
        show_assessment(console, assessment, name, may_be_green=not result.misses)
    console.print()
    for report in result.reports:
        console.print(f"Wrote {report}.")
    if result.reports and not result.misses:
        show_next(
            console, _command_after_bench(result), result.assessments.get(_shipped_file(result))
        )


def show_run(console: Console, result: RunResult) -> None:
    """Print the search, if there was one, and then the training, export and benchmark."""
    assert result.bench
    if search := result.search:
        console.print()
        rows = search_table(search)
        print_table(console, rows, left=(0, len(rows[0]) - 1))
        style = "green" if result.assessment.is_good else ""
        console.print(f"\n{search_summary(search)}", style=style)
    _print_float_scores(console, result.train)
    _print_gate(console, result.export)
    _print_benchmarks(console, result.bench)
    show_assessment(console, result.assessment)
    console.print(f"\nWrote {_shipped_file(result.bench)} and {result.train.report}.")
    show_next(console, _command_after_bench(result.bench), result.assessment)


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


def _print_float_scores(console: Console, result: TrainResult) -> None:
    scores = result.baseline
    best_epoch = result.history.best
    interval = span(scores.accuracy_interval)
    figures = f"{scores.terms.accuracy} {percent(scores.accuracy)} (95% interval {interval})"
    for metric in scores.metrics.secondary:
        figures += f", {metric.name} {percent(metric.of(scores))}"
    if scores.top5_accuracy is not None and len(scores.classes) > 5:
        figures += f", top-5 accuracy {percent(scores.top5_accuracy)}"
    kept = f"Epoch {best_epoch} was" if best_epoch else "The linear probe was"
    console.print(
        f"\n{kept} kept. On {counted(scores.images, 'test photo')}, the float model has {figures}."
    )
    if result.suspect_labels:
        console.print(
            f"The report shows {counted(result.suspect_labels, 'photo')} that may be mislabelled."
        )
    framework = result.framework.split()[0]
    median = milliseconds(result.latency_ms.p50)
    console.print(f"{framework} takes {median} ms for one photo on {result.hardware}.")


def _print_gate(console: Console, result: ExportResult) -> None:
    verdict = result.verdict
    is_gated = verdict.max_drop < GATE_OFF
    outcome = "passed the accuracy gate" if is_gated else "was not gated"
    photos = counted(verdict.candidate.images, "validation photo")
    console.print(
        f"\nThe {result.files[-1].precision} file {outcome}. On {photos} it scores "
        f"{against_float(verdict)}, and it agrees with float on {percent(verdict.agreement)}.",
        style="yellow" if not is_gated else "green" if result.assessment.is_good else "",
    )
    for remark in export_remarks(result):
        console.print(remark)
    if not verdict.within_limit:
        low, high = verdict.drop_interval
        console.print(
            f"That drop is past --max-drop {verdict.max_drop:g}, but so few photos cannot tell it "
            f"from chance (90% interval {points(-high)} to {points(-low)}).",
            style="yellow",
        )
    if point := result.operating_point:
        for target, remark in zip(point.targets, operating_point_remarks(point), strict=True):
            console.print(remark, style="" if target.is_promised else "yellow")
    remarks = unsure_remarks(result.unsure) if result.unsure else []
    for remark in remarks + extra_format_remarks(result):
        console.print(remark)


def _print_benchmarks(console: Console, result: BenchResult) -> None:
    rows_by_device = {
        device: [row for row in result.results if row.device == device.name]
        for device in result.devices
    }
    console.print()
    for device, rows in rows_by_device.items():
        console.print(f"{device.name}: {describe_setup(device, rows)}")
    console.print()
    print_table(console, results_table(result.results, result.baseline))
    for row in result.results:
        if row.ops:
            console.print(f"\n{row.name} on {row.place}, one thread:")
            print_table(console, ops_by_kind_table(row))
    for device, rows in rows_by_device.items():
        prefix = f"{device.name}: " if len(rows_by_device) > 1 else ""
        remarks = device_remarks(rows, device.board)
        warnings = timing_warnings(rows)
        if remarks or warnings:
            console.print()
        for remark in remarks:
            console.print(prefix + remark)
        for warning in warnings:
            console.print(prefix + warning, style="yellow")


def _command_after_bench(result: BenchResult) -> str:
    model = shell_path(_shipped_file(result))
    device = shell_path(result.device.name)
    return f"predict {model} PHOTO" if device == LOCAL else f"deploy {model} --device {device}"


def _shipped_file(result: BenchResult) -> str:
    return [row.file for row in result.results if row.processor == "CPU"][-1]
