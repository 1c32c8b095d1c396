"""What train, export and bench print when they finish."""

from rich.console import Console

from edgecnn.bench.comparison import EMULATION_CAVEAT, describe_setup, span, table
from edgecnn.cli.display import print_table
from edgecnn.report.remarks import export_remarks, unsure_remarks
from edgecnn.tasks.gate import GATE_OFF
from edgecnn.text import counted, file_size, milliseconds, percent, points, shell_path
from edgecnn.workflows.bench import BenchResult
from edgecnn.workflows.export import ExportResult
from edgecnn.workflows.run import RunResult
from edgecnn.workflows.train import TrainResult


def show_train(console: Console, result: TrainResult) -> None:
    _baseline(console, result)
    console.print(f"\nWrote {result.run}, with {result.report.name}.")
    console.print(f"Next: edgecnn export {shell_path(result.run)} --int8", style="bold")


def show_export(console: Console, result: ExportResult) -> None:
    _verdict(console, result)
    console.print()
    for file in result.files:
        console.print(f"Wrote {result.run / file.name} ({file_size(file.bytes)}).")
    following = "bench {} --device local" if len(result.files) > 1 else "export {} --int8"
    console.print(f"Next: edgecnn {following.format(shell_path(result.run))}", style="bold")


def show_bench(console: Console, result: BenchResult) -> None:
    _comparison(console, result)
    console.print()
    for report in result.reports:
        console.print(f"Wrote {report}.")
    if result.reports and not result.misses:
        _suggest_predict(console, result)


def show_run(console: Console, result: RunResult) -> None:
    assert result.bench
    _baseline(console, result.train)
    _verdict(console, result.export)
    _comparison(console, result.bench)
    console.print(f"\nWrote {result.bench.results[-1].file} and {result.train.report}.")
    _suggest_predict(console, result.bench)


def _baseline(console: Console, result: TrainResult) -> None:
    scores, best = result.baseline, result.history.best
    top5 = f", top-5 {percent(scores.top5_accuracy)}" if len(scores.classes) > 5 else ""
    console.print(
        f"\nKept {f'epoch {best}' if best else 'the head-only phase'}. In full precision, on "
        f"{counted(scores.images, 'test photo')}: top-1 {percent(scores.accuracy)} "
        f"({span(scores.accuracy_interval)}){top5}."
    )
    weakest = min(scores.classes, key=lambda row: 2 if row.recall is None else row.recall)
    if weakest.recall != 1:
        console.print(f"Weakest class: {weakest.label}, with recall {percent(weakest.recall)}.")
    if result.suspect_labels:
        console.print(
            f"The report shows {counted(result.suspect_labels, 'photo')} that may be mislabelled."
        )
    console.print(f"Keras takes {milliseconds(result.latency_ms.p50)} ms on {result.hardware}.")


def _verdict(console: Console, result: ExportResult) -> None:
    verdict, precision = result.verdict, result.files[-1].precision
    gated = verdict.max_drop < GATE_OFF
    outcome = "passed on" if gated else "was not gated. On"
    photos = counted(verdict.candidate.images, "validation photo")
    console.print(
        f"\nThe {precision} file {outcome} {photos}: "
        f"{percent(verdict.candidate.accuracy)} against Keras's "
        f"{percent(verdict.reference.accuracy)} ({points(-verdict.drop)} points), "
        f"with the same answer for {percent(verdict.agreement)}.",
        style="green" if gated else "yellow",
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
    for line in unsure_remarks(result.unsure) if result.unsure else ():
        console.print(line)


def _comparison(console: Console, result: BenchResult) -> None:
    baseline = result.baseline
    console.print(f"\n{result.device.name}: {describe_setup(result.device, result.results)}\n")
    print_table(console, table(result.results, baseline.accuracy, baseline.accuracy_interval))
    if result.device.emulated:
        console.print(f"\n{EMULATION_CAVEAT}", style="yellow")


def _suggest_predict(console: Console, result: BenchResult) -> None:
    model = shell_path(result.results[-1].file)
    console.print(f"Next: edgecnn predict {model} PHOTO", style="bold")
