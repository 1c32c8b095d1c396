"""Budget searches beside the textbook model. Writes a table in docs/results.md, and its chart.

    python -m train.search_benchmark DATA... --work FOLDER [--shares 1/4 1/2 1/10]

Each budget is a share of the textbook model's p95 on this machine, with one thread. The textbook
model and the default run are those of `train.benchmark`. Run this on an idle machine.
"""

import argparse
from functools import partial
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import MultipleLocator, NullLocator, PercentFormatter

from edgecnn.reports.plotting import STYLE
from edgecnn.runs.folder import INT8_FILE, Run
from edgecnn.runs.searches import Architecture
from edgecnn.text import file_size, percent, points
from quantize.baselines import edgecnn
from quantize.benchmark import Row, kept, speed_ratios
from quantize.tables import RESULTS_PAGE, markdown, publish
from train.benchmark import baseline_rows

SHARES = {"1/4": 1 / 4, "1/2": 1 / 2, "1/10": 1 / 10}


def search_row(data: Path, textbook: str, share: float, out: Path, teacher: Run | None) -> Row:
    # The quietest of three, so that a noisy moment does not widen the budget.
    timings = [edgecnn("bench", textbook).result["results"][0]["latency_ms"] for _ in range(3)]
    latency = share * min(timing["p95"] for timing in timings)
    taught = ["--teacher", teacher.path] if teacher else []
    command = edgecnn("run", data, "--latency", f"{latency:.4f}", *taught, "--out", out, "--force")
    search, shipped = command.result["search"], command.result["bench"]["results"][-1]
    return {
        "shape": str(Architecture(**search["winner"])),
        "int8": shipped["accuracy"],
        "bytes": shipped["bytes"],
        "of_budget": shipped["latency_ms"]["p95"] / latency,
        "seconds": command.seconds,
        "peak_bytes": command.peak_bytes,
    }


def draw(curves: dict[str, list[tuple[float, float]]], path: Path) -> None:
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
            axes.plot(
                *zip(*sorted(searched), strict=True), "o-", color="#1f5fbf", label="with --latency"
            )
            axes.set(title=name, xscale="log", xlabel="latency, against the textbook model's")
            axes.set_xticks([*SHARES.values(), 1], [*SHARES, "1"])
            axes.xaxis.set_minor_locator(NullLocator())
            axes.yaxis.set_major_locator(MultipleLocator(0.02))
            axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
            axes.margins(0.1)
        panels[0].set_ylabel("int8 accuracy on test photos")
        figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
        figure.savefig(path, metadata={"Date": None, "Creator": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="+", type=Path, help="folders of three or more class folders")
    parser.add_argument("--work", required=True, type=Path)
    parser.add_argument("--shares", nargs="+", choices=SHARES, default=list(SHARES))
    arguments = parser.parse_args()
    arguments.work.mkdir(parents=True, exist_ok=True)
    lines, curves = [], {}
    for data in arguments.data:
        run, default, textbook = baseline_rows(data, arguments.work)
        runs, rows = [run], [default]
        for name in arguments.shares:
            # Each search would train the same teacher, so the later ones take the first one's.
            teacher = runs[1].teacher if runs[1:] else None
            runs.append(Run(arguments.work / f"{data.name}-budget-{name[2:]}"))
            measure = partial(
                search_row, data, textbook["file"], SHARES[name], runs[-1].path, teacher
            )
            rows.append(row := kept(Path(f"{runs[-1].path}.json"), measure))
            score = f"{percent(row['int8'])} ({points(row['int8'] - textbook['int8'])})"
            file = f"{row['of_budget']:.0%}", file_size(row["bytes"])
            cost = f"{row['seconds'] / 60:.1f} min, {row['peak_bytes'] / 1e9:.1f} GB"
            lines.append([data.name, name, row["shape"], score, *file, cost])
        speeds = speed_ratios(textbook["file"], *(str(run.path / INT8_FILE) for run in runs))
        ours = [(1 / speed, row["int8"]) for speed, row in zip(speeds, rows, strict=True)]
        curves[data.name] = [(1, textbook["int8"]), *ours]
    header = ["Data", "Budget", "Chosen", "int8 accuracy", "p95 of budget", "File", "`run` took"]
    publish("search", markdown(header, lines))
    draw(curves, RESULTS_PAGE.with_name("budgets.svg"))


if __name__ == "__main__":
    main()
