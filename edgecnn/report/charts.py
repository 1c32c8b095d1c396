"""Charts, as SVG images that the page embeds."""

import base64
import io
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from edgecnn.runs.records import History

_ACCENT, _MUTED, _INK, _RULE = "#1f5fbf", "#98a2b3", "#475467", "#e4e7ec"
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


def _data_uri(axes: Axes) -> str:
    stream = io.BytesIO()
    assert isinstance(axes.figure, Figure)
    axes.figure.savefig(stream, format="svg", metadata={"Date": None, "Creator": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(stream.getvalue()).decode()}"
