"""The line that is printed after each epoch."""

from edgecnn.runs.records import Epoch, is_share

_TITLES = {"val_map50": "val mAP50", "val_map50_95": "val mAP50-95"}
_HIDDEN = ("val_balanced_accuracy", "val_brier")


def describe_epoch(epoch: Epoch, epochs: int, *, best: bool) -> str:
    """Describe an epoch on one line, with its metrics and its duration."""
    name = f"Epoch {epoch.number}/{epochs}" if epoch.number else epoch.phase.capitalize()
    figures = "  ".join(
        _describe_metric(key, value) for key, value in epoch.metrics.items() if key not in _HIDDEN
    )
    return f"{name:<12} {figures}  {epoch.seconds:.0f} s{'  best' if best else ''}"


def _describe_metric(key: str, value: float) -> str:
    title = _TITLES.get(key, key.replace("_", " "))
    return f"{title} {value:.1%}" if is_share(key) else f"{title} {value:.3f}"
