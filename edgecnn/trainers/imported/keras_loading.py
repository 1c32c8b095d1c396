"""Load a Keras model that was trained elsewhere, without running code from its file."""

import json
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import h5py
import keras

from edgecnn.graph.from_keras import load_keras, load_safely
from edgecnn.runtime.errors import InputError

_MODELS = ("Sequential", "Functional", "Model")


def load_imported(path: Path) -> keras.Model:
    """Load a .keras file, or an HDF5 file as Keras 2 or Keras 3 writes it."""
    model = _load_hdf5(path) if h5py.is_hdf5(path) else load_keras(path)
    # Keras leaves a Sequential unbuilt if it was saved after a build() without a shape.
    if isinstance(model, keras.Sequential) and model._functional is None:
        model._maybe_rebuild()
    return model


def _load_hdf5(path: Path) -> keras.Model:
    with tempfile.TemporaryDirectory(prefix="edgecnn-") as scratch:
        copy = Path(shutil.copyfile(path, Path(scratch, "model.h5")))
        try:
            with h5py.File(copy, "a") as file:
                if "model_config" not in file.attrs:
                    raise InputError(
                        f"{path} holds weights and no model. Load them into your model, and save "
                        'it with `model.save("model.keras")`.'
                    )
                config = json.loads(file.attrs["model_config"], object_hook=_as_keras_3)
                file.attrs["model_config"] = json.dumps(config)
        except (OSError, LookupError, json.JSONDecodeError) as error:
            raise InputError(f"{path} is truncated or damaged. Copy or save it again.") from error
        return load_safely(copy, name=path)


def _as_keras_3(entry: dict[str, Any]) -> dict[str, Any]:
    """Rewrite what Keras 3 refuses or misreads in one layer's Keras 2 configuration."""
    kind, config = entry.get("class_name"), entry.get("config")
    if not isinstance(config, dict):
        return entry
    if kind in ("DepthwiseConv2D", "SeparableConv2D", "Conv2DTranspose"):
        config.pop("groups", None)  # it is always 1
    if kind in ("DepthwiseConv2D", "SeparableConv2D"):
        for unused in ("kernel_initializer", "kernel_regularizer", "kernel_constraint"):
            config.pop(unused, None)
    config.pop("rng_type", None)  # of the augmentation layers
    if kind in _MODELS:
        for layer in config.get("layers", ()):
            layer.pop("module", None)  # Keras 2's modules are gone, and its class names are not
    if kind in ("Functional", "Model"):
        _renumber_calls(config.get("layers", ()))
        # From a list of one, Keras 3 builds a model that returns a list, which no layer takes.
        for ends in ("input_layers", "output_layers"):
            if isinstance(config.get(ends), list) and len(config[ends]) == 1:
                [config[ends]] = config[ends]
    return entry


def _renumber_calls(layers: Sequence[dict[str, Any]]) -> None:
    """Keras 2 counts the calls of a nested model with an input from 1, and Keras 3 from 0."""
    nested = {
        layer["name"]
        for layer in layers
        if layer["class_name"] in _MODELS
        and layer["config"]["layers"][0]["class_name"] == "InputLayer"
    }
    calls = (call for layer in layers for call in layer["inbound_nodes"])
    for call in calls:
        for source in call if isinstance(call, list) else ():  # Keras 3 writes a dict
            if isinstance(source, list) and source[0] in nested:
                source[1] -= 1
