"""The line that is printed after each epoch."""

from edgecnn.runs.records import Epoch, is_share

_TITLES = {"val_map50": "val mAP50", "val_map50_95": "val mAP50-95"}


def describe_epoch(epoch: Epoch, epochs: int, *, best: bool) -> str:
    name = f"Epoch {epoch.number}/{epochs}" if epoch.number else epoch.phase.capitalize()
    figures = "  ".join(
        f"{_TITLES.get(key, key.replace('_', ' '))} {value:{'.1%' if is_share(key) else '.3f'}}"
        for key, value in epoch.metrics.items()
        if key not in ("val_balanced_accuracy", "val_brier")
    )
    return f"{name:<12} {figures}  {epoch.seconds:.0f} s{'  best' if best else ''}"
