"""Charts of photos, exports and benchmarks, as SVG images that the page embeds."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, LogLocator, MaxNLocator, NullLocator, PercentFormatter
from numpy.typing import NDArray

from edgecnn.benchmark.results import Result, display_names
from edgecnn.reports.plotting import ACCENT, INK, SERIES, STYLE, WARM, data_uri
from edgecnn.reports.runs_comparison import RunsComparison
from edgecnn.runs.benchmarks import SustainedPeriod
from edgecnn.runs.exports import LayerError
from edgecnn.runs.searches import Candidate, Search
from edgecnn.tasks.curves import PrecisionRecallCurve
from edgecnn.tasks.scores import ClassScores

_MOST_LABELS = 110
_PAST_THE_BUDGET = 1.6


def layer_errors(errors: Sequence[LayerError], *, repaired: bool) -> str:
    """Plot each layer's quantization error as a bar, in the order that the layers run."""
    with matplotlib.rc_context(STYLE):
        axes = Figure(figsize=(10, 3.9), layout="constrained").add_subplot()
        places = range(len(errors))
        if repaired:
            plain = [error.plain for error in errors]
            axes.bar(places, plain, width=0.8, color=WARM, label="plain calibration")
        shipped = [error.shipped for error in errors]
        axes.bar(places, shipped, width=0.5 if repaired else 0.8, color=ACCENT, label="this file")
        axes.set_yscale("log")
        axes.set_ylim(bottom=min(1e-3, max(*shipped, 1e-6) / 10))
        axes.yaxis.set_major_formatter(lambda value, _: f"{100 * value:g}%")
        axes.yaxis.set_minor_locator(NullLocator())
        axes.set_ylabel("error in the logits")
        every = math.ceil(len(errors) / _MOST_LABELS)
        names = [error.layer[-32:] for error in errors]
        size = 6 if len(errors) > 50 else 8
        axes.set_xticks(places[::every], names[::every], rotation=90, fontsize=size)
        axes.set_xlim(-1, len(errors))
        axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, borderaxespad=0.2)
        return data_uri(axes)


def precision_recall(curve: PrecisionRecallCurve, row: ClassScores, target: float | None) -> str:
    """Plot one class's precision-recall curve, with the file's own point and any target."""
    with matplotlib.rc_context(STYLE):
        figure = Figure(figsize=(2.1, 1.9))
        axes = figure.add_axes((0.27, 0.22, 0.63, 0.74))  # a layout engine would double the time
        axes.plot(curve.recall, curve.precision, color=ACCENT, linewidth=1.3)
        if target:
            axes.axvline(target, color=INK, linestyle="--", linewidth=0.8)
        if row.recall is not None and row.precision is not None:
            axes.plot(row.recall, row.precision, "o", color=SERIES[1], clip_on=False)
        axes.set(xlabel="recall", ylabel="precision", xlim=(0, 1.02), ylim=(0, 1.03))
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_ticks((0, 0.5, 1), ("0", "50%", "100%"))
            axis.labelpad = 1
        return data_uri(axes)


def sizes_and_histograms(
    sizes: Mapping[tuple[int, int], int], histograms: Mapping[str, NDArray[np.float32]]
) -> str:
    """Plot the photos' sizes, and their pixel values in each split.

    Each of `histograms` is (3, bins): the share of each channel's values in each bin.
    """
    with matplotlib.rc_context(STYLE):
        scatter, *channels = Figure(figsize=(10, 2.7), layout="constrained").subplots(1, 4)
        common = sorted(sizes, key=sizes.__getitem__, reverse=True)[:1500]
        areas = [5 + 150 * math.sqrt(sizes[size] / sum(sizes.values())) for size in common]
        widths, heights = zip(*common, strict=True)
        scatter.scatter(widths, heights, areas, ACCENT, alpha=0.45, linewidths=0)
        scatter.set(xlabel="width, px", ylabel="height, px")
        scatter.set(xlim=(0, 1.15 * max(widths)), ylim=(0, 1.15 * max(heights)))
        top = 1.08 * max(float(shares.max()) for shares in histograms.values())
        for number, (axes, name) in enumerate(zip(channels, ("red", "green", "blue"), strict=True)):
            for (split, shares), colour in zip(histograms.items(), SERIES, strict=False):
                edges = np.linspace(0, 256, shares.shape[1] + 1)
                axes.stairs(shares[number], edges, label=split, color=colour, linewidth=1.2)
            axes.set(xlabel=name, xticks=(0, 128, 255), ylim=(0, top))
            axes.yaxis.set_major_formatter(PercentFormatter(1))
        handles, labels = channels[0].get_legend_handles_labels()
        scatter.figure.legend(handles, labels, loc="outside upper right", ncols=3)
        return data_uri(scatter)


def accuracy_against_latency(results: Sequence[Result], baseline: float | None) -> str:
    """Plot a colour for each device and a marker for each file, hollow if it is emulated."""
    results = [result for result in results if result.accuracy is not None]
    places = dict.fromkeys(result.place for result in results)
    names = display_names(results)
    shapes = dict(zip(dict.fromkeys(names), itertools.cycle("os^DvP"), strict=False))
    colours = dict(zip(places, itertools.cycle(SERIES), strict=False))
    with matplotlib.rc_context(STYLE):
        axes = Figure(figsize=(10, 3.8), layout="constrained").add_subplot()
        for name, result in zip(names, results, strict=True):
            assert result.accuracy is not None
            colour = colours[result.place]
            point = (result.latency_ms.p50, result.accuracy)
            axes.plot(2 * point[:1], result.accuracy_interval or (), color=colour, alpha=0.3)
            fill = "white" if result.emulated else colour
            axes.plot(*point, shapes[name], color=colour, markerfacecolor=fill, markersize=7)
            if result.conditions.throttled:
                axes.annotate("throttled", point, (7, 5), textcoords="offset points", color=colour)
        legend = [Line2D([], [], color=c, linewidth=4, label=f" {p}") for p, c in colours.items()]
        legend += [
            Line2D([], [], color=INK, marker=s, ls="", label=f" {n}") for n, s in shapes.items()
        ]
        if baseline is not None:
            legend.append(axes.axhline(baseline, color=INK, lw=0.8, ls=":", label=" host baseline"))
        axes.set(
            xscale="log",
            xlabel="latency p50, ms",
            ylabel=f"{results[0].terms.accuracy}, with its 95% interval",
        )
        low, high = axes.get_xlim()
        axes.set_xlim(low / 1.5, high * 1.5)
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.xaxis.set_minor_locator(NullLocator())
        axes.xaxis.set_major_formatter(lambda value, _: f"{value:g}")
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.legend(handles=legend, loc="upper left", bbox_to_anchor=(1, 1))
        return data_uri(axes)


def candidates(search: Search) -> str:
    """Plot a search's accuracies against latency, or against size if that alone is limited."""
    by_time = search.budget.latency_ms is not None
    limit = search.budget.latency_ms if by_time else (search.budget.max_bytes or 0) / 1e3

    def cost(candidate: Candidate) -> float:
        return (candidate.p95_ms or math.nan) if by_time else candidate.bytes / 1e3

    models = dict.fromkeys(c.shape.model for c in (*search.ranked, *search.candidates))
    colours = dict(zip(models, itertools.cycle(SERIES), strict=False))
    with matplotlib.rc_context(STYLE):
        axes = Figure(figsize=(10, 4.2), layout="constrained").add_subplot()
        for candidate in search.candidates:
            x = cost(candidate)
            colour = colours[candidate.shape.model]
            scores = [score.accuracy for score in (candidate.head, candidate.tuned) if score]
            if not scores:  # one far past the budget would squeeze the rest together
                edge = _PAST_THE_BUDGET * (limit or math.inf)
                mark = ">" if x > edge else "|"
                on_axis = axes.get_xaxis_transform()
                axes.plot(min(x, edge), 0.025, mark, color=colour, transform=on_axis)
            axes.plot(len(scores) * [x], scores, color=colour, alpha=0.3)
            if candidate.head:
                axes.plot(x, scores[0], "o", color=colour, markerfacecolor="white")
            if candidate.tuned:
                won = candidate.shape == search.winner
                axes.plot(x, scores[-1], "*" if won else "o", color=colour, ms=17 if won else 7)
        legend = [Line2D([], [], color=c, linewidth=4, label=name) for name, c in colours.items()]
        marks = {
            "not scored": "|",
            "off the scale": ">",
            "linear probe": "o",
            "fine-tuned": "o",
            "chosen": "*",
        }
        if search.is_for_detector:
            del marks["linear probe"]
        for label, mark in marks.items():
            fill = "white" if label == "linear probe" else INK
            size = 12 if mark == "*" else 6
            legend.append(
                Line2D([], [], ls="", color=INK, marker=mark, mfc=fill, ms=size, label=label)
            )
        legend.append(axes.axvline(limit or 0, color=INK, lw=1, ls="--", label="budget"))
        if teacher_score := search.teacher_standing:
            legend.append(
                axes.axhline(teacher_score.accuracy, color=INK, lw=0.8, ls=":", label="teacher")
            )
        label = f"latency p95 on {search.device}, ms" if by_time else "file size, kB"
        metric = "mAP50" if search.is_for_detector else "accuracy"
        axes.set(xscale="log", xlabel=label, ylabel=f"validation {metric}")
        axes.margins(y=0.12)
        low, high = axes.get_xlim()
        axes.xaxis.set_major_locator(
            LogLocator(subs=(1, 2, 5)) if high > 10 * low else MaxNLocator(steps=(1, 2, 5))
        )
        axes.xaxis.set_minor_locator(NullLocator())
        axes.xaxis.set_major_formatter(lambda value, _: f"{value:g}")
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.set_ylim(top=min(axes.get_ylim()[1], 1.01))
        axes.legend(handles=legend, loc="upper left", bbox_to_anchor=(1, 1))
        return data_uri(axes)


def sustained(periods: Sequence[SustainedPeriod]) -> str:
    """Plot latency and temperature over time, and against each other. Throttling is shaded."""
    minutes = [period.seconds / 60 for period in periods]
    p50 = [period.p50_ms for period in periods]
    celsius = [math.nan if period.celsius is None else period.celsius for period in periods]
    has_temperature = not all(map(math.isnan, celsius))
    hot = SERIES[1]
    with matplotlib.rc_context(STYLE):
        figure = Figure(figsize=(10, 3.2), layout="constrained")
        axes = figure.add_subplot(1, 3, (1, 2 if has_temperature else 3))
        axes.plot(minutes, p50, color=ACCENT, label="p50")
        p95 = [period.p95_ms for period in periods]
        axes.fill_between(minutes, p50, p95, color=ACCENT, alpha=0.15, lw=0, label="up to p95")
        throttled = [bool(period.throttled) for period in periods]
        if any(throttled):
            whole_height = axes.get_xaxis_transform()
            shading: dict[str, Any] = {"color": hot, "alpha": 0.1, "lw": 0, "label": "throttled"}
            axes.fill_between(minutes, 0, 1, throttled, transform=whole_height, **shading)
        axes.set(xlabel="minutes", ylabel="latency, ms", ylim=(0, 1.1 * max(p95)))
        if has_temperature:
            heat = axes.twinx()
            heat.plot(minutes, celsius, color=hot, label="temperature")
            heat.set_ylabel("°C", color=hot)
            heat.grid(visible=False)
            against = figure.add_subplot(1, 3, 3, sharey=axes)
            colours = [hot if is_throttled else ACCENT for is_throttled in throttled]
            against.scatter(celsius, p50, 14, colours, linewidths=0)
            against.set(xlabel="temperature, °C", ylabel="p50, ms")
        figure.legend(loc="outside upper left", ncols=4)
        return data_uri(axes)


def accuracy_against_costs(comparison: RunsComparison) -> str:
    """Plot each run's accuracy against its parameters, MACs, latency and training photos."""
    costs = {
        "parameters": "parameters",
        "macs": "multiply-accumulates",
        "latency_ms": "latency p50, ms",
        "training_photos": "training photos",
    }
    markers = list(
        itertools.islice(
            itertools.cycle(itertools.product("os^Dv", SERIES)), len(comparison.entries)
        )
    )
    with matplotlib.rc_context(STYLE):
        figure = Figure(figsize=(10, 6), layout="constrained")
        panels = figure.subplots(2, 2, sharey=True).ravel()
        for axes, (field, title) in zip(panels, costs.items(), strict=True):
            for entry, (shape, colour) in zip(comparison.entries, markers, strict=True):
                if x := getattr(entry, field):
                    axes.plot([x, x], entry.accuracy_interval, color=colour, alpha=0.3)
                    axes.plot(
                        x, entry.accuracy, shape, color=colour, ms=7, label=f" {entry.name[-36:]}"
                    )
            axes.set(xscale="log", xlabel=title)
            low, high = axes.get_xlim()
            axes.set_xlim(low / 2.2, high * 2.2)  # so that at least two ticks show
            axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 50 * low else (1,)))
            axes.xaxis.set_minor_locator(NullLocator())
            axes.xaxis.set_major_formatter(
                "{x:g}" if field == "latency_ms" else EngFormatter(sep=" ")
            )
            axes.yaxis.set_major_formatter(PercentFormatter(1))
        figure.supylabel(comparison.terms.accuracy, fontsize=9)
        figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right upper")
        return data_uri(panels[0])
