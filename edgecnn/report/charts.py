"""Charts, as SVG images that the page embeds."""

import base64
import io
import math
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullLocator, PercentFormatter
from numpy.typing import NDArray

from edgecnn.runs.records import History, LayerError

_MOST_LABELS = 110
_ACCENT, _WARM, _MUTED, _INK, _RULE = "#1f5fbf", "#f4b08a", "#98a2b3", "#475467", "#e4e7ec"
_SERIES = (_ACCENT, "#d9480f", "#067647", "#7a5af8", "#b54708", _INK)
_STYLE: dict[Any, Any] = {
    "axes.edgecolor": _RULE,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.axisbelow": True,
    "axes.labelcolor": _INK,
    "axes.spines.left": False,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "font.size": 9,
    "grid.color": _RULE,
    "legend.frameon": False,
    "svg.hashsalt": "edgecnn",
    "text.color": _INK,
    "text.parse_math": False,
    "xtick.color": _INK,
    "ytick.color": _INK,
    "ytick.left": False,
}


def training_curve(history: History, metric: str) -> str:
    with matplotlib.rc_context(_STYLE):
        axes = Figure(figsize=(4.8, 2.9), layout="constrained").add_subplot()
        for key, label, colour in (
            (metric, "training", _MUTED),
            (f"val_{metric}", "validation", _ACCENT),
        ):
            numbers = [epoch.number for epoch in history.epochs]
            values = [epoch.metrics[key] for epoch in history.epochs]
            marker = "o" if len(values) <= 30 else None
            axes.plot(numbers, values, label=label, color=colour, marker=marker, markersize=3.5)
        axes.axvline(history.best, color=_INK, linewidth=0.8, linestyle=":", label="kept")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.set_xlabel("epoch (0: the head alone)" if numbers[0] == 0 else "epoch")
        if metric == "accuracy":
            axes.yaxis.set_major_formatter(PercentFormatter(1))
            axes.set_ylim(top=min(axes.get_ylim()[1], 1.003))
        else:
            axes.set_ylim(bottom=0)
        axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3, borderaxespad=0.2)
        return _data_uri(axes)


def layer_errors(errors: Sequence[LayerError], *, repaired: bool) -> str:
    """One bar for each layer, in the order that they run."""
    with matplotlib.rc_context(_STYLE):
        axes = Figure(figsize=(10, 3.9), layout="constrained").add_subplot()
        places = range(len(errors))
        if repaired:
            plain = [error.plain for error in errors]
            axes.bar(places, plain, width=0.8, color=_WARM, label="plain calibration")
        shipped = [error.shipped for error in errors]
        axes.bar(places, shipped, width=0.5 if repaired else 0.8, color=_ACCENT, label="this file")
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
        return _data_uri(axes)


def sizes_and_histograms(
    sizes: Mapping[tuple[int, int], int], histograms: Mapping[str, NDArray[np.float32]]
) -> str:
    """`histograms` has, for each split, the share of each channel's values in each bin."""
    with matplotlib.rc_context(_STYLE):
        scatter, *channels = Figure(figsize=(10, 2.7), layout="constrained").subplots(1, 4)
        common = sorted(sizes, key=sizes.__getitem__, reverse=True)[:1500]
        areas = [5 + 150 * math.sqrt(sizes[size] / sum(sizes.values())) for size in common]
        widths, heights = zip(*common, strict=True)
        scatter.scatter(widths, heights, areas, _ACCENT, alpha=0.45, linewidths=0)
        scatter.set(xlabel="width, px", ylabel="height, px")
        scatter.set(xlim=(0, 1.15 * max(widths)), ylim=(0, 1.15 * max(heights)))
        top = 1.08 * max(float(shares.max()) for shares in histograms.values())
        for number, (axes, name) in enumerate(zip(channels, ("red", "green", "blue"), strict=True)):
            for (split, shares), colour in zip(histograms.items(), _SERIES, strict=False):
                edges = np.linspace(0, 256, shares.shape[1] + 1)
                axes.stairs(shares[number], edges, label=split, color=colour, linewidth=1.2)
            axes.set(xlabel=name, xticks=(0, 128, 255), ylim=(0, top))
            axes.yaxis.set_major_formatter(PercentFormatter(1))
        handles, labels = channels[0].get_legend_handles_labels()
        scatter.figure.legend(handles, labels, loc="outside upper right", ncols=3)
        return _data_uri(scatter)


def _data_uri(axes: Axes) -> str:
    stream = io.BytesIO()
    assert isinstance(axes.figure, Figure)
    axes.figure.savefig(stream, format="svg", metadata={"Date": None, "Creator": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(stream.getvalue()).decode()}"
