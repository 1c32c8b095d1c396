"""Fetch timm's checkpoints and load them into Keras layers of the same names."""

import hashlib
from pathlib import Path
from typing import TYPE_CHECKING

import huggingface_hub
import safetensors.numpy

from edgecnn.models.registry import Checkpoint
from edgecnn.runtime.errors import InputError, MachineError

if TYPE_CHECKING:
    import keras

_FILE_NAME = "model.safetensors"
_BACKBONE_REMEDY = (
    f"Pass that repository's {_FILE_NAME} as --weights FILE, "
    "or train from scratch with --no-pretrained."
)
_TORCH_NAMES = {
    "kernel": "weight",
    "bias": "bias",
    "gamma": "weight",
    "beta": "bias",
    "moving_mean": "running_mean",
    "moving_variance": "running_var",
}
_TORCH_AXES = {"Conv2D": (2, 3, 1, 0), "DepthwiseConv2D": (2, 3, 0, 1), "Dense": (1, 0)}


def download_weights(checkpoint: Checkpoint, remedy: str = _BACKBONE_REMEDY) -> Path:
    """Return the checkpoint's verified file, from the Hugging Face cache or else from the Hub.

    `remedy` ends the message if that fails.
    """
    try:
        path = Path(
            huggingface_hub.hf_hub_download(
                checkpoint.repository, _FILE_NAME, revision=checkpoint.revision
            )
        )
    except Exception as error:  # the Hub's client raises its HTTP library's errors as well
        cause = getattr(error, "strerror", None) or type(error).__name__
        raise MachineError(
            f"Could not download {checkpoint.repository} from huggingface.co ({cause}). {remedy}"
        ) from error
    if hashlib.sha256(path.read_bytes()).hexdigest() != checkpoint.sha256:
        raise MachineError(
            f"{path.resolve()} does not match the checksum of {checkpoint.repository}; "
            f"delete it to download it again. {remedy}"
        )
    return path


def load_weights(backbone: "keras.Model", path: Path) -> None:
    """Fill every weight of the backbone from a safetensors file, or refuse the file."""
    try:
        tensors = safetensors.numpy.load_file(path)
    except (OSError, TypeError, safetensors.SafetensorError) as error:
        raise InputError(
            f"Cannot read {path} as a safetensors file ({error}). "
            f"--weights takes the {_FILE_NAME} of a timm checkpoint."
        ) from error
    for layer in backbone.layers:
        for variable in layer.weights:
            key = f"{layer.name}.{_TORCH_NAMES[variable.name]}"
            value = tensors.get(key)
            if value is not None and value.ndim == len(variable.shape) > 1:
                value = value.transpose(_TORCH_AXES[type(layer).__name__])
            if value is None or value.shape != tuple(variable.shape):
                raise InputError(
                    f"{path} is not a checkpoint of {backbone.name}: {key} is missing or has "
                    "another shape. Choose the --model that the file was trained as."
                )
            variable.assign(value)
