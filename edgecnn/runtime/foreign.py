"""Describe a classifier that edgecnn did not write, from its shapes and the user's word."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from edgecnn.runtime.card import ModelCard, Preprocessing
from edgecnn.runtime.errors import InputError
from edgecnn.runtime.interpreter import TfliteModel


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


def describe(
    model: TfliteModel, labels: Sequence[str] | None, pixel_range: tuple[float, float] | None
) -> ModelCard:
    """The model's own card, or one made from `labels` and `pixel_range`. Nothing is guessed."""
    if model.card:
        return model.card
    count = class_count(model)
    if pixel_range is None:
        raise InputError(
            f"{model.name} does not describe its input. Pass the values that it was trained to "
            "take for black and white as --pixel-range LO,HI, such as 0,255 or 0,1 or -1,1."
        )
    _check_range_fits(model, pixel_range)
    if labels is None:
        labels = [str(index) for index in range(count)]
    if len(labels) != count:
        raise InputError(
            f"{model.name} has {count} classes, but {len(labels)} were named. "
            "Give one name for each output, in order."
        )
    _, height, width, _ = model.inputs[0]["shape"].tolist()
    return ModelCard(tuple(labels), Preprocessing(width, height, colour_managed=True), pixel_range)


def _check_range_fits(model: TfliteModel, pixel_range: tuple[float, float]) -> None:
    """A quantized input says which values it can hold. A range far from those is a mistake."""
    scale, zero_point = model.inputs[0]["quantization"]
    if not scale:
        return
    limits = np.iinfo(model.inputs[0]["dtype"])
    least, most = (scale * (limit - zero_point) for limit in (limits.min, limits.max))
    low, high = pixel_range
    if min(high, most) - max(low, least) < 0.25 * max(high - low, min(most - least, 255 * scale)):
        raise InputError(
            f"{model.name} takes values from {least:.3g} to {most:.3g}, so --pixel-range "
            f"{low:g},{high:g} cannot be right. Give the range that it was trained on."
        )
