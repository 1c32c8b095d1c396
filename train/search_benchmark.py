"""Budget searches beside the textbook model. Writes a table in docs/results.md, and its chart.

    python -m train.search_benchmark DATA:SHARE[:MINUTES]... --timed FILE --work FOLDER

Each budget is a share, such as 1/4, of the textbook model's p95 on this machine with one thread.
If there is a folder DATA-pool, it is given as --unlabelled. The textbook model, --timed and the
default run are those of `train.benchmark`. Run this on an idle machine.
"""

import argparse
from collections import defaultdict
from fractions import Fraction
from functools import partial
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator, PercentFormatter

from edgecnn.reports.plotting import STYLE
from edgecnn.runs.folder import INT8_FILE, Run
from edgecnn.runs.searches import DEFAULT_MINUTES, Architecture
from edgecnn.runtime.text import percent, points
from quantize.baselines import edgecnn
from quantize.benchmark import Row, kept, speed_ratios
from quantize.tables import RESULTS_PAGE, markdown, publish
from train.benchmark import baseline_rows

Point = tuple[float, float]  # how many times as fast as the textbook model, and the accuracy


def search_row(data: Path, textbook: str, share: Fraction, minutes: str, run: Run) -> Row:
    # The quietest of three, so that a noisy moment does not widen the budget.
    timings = [edgecnn("bench", textbook).result["results"][0]["latency_ms"] for _ in range(3)]
    latency = share * min(timing["p95"] for timing in timings)
    pool = data.with_name(f"{data.name}-pool")
    options = ["--latency", f"{latency:.4f}", "--time", minutes]
    options += ["--unlabelled", str(pool)] if pool.exists() else []
    command = edgecnn("run", data, *options, "--out", run.path, "--force")
    shipped = command.result["bench"]["results"][-1]
    shape = str(Architecture(**command.result["search"]["winner"]))
    if roi := run.record().preprocessing.roi:
        shape += f", central {roi[2] - roi[0]:.0%}"
    return {
        "shape": shape,
        "int8": shipped["accuracy"],
        "of_budget": shipped["latency_ms"]["p95"] / latency,
        "seconds": command.seconds,
        "peak_bytes": command.peak_bytes,
    }


def draw(curves: dict[str, list[Point]], path: Path) -> None:
    """Each curve has the textbook model, the default run and then the searches."""
    with matplotlib.rc_context(STYLE):
        figure = Figure(figsize=(9, 3.1), layout="constrained")
        panels = figure.subplots(1, len(curves), squeeze=False)[0]
        for axes, (name, (textbook, default, *searched)) in zip(
            panels, curves.items(), strict=True
        ):
            axes.axhline(textbook[1], color="#98a2b3", linewidth=0.8, linestyle=":")
            axes.plot(*textbook, "s", color="#d9480f", label="textbook model")
            axes.plot(*default, "o", color="#1f5fbf", mfc="white", label="edgecnn run")
            axes.plot(*zip(*searched, strict=True), "o", color="#1f5fbf", label="with --latency")
            axes.set(title=name, xscale="log", xlabel="speed, against the textbook model's")
            axes.set_xticks([1, 2, 4, 10], ["1×", "2×", "4×", "10×"])
            axes.xaxis.set_minor_locator(NullLocator())
            axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
            axes.locator_params("y", nbins=5, steps=(1, 2, 5))
            axes.margins(0.1)
        panels[0].set_ylabel("int8 accuracy on test photos")
        figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
        figure.savefig(path, metadata={"Date": None, "Creator": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("searches", nargs="+", metavar="DATA:SHARE[:MINUTES]")
    parser.add_argument("--timed", required=True)
    parser.add_argument("--work", required=True, type=Path)
    arguments = parser.parse_args()
    arguments.work.mkdir(parents=True, exist_ok=True)
    lines = []
    curves: dict[str, list[Point]] = defaultdict(list)
    for search in arguments.searches:
        folder, fraction, *time = str(search).split(":")
        minutes = time[0] if time else f"{DEFAULT_MINUTES:g}"
        data, share = Path(folder), Fraction(fraction)
        default_run, default, textbook = baseline_rows(data, arguments.work)
        run = Run(arguments.work / f"{data.name}-budget-{share.denominator}-{minutes}")
        measure = partial(search_row, data, arguments.timed, share, minutes, run)
        row = kept(Path(f"{run.path}.json"), measure)
        files = (str(measured.path / INT8_FILE) for measured in (default_run, run))
        default_speed, speed = speed_ratios(arguments.timed, *files)
        if not curves[data.name]:
            curves[data.name] += [(1, textbook["int8"]), (default_speed, default["int8"])]
        curves[data.name].append((speed, row["int8"]))
        score = f"{percent(row['int8'])} ({points(row['int8'] - textbook['int8'])})"
        cost = f"{row['seconds'] / 60:.1f} of {minutes} min, {row['peak_bytes'] / 1e9:.1f} GB"
        used = f"{row['of_budget']:.0%}"
        lines.append([data.name, fraction, row["shape"], score, f"{speed:.1f}×", used, cost])
    header = ["Data", "Budget", "Chosen", "int8 accuracy", "Speed", "p95 of budget", "`run` took"]
    publish("search", markdown(header, lines))
    draw(curves, RESULTS_PAGE.with_name("budgets.svg"))


if __name__ == "__main__":
    main()
