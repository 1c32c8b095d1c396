"""Describe a classifier that edgecnn did not write, from its metadata and the user's word."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from edgecnn.runtime.card import InputRange, ModelCard, Preprocessing
from edgecnn.runtime.errors import InputError
from edgecnn.runtime.interpreter import TfliteModel

# As shares of the span from black to white. 127/128 and 127.5/127.5 are one normalisation.
_SAME_RANGE = 0.02
# Of a range that a quantized input can hold: under the first, the user's range is a mistake,
# and under the second, the metadata is.
_LEAST_FIT, _LEAST_FIT_OF_METADATA = 0.25, 0.6


def class_count(model: TfliteModel) -> int:
    inputs, outputs = (
        [tuple(tensor["shape"].tolist()) for tensor in tensors]
        for tensors in (model.inputs, model.outputs)
    )
    if len(outputs) != 1 or not 1 < math.prod(outputs[0]) == outputs[0][-1]:
        raise InputError(
            f"{model.name} puts out {outputs}, not one score for each class. "
            "`edgecnn bench` without --data can time it."
        )
    if len(inputs) != 1 or len(inputs[0]) != 4 or inputs[0][0] != 1 or inputs[0][3] not in (1, 3):
        raise InputError(
            f"{model.name} takes {inputs}, not one image of shape (1, height, width, 3). "
            "`edgecnn bench` without --data can time it."
        )
    return int(outputs[0][-1])


def resolve_card(
    model: TfliteModel, labels: Sequence[str] | None, pixel_range: InputRange | None
) -> ModelCard:
    """The model's own card, or one made from its metadata, `labels` and `pixel_range`.

    Nothing is guessed, and what contradicts the metadata is refused.
    """
    if model.card:
        return model.card
    count = class_count(model)
    _, height, width, _ = model.inputs[0]["shape"].tolist()
    rule = Preprocessing(width, height, colour_managed=True, bit_depth=None)
    pixel_range = _pixel_range(model, pixel_range)
    return ModelCard(_labels(model, labels, count), rule, pixel_range)


def metadata_pixel_range(model: TfliteModel) -> InputRange | None:
    """The range in its metadata, unless its input cannot take that.

    Google's libraries skip normalisation for uint8 inputs, so a wrong one there goes unnoticed.
    """
    stated = model.metadata.pixel_range
    if stated is None or (np.ndim(stated) > 1 and model.inputs[0]["shape"][-1] != 3):
        return None
    if np.issubdtype(model.inputs[0]["dtype"], np.integer):
        held, used = _fit(model, stated)
        if held < _LEAST_FIT_OF_METADATA or used < _LEAST_FIT:
            return None
    return stated


def _labels(model: TfliteModel, given: Sequence[str] | None, count: int) -> tuple[str, ...]:
    stated = model.metadata.labels
    if given is None:
        if stated is not None and len(stated) != count:
            raise InputError(
                f"{model.name} has {count} classes, but {len(stated)} names can be read from its "
                "metadata. Give one name for each output, in order, as --labels FILE."
            )
        return stated or tuple(str(index) for index in range(count))
    if len(given) != count:
        raise InputError(
            f"{model.name} has {count} classes, but {len(given)} were named. "
            "Give one name for each output, in order."
        )
    if stated and len(stated) == count:
        _check_order(model, given, stated)
    return tuple(given)


def _check_order(model: TfliteModel, given: Sequence[str], stated: Sequence[str]) -> None:
    """The user may rename a file's classes, but not move one to another output."""
    stated_names = {name.casefold() for name in stated}
    for index, (name, stated_name) in enumerate(zip(given, stated)):
        if name.casefold() in stated_names and name.casefold() != stated_name.casefold():
            raise InputError(
                f"--labels calls output {index} {name!r}, but the metadata of {model.name} calls "
                f"it {stated_name!r} and has {name!r} elsewhere. Drop --labels, or keep that order."
            )


def _pixel_range(model: TfliteModel, given: InputRange | None) -> InputRange:
    if stated := metadata_pixel_range(model):
        ends = np.reshape(stated, (2, -1))
        slack = _SAME_RANGE * (ends[1] - ends[0])
        if given and (np.abs(np.reshape(given, (2, -1)) - ends) > slack).any():
            raise InputError(
                f"The metadata of {model.name} says that it takes {_shown(stated)} for black and "
                f"white, not {_shown(given)}. Drop --pixel-range."
            )
        return stated
    if given is None:
        raise InputError(
            f"{model.name} does not describe its input. Pass the values that it was trained to "
            "take for black and white as --pixel-range LO,HI, such as 0,255 or 0,1 or -1,1."
        )
    if model.inputs[0]["quantization"][0] and min(_fit(model, given)) < _LEAST_FIT:
        least, most = _limits(model)
        raise InputError(
            f"{model.name} takes values from {least:.3g} to {most:.3g}, so --pixel-range "
            f"{_shown(given)} cannot be right. Give the range that it was trained on."
        )
    return given


def _limits(model: TfliteModel) -> tuple[float, float]:
    """The least and the most that an integer input can stand for."""
    scale, zero_point = model.inputs[0]["quantization"]
    limits = np.iinfo(model.inputs[0]["dtype"])
    return (scale or 1) * (limits.min - zero_point), (scale or 1) * (limits.max - zero_point)


def _fit(model: TfliteModel, pixel_range: InputRange) -> tuple[float, float]:
    """The share of a range that an integer input holds, and the share of 255 steps that it uses."""
    least, most = _limits(model)
    low = float(np.min(pixel_range[0]))
    high = float(np.max(pixel_range[1]))
    overlap = min(high, most) - max(low, least)
    return overlap / (high - low), overlap / (255 * (model.inputs[0]["quantization"][0] or 1))


def _shown(pixel_range: InputRange) -> str:
    """As --pixel-range spells it, once for each channel that has its own."""
    channels = np.reshape(pixel_range, (2, -1)).T
    return " / ".join(f"{black:.4g},{white:.4g}" for black, white in channels)
