"""Charts of epochs: one run's scores and resource use, and a sweep's trials together."""

import math
import statistics
from collections.abc import Sequence

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from edgecnn.reports.plotting import ACCENT, GRID, INK, MUTED, SERIES, STYLE, data_uri
from edgecnn.runs.records import History, is_share
from edgecnn.runs.sweeps import Trial

# Each chart's unit, and its fields of `Usage` with their labels.
_RESOURCES = {
    "load": ("%", {"cpu_percent": "CPU", "gpu_percent": "GPU"}),
    "memory": ("%", {"ram_percent": "RAM", "gpu_memory_percent": "GPU memory"}),
    "power": (" W", {"gpu_watts": "GPU"}),
}


def training_curve(history: History, metric: str) -> str:
    """Plot a metric in each epoch, on training and validation photos, and mark the kept epoch."""
    with matplotlib.rc_context(STYLE):
        axes = _epoch_axes(history)
        keys = [key for key in (metric, f"val_{metric}") if key in history.kept.metrics]
        for key in keys:
            is_last = key == keys[-1]
            label = ("validation" if is_last else "training") if keys[1:] else None
            values = [epoch.metrics[key] for epoch in history.epochs]
            _plot(axes, history, values, label, ACCENT if is_last else MUTED)
        axes.axvline(history.best, color=INK, linewidth=0.8, linestyle=":", label="kept")
        _scale_for(axes, metric)
        return _with_legend(axes)


def resource_curves(history: History) -> dict[str, str]:
    """Plot load, memory and power, by title. What was never measured gets no line or chart."""
    charts = {}
    for title, (unit, fields) in _RESOURCES.items():
        readings = {
            label: [getattr(epoch.usage, field, None) for epoch in history.epochs]
            for field, label in fields.items()
        }
        readings = {label: values for label, values in readings.items() if {*values} != {None}}
        if not readings:
            continue
        with matplotlib.rc_context(STYLE):
            axes = _epoch_axes(history)
            for (label, values), colour in zip(readings.items(), SERIES, strict=False):
                _plot(axes, history, [math.nan if x is None else x for x in values], label, colour)
            highest = max(x or 0 for values in readings.values() for x in values)
            axes.set_ylim(0, 104 if title == "load" else 1.3 * highest or 1)
            axes.yaxis.set_major_formatter(f"{{x:g}}{unit}")
            charts[title] = _with_legend(axes)
    return charts


def trial_curves(trials: Sequence[Trial], labels: Sequence[str]) -> str:
    """Plot each trial's validation curves. Only the first few, the best, get a colour and name."""
    drawn = [(t, label) for t, label in zip(trials, labels, strict=True) if t.history]
    with matplotlib.rc_context(STYLE):
        named = min(len(drawn), len(SERIES))
        figure = Figure(figsize=(10, 3.1 + 0.1 * named), layout="constrained")
        main = next(t.history.kept.main_metric for t, _ in drawn if t.history).removeprefix("val_")
        for axes, metric in zip(figure.subplots(1, 2), (main, "loss"), strict=True):
            for rank, (trial, label) in enumerate(drawn):
                assert trial.history
                values = [epoch.metrics[f"val_{metric}"] for epoch in trial.history.epochs]
                colour = SERIES[rank] if rank < named else GRID
                name = f" {label[:80]}" if rank < named else None
                _plot(axes, trial.history, values, name, colour)
                style = "-" if trial.state == "finished" else "--"
                axes.lines[-1].set(zorder=2 + 1 / (1 + rank), linestyle=style)
            axes.set(xlabel="epoch", ylabel=f"validation {metric}".replace("map", "mAP"))
            axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
            if metric == main:  # losses differ too little to be drawn from zero
                _scale_for(axes, metric)
        # One trial that is about to diverge would flatten all the others.
        first_losses = [t.history.epochs[0].metrics["val_loss"] for t, _ in drawn if t.history]
        ceiling = 3 * statistics.median_low(first_losses)
        if axes.get_ylim()[1] > ceiling > 0:
            axes.set_ylim(0, ceiling)
        columns = 2 if max(len(label) for _, label in drawn) > 25 else len(SERIES)
        figure.legend(*axes.get_legend_handles_labels(), loc="outside upper left", ncols=columns)
        return data_uri(axes)


def _epoch_axes(history: History) -> Axes:
    axes = Figure(figsize=(4.8, 2.9), layout="constrained").add_subplot()
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.set_xlabel("epoch" if history.epochs[0].number else "epoch (0: the linear probe)")
    return axes


def _plot(
    axes: Axes, history: History, values: Sequence[float], label: str | None, colour: str
) -> None:
    numbers = [epoch.number for epoch in history.epochs]
    marker = "o" if len(values) <= 30 else None
    axes.plot(numbers, values, label=label, color=colour, marker=marker, markersize=3.5)


def _scale_for(axes: Axes, metric: str) -> None:
    if is_share(metric):
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.set_ylim(top=min(axes.get_ylim()[1], 1.003))
    elif axes.dataLim.y0 >= 0:  # SimSiam's loss is negative
        axes.set_ylim(bottom=0, top=1.08 * axes.dataLim.y1 or 1)


def _with_legend(axes: Axes) -> str:
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3, borderaxespad=0.2)
    return data_uri(axes)
