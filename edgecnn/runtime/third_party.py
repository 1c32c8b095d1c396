"""Describe a classifier that edgecnn did not write, from its metadata and the user's options."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from edgecnn.runtime.card import InputRange, ModelCard, Preprocessing
from edgecnn.runtime.errors import InputError
from edgecnn.runtime.interpreter import TfliteModel

# A fraction of the span from black to white. 127/128 and 127.5/127.5 are one normalisation.
_RANGE_TOLERANCE = 0.02
# How much of a pixel range a quantized input must be able to hold. Under the first, the user's
# range is a mistake, and under the second, the metadata's is.
_MIN_FIT = 0.25
_MIN_FIT_OF_METADATA = 0.6


def class_count(model: TfliteModel) -> int:
    """Return how many classes a model scores, or raise `InputError` if it is no classifier."""
    inputs = [tuple(tensor["shape"].tolist()) for tensor in model.inputs]
    outputs = [tuple(tensor["shape"].tolist()) for tensor in model.outputs]
    outputs = [(1, 2)] if model.has_lone_sigmoid else outputs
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
    """Return the model's card, or make one from its metadata, `labels` and `pixel_range`.

    Nothing is guessed, and what contradicts the metadata is refused.
    """
    if model.card:
        return model.card
    count = class_count(model)
    _, height, width, _ = model.inputs[0]["shape"].tolist()
    preprocessing = Preprocessing(width, height, colour_managed=True, bit_depth=None)
    pixel_range = _pixel_range(model, pixel_range)
    return ModelCard(_labels(model, labels, count), preprocessing, pixel_range)


def metadata_pixel_range(model: TfliteModel) -> InputRange | None:
    """Return the pixel range in a model's metadata, unless its input cannot take that range.

    Google's libraries skip normalisation for uint8 inputs, so a wrong one there goes unnoticed.
    """
    stated = model.metadata.pixel_range
    if stated is None or (np.ndim(stated) > 1 and model.inputs[0]["shape"][-1] != 3):
        return None
    if np.issubdtype(model.inputs[0]["dtype"], np.integer):
        held, used = _fit(model, stated)
        if held < _MIN_FIT_OF_METADATA or used < _MIN_FIT:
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
    if given is not None and not (np.isfinite(given).all() and np.less(*given).all()):
        raise InputError(
            f"The pixel range {given} is not two rising numbers, such as (0, 255) or (-1, 1)."
        )
    if stated := metadata_pixel_range(model):
        ends = np.reshape(stated, (2, -1))
        slack = _RANGE_TOLERANCE * (ends[1] - ends[0])
        if given and (np.abs(np.reshape(given, (2, -1)) - ends) > slack).any():
            raise InputError(
                f"The metadata of {model.name} says that it takes {_format_range(stated)} for "
                f"black and white, not {_format_range(given)}. Drop --pixel-range."
            )
        return stated
    if given is None:
        raise InputError(
            f"{model.name} does not describe its input. Pass the values that it was trained to "
            "take for black and white as --pixel-range LO,HI, such as 0,255 or 0,1 or -1,1."
        )
    if model.inputs[0]["quantization"][0] and min(_fit(model, given)) < _MIN_FIT:
        lowest, highest = _input_limits(model)
        raise InputError(
            f"{model.name} takes values from {lowest:.3g} to {highest:.3g}, so --pixel-range "
            f"{_format_range(given)} cannot be right. Give the range that it was trained on."
        )
    return given


def _input_limits(model: TfliteModel) -> tuple[float, float]:
    """Return the lowest and the highest real value that an integer input can stand for."""
    scale, zero_point = model.inputs[0]["quantization"]
    limits = np.iinfo(model.inputs[0]["dtype"])
    return (scale or 1) * (limits.min - zero_point), (scale or 1) * (limits.max - zero_point)


def _fit(model: TfliteModel, pixel_range: InputRange) -> tuple[float, float]:
    """Return how much of a range an integer input holds, and how much of its 255 steps it uses."""
    lowest, highest = _input_limits(model)
    low = float(np.min(pixel_range[0]))
    high = float(np.max(pixel_range[1]))
    overlap = min(high, highest) - max(low, lowest)
    return overlap / (high - low), overlap / (255 * (model.inputs[0]["quantization"][0] or 1))


def _format_range(pixel_range: InputRange) -> str:
    """Spell a range as --pixel-range does, once for each channel if they differ."""
    channels = np.reshape(pixel_range, (2, -1)).T
    return " / ".join(f"{black:.4g},{white:.4g}" for black, white in channels)
