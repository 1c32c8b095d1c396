"""Rank a stage's trials by accuracy, or by M_e, which weighs accuracy against cost."""

import statistics
from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any

from edgecnn.runs.records import History, Usage
from edgecnn.runs.sweeps import Trial

_LOADS = ("gpu_percent", "gpu_memory_percent", "ram_percent", "cpu_percent")


def rank_trials(trials: Sequence[Trial], rank_by: str) -> list[Trial]:
    """Return the trials best first, each with its M_e. Those that did not finish come last."""
    finished = [trial for trial in trials if trial.state == "finished"]
    scored = [replace(trial, m_e=m_e(trial, finished)) for trial in finished]
    scored.sort(key=lambda trial: (-objective_value(trial, rank_by), trial.loss, trial.number))
    others = [trial for trial in trials if trial.state != "finished"]
    return scored + sorted(others, key=lambda trial: (-(trial.accuracy or -1), trial.number))


def objective_value(trial: Trial, rank_by: str) -> float:
    """Return the figure that the sweep maximises."""
    value: float = getattr(trial, rank_by)
    return -value if rank_by == "m_e" else value


def m_e(trial: Trial, stage: Sequence[Trial]) -> float:
    """Compute M_e, a weighted sum of error rate, loss, time and resource use. Less is better.

    A resource counts only if it was measured for every trial of the stage.
    """
    assert trial.accuracy is not None
    assert trial.loss is not None
    measured = [
        name
        for name in _LOADS
        if all(getattr(other.usage, name, None) is not None for other in stage)
    ]
    relative_time = trial.seconds / max(other.seconds for other in stage)
    loads: float = sum(getattr(trial.usage, name) for name in measured) / 100
    return 3 * (1 - trial.accuracy) + 3 * trial.loss + 2 * relative_time + loads


def mean_usage(history: History) -> Usage | None:
    """Average the resource use over a whole training, weighting each epoch by its duration."""
    means: dict[str, Any] = {}
    for field in fields(Usage):
        epochs = [e for e in history.epochs if getattr(e.usage, field.name, None) is not None]
        if epochs:
            values = [getattr(epoch.usage, field.name) for epoch in epochs]
            means[field.name] = statistics.fmean(values, [epoch.seconds for epoch in epochs])
    return Usage(**means | {"ram_bytes": int(means["ram_bytes"])}) if means else None
