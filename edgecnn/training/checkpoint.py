"""Checkpoints: all that training needs to resume, in one file that each epoch replaces whole."""

import json
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras
import numpy as np
from numpy.typing import NDArray
from pydantic import TypeAdapter

from edgecnn.runs.records import History
from edgecnn.runtime.errors import InputError
from edgecnn.storage import replacing, to_json
from edgecnn.training.loss_scaling import LossScaleOptimizer


@dataclass(frozen=True)
class Progress:
    """The epochs so far, and the weights of the best of them."""

    history: History
    best_weights: list[NDArray[Any]]


def save_checkpoint(path: Path, model: keras.Model, progress: Progress) -> None:
    """Write the model's and the optimizer's state, and the progress, atomically."""
    arrays = {f"state{n}": variable.numpy() for n, variable in enumerate(_state(model))}
    arrays |= {f"best{n}": weight for n, weight in enumerate(progress.best_weights)}
    arrays |= {name: variable.numpy() for name, variable in _loss_scale(model).items()}
    with replacing(path) as scratch:
        np.savez(scratch, history=json.dumps(to_json(progress.history)), **arrays)


def restore_checkpoint(path: Path, model: keras.Model) -> Progress:
    """Load a checkpoint into a compiled model, and return the progress that it holds."""
    try:
        with np.load(path) as arrays:
            for number, variable in enumerate(_state(model)):
                variable.assign(arrays[f"state{number}"])
            # A checkpoint from float32 training, or from before 0.5, has none. The scale adapts.
            for name, variable in _loss_scale(model).items():
                if name in arrays:
                    variable.assign(arrays[name])
            return Progress(
                TypeAdapter(History).validate_json(str(arrays["history"])),
                [arrays[f"best{number}"] for number in range(len(model.weights))],
            )
    except (zipfile.BadZipFile, EOFError, KeyError, ValueError) as error:
        raise InputError(
            f"{path} is damaged or comes from another set-up. "
            "Delete it to train this run from its start."
        ) from error


def _state(model: keras.Model) -> list[keras.Variable]:
    """Return the weights, the random generators, and the optimizer's moments and step count."""
    optimizer = model.optimizer
    if isinstance(optimizer, LossScaleOptimizer):
        optimizer = optimizer.inner_optimizer
    return [*model.variables, *optimizer.variables]


def _loss_scale(model: keras.Model) -> dict[str, keras.Variable]:
    """Return the loss scale's state. It is stored apart, so a run can resume in any precision."""
    optimizer = model.optimizer
    if not isinstance(optimizer, LossScaleOptimizer):
        return {}
    return {"loss_scale": optimizer.dynamic_scale, "steps_at_scale": optimizer.step_counter}
