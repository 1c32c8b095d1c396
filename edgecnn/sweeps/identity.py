"""Digests that tell whether two sweeps, two trials or two splits are the same one.

They are stored in folder names and in the study, so a change to any of them orphans stored sweeps.
"""

import hashlib
import json
from typing import Any

from edgecnn.data.split.splitter import SplitResult
from edgecnn.runs.sweep_split import labels_and_splits
from edgecnn.settings import ExportSettings, SweepSettings, TrainSettings
from edgecnn.trainers.parents import weights_sha256

# The defaults of 0.4.0, which hashed them into a sweep's identity.
_HASHED_SWEEP_DEFAULTS = {"method": "grid", "rank_by": "accuracy", "space": {}, "trial": {}}
_HASHED_EXPORT_DEFAULTS = {
    "int8": True,
    "float16": False,
    "onnx": False,
    "mcu": False,
    "method": "auto",
    "max_drop": 1.0,
    "prune": 0.0,
    "sparsity": 0.0,
    "clusters": None,
    "effort": 1.0,
    "calibration_photos": 200,
    "target_precision": 0.95,
}


def digest(value: object) -> str:
    """Return ten hex digits of the SHA-256 of a JSON value."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:10]


def portable_settings(settings: TrainSettings) -> dict[str, Any]:
    """Return the given settings, without those that may differ between workers or on resuming."""
    local = {"weights", "teacher", "split_from", "tensorboard"}
    return settings.model_dump(mode="json", exclude_unset=True, exclude=local)


def recipe_digest(
    train_settings: TrainSettings, settings: SweepSettings, export_settings: ExportSettings
) -> str:
    """Identify a sweep by the values that were given, so that a new setting changes no identity."""
    sweep_given = settings.model_dump(exclude_unset=True, exclude={"trials", "heartbeat"})
    parents = [train_settings.weights, train_settings.teacher]
    return digest(
        [
            portable_settings(train_settings),
            _HASHED_SWEEP_DEFAULTS | sweep_given,
            list(settings.space),  # the order of the stages
            [weights_sha256(path) for path in parents],
            _HASHED_EXPORT_DEFAULTS | export_settings.given(),
        ]
    )


def split_digest(split_result: SplitResult) -> str:
    """Identify a set of photos together with each one's label and split."""
    return digest(labels_and_splits(split_result.dataset.photos))
