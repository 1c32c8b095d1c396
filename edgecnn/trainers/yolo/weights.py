"""Read and write Ultralytics' weights: those to start from, to resume from and to keep."""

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
    """Return the cached pretrained weights, downloading them from Ultralytics if need be."""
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
    """Refuse weights of another architecture. `copy` is loaded, and errors name `path`.

    Ultralytics would load whatever layers happen to fit, and start the rest from noise.
    """
    try:
        model = load_checkpoint(copy)[0]
    except Exception as error:
        raise InputError(
            f"{path} is not a checkpoint of Ultralytics ({type(error).__name__}). "
            "Give --weights a .pt file that it wrote."
        ) from error
    if _signature(model.yaml) != _signature(yaml_model_load(spec.architecture)):
        name = Path(model.yaml.get("yaml_file", "")).stem
        remedy = f"--model {name}" if name in YOLO_MODELS else "the --model that it was trained as"
        raise InputError(f"{path} is not a checkpoint of {spec.name}. Give {remedy}.")


def _signature(architecture: dict[str, Any]) -> tuple[Any, ...]:
    """Return what two architectures must share for their weights to fit each other."""
    # Older checkpoints have their multipliers at the top level, and newer ones in a table.
    scales = architecture.get("scales") or {}
    top_level = architecture.get("depth_multiple", 1), architecture.get("width_multiple", 1)
    scale = scales.get(architecture.get("scale")) or next(iter(scales.values()), top_level)
    # The last layer's arguments hold the number of classes, which may differ.
    *layers, last = architecture["backbone"] + architecture["head"]
    widths = [(kind, repeats, arguments[:1]) for _, repeats, kind, arguments in layers]
    return str(widths).replace("'", ""), last[2], tuple(scale[:2]), architecture.get("reg_max", 16)


def portable_checkpoint(model: Any, size: int) -> bytes:
    """Return a .pt file that Ultralytics opens, without the optimizer or this machine's paths."""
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
    """The history with Ultralytics' last.pt and best.pt, in one file that is replaced atomically.

    Ultralytics overwrites its two files in place, so an interruption could leave them damaged.
    """

    history: History
    last: bytes
    best: bytes

    def save(self, path: Path) -> None:
        parts = {**vars(self), "history": TypeAdapter(History).dump_json(self.history)}
        arrays: dict[str, Any] = {key: np.frombuffer(part, np.uint8) for key, part in parts.items()}
        with replacing(path) as scratch:
            np.savez(scratch, **arrays)

    @classmethod
    def load(cls, path: Path) -> Self:
        with np.load(path) as arrays:
            history, last, best = (arrays[key].tobytes() for key in ("history", "last", "best"))
        return cls(TypeAdapter(History).validate_json(history), last, best)
