"""Rank a stage's trials."""

import statistics
from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any

from edgecnn.runs.records import History, Usage
from edgecnn.runs.sweeps import Trial

_LOADS = ("gpu_percent", "gpu_memory_percent", "ram_percent", "cpu_percent")


def ranked(trials: Sequence[Trial], rank_by: str) -> list[Trial]:
    """Best first, each with its M_e. Those that did not finish come last."""
    finished = [trial for trial in trials if trial.state == "finished"]
    scored = [replace(trial, m_e=m_e(trial, finished)) for trial in finished]
    scored.sort(key=lambda trial: (-merit(trial, rank_by), trial.loss, trial.number))
    others = [trial for trial in trials if trial.state != "finished"]
    return scored + sorted(others, key=lambda trial: (-(trial.accuracy or -1), trial.number))


def merit(trial: Trial, rank_by: str) -> float:
    value: float = getattr(trial, rank_by)
    return -value if rank_by == "m_e" else value


def m_e(trial: Trial, stage: Sequence[Trial]) -> float:
    """Less is better. A load counts only if it was measured for every trial of the stage."""
    assert trial.accuracy is not None
    assert trial.loss is not None
    measured = [x for x in _LOADS if all(getattr(t.usage, x, None) is not None for t in stage)]
    time = trial.seconds / max(other.seconds for other in stage)
    loads: float = sum(getattr(trial.usage, name) for name in measured) / 100
    return 3 * (1 - trial.accuracy) + 3 * trial.loss + 2 * time + loads


def mean_usage(history: History) -> Usage | None:
    """Over the whole training, so a long epoch counts for more."""
    means: dict[str, Any] = {}
    for name in (field.name for field in fields(Usage)):
        pairs = [(getattr(epoch.usage, name, None), epoch.seconds) for epoch in history.epochs]
        if known := [pair for pair in pairs if pair[0] is not None]:
            means[name] = statistics.fmean(*zip(*known, strict=True))
    return Usage(**means | {"ram_bytes": int(means["ram_bytes"])}) if means else None
