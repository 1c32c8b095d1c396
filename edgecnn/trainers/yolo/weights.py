"""Ultralytics' checkpoints: the one to start from, the one to resume from, and the one to keep."""

import io
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from pydantic import TypeAdapter
from ultralytics import __version__
from ultralytics.nn.tasks import load_checkpoint, yaml_model_load
from ultralytics.utils.downloads import attempt_download_asset

from edgecnn.caching.files import cached_weights
from edgecnn.models.yolo import LICENCE, YOLO_MODELS, YoloSpec
from edgecnn.runs.records import History
from edgecnn.runtime.errors import InputError, MachineError
from edgecnn.storage import replacing, write_bytes


def pretrained_weights(spec: YoloSpec) -> Path:
    """From the cache, or else from Ultralytics' releases, into the working folder first."""
    assert spec.checkpoint
    return cached_weights(spec.checkpoint, partial(_download, spec.checkpoint))


def _download(name: str, target: Path) -> None:
    try:
        download = Path(attempt_download_asset(name))
        load_checkpoint(download)  # so that half a file is never kept
    except Exception as error:
        raise MachineError(
            f"Could not download {name} from Ultralytics' releases on GitHub "
            f"({type(error).__name__}). Pass that file as --weights FILE, or train from "
            "scratch with --no-pretrained."
        ) from error
    write_bytes(target, download.read_bytes())


def check_weights(path: Path, copy: Path, spec: YoloSpec) -> None:
    """Ultralytics would load whatever layers happen to fit, and start the rest from noise."""
    try:
        model = load_checkpoint(copy)[0]
    except Exception as error:
        raise InputError(
            f"{path} is not a checkpoint of Ultralytics ({type(error).__name__}). "
            "Give --weights a .pt file that it wrote."
        ) from error
    if _shape(model.yaml) != _shape(yaml_model_load(spec.architecture)):
        name = Path(model.yaml.get("yaml_file", "")).stem
        remedy = f"--model {name}" if name in YOLO_MODELS else "the --model that it was trained as"
        raise InputError(f"{path} is not a checkpoint of {spec.name}. Give {remedy}.")


def _shape(architecture: dict[str, Any]) -> tuple[Any, ...]:
    """Older checkpoints have their multipliers at the top, and newer ones in a table."""
    scales = architecture.get("scales") or {}
    given = architecture.get("depth_multiple", 1), architecture.get("width_multiple", 1)
    scale = scales.get(architecture.get("scale")) or next(iter(scales.values()), given)
    # The last layer's arguments hold the number of classes, which may differ.
    *layers, last = architecture["backbone"] + architecture["head"]
    widths = [(kind, repeats, arguments[:1]) for _, repeats, kind, arguments in layers]
    return str(widths).replace("'", ""), last[2], tuple(scale[:2]), architecture.get("reg_max", 16)


def for_ultralytics(model: Any, size: int) -> bytes:
    """A checkpoint without the optimizer, and without this machine's paths."""
    model = deepcopy(model).half()
    model.args = {"task": model.task, "imgsz": size}
    vars(model).pop("pt_path", None)
    stream = io.BytesIO()
    torch.save(
        {"model": model, "train_args": model.args, "version": __version__, "license": LICENCE},
        stream,
    )
    return stream.getvalue()


@dataclass(frozen=True)
class Checkpoint:
    """In one file, since Ultralytics writes its own two in place."""

    history: History
    last: bytes
    best: bytes

    def save(self, path: Path) -> None:
        parts = {**vars(self), "history": TypeAdapter(History).dump_json(self.history)}
        arrays: dict[str, Any] = {k: np.frombuffer(own, np.uint8) for k, own in parts.items()}
        with replacing(path) as scratch:
            np.savez(scratch, **arrays)

    @classmethod
    def load(cls, path: Path) -> Self:
        with np.load(path) as arrays:
            history, last, best = (arrays[key].tobytes() for key in ("history", "last", "best"))
        return cls(TypeAdapter(History).validate_json(history), last, best)
