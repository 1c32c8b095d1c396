"""Class activation maps (Zhou et al. 2016), from a classifier's .tflite file alone.

The file is cut in two at its global pooling. The head is then run once for each place in the last
feature maps, with the pooled features moved towards that place's. For a linear head that gives the
class activation map, and for any other it approximates Grad-CAM (Selvaraju et al. 2017).
"""

import math
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from edgecnn.runtime.card import CLASSIFICATION, ModelCard
from edgecnn.runtime.errors import InputError
from edgecnn.runtime.interpreter import ImageModel, TfliteModel
from edgecnn.runtime.preprocessing import (
    ImageSource,
    Size,
    photo_box_in_input,
    preprocess_with_size,
)
from edgecnn.tflite.flatbuffer import op_kinds, pack, unpack, without_card
from edgecnn.tflite.unfamiliarity import remove_unfamiliarity

Floats = NDArray[np.float32]

_POOLS = ("MEAN", "AVERAGE_POOL_2D", "REDUCE_MAX", "MAX_POOL_2D")
# How far the pooled features move. Much less is lost in int8's rounding, and much more is clipped.
_STEP = 0.5


class NoPoolingError(InputError):
    """The model has no global pooling before its head, and so no class activation map."""


class ActivationMaps:
    """Shows which parts of a photo speak for a class."""

    def __init__(self, path: Path, card: ModelCard) -> None:
        self._card = card
        model = unpack(without_card(path.read_bytes()))
        remove_unfamiliarity(model)
        model.signatureDefs = []
        graph = model.subgraphs[0]
        logits = _logits(model)
        pools, head = _cut_at_pooling(model, logits)
        if card.task != CLASSIFICATION or not pools:
            raise NoPoolingError(
                f"{path} is not a classifier that ends in global pooling and a head, so it has no "
                "class activation map. Drop --explain."
            )
        # For each feature map, the positions of its pooled features among the head's inputs.
        self._pools_of: dict[int, list[int]] = defaultdict(list)
        for position, pool in enumerate(pools):
            self._pools_of[int(pool.inputs[0])].append(position)
        pooled = [pool.outputs[0] for pool in pools]
        graph.outputs = [*pooled, *self._pools_of]
        end = max(map(graph.operators.index, pools))
        graph.operators = [op for op in graph.operators[: end + 1] if op not in head]
        self._body = ImageModel(TfliteModel(path, content=pack(model)), card.pixel_range)
        graph.inputs, graph.outputs = pooled, [logits]
        graph.operators = head
        self._head = TfliteModel(path, content=pack(model))

    def of(self, photo: ImageSource, label: str) -> Image.Image:
        """Return a grey map in the shape of the photo. White speaks most for `label`."""
        preprocessing = self._card.preprocessing
        pixels, photo_size = preprocess_with_size(photo, preprocessing)
        outputs = self._body.run(pixels)
        pooled = outputs[: len(self._head.inputs)]
        target = self._card.labels.index(label)
        size = (preprocessing.width, preprocessing.height)
        total = np.zeros(size[::-1], np.float32)
        for features, positions in zip(
            outputs[len(pooled) :], self._pools_of.values(), strict=True
        ):
            scores = np.empty(features.shape[:2], np.float32)
            for place in np.ndindex(scores.shape):
                moved = list(pooled)
                for n in positions:
                    moved[n] = pooled[n] + _STEP * (features[place] - pooled[n])
                logits = self._run_head(moved)
                scores[place] = logits[target] - logits.mean()
            total += np.asarray(Image.fromarray(scores).resize(size, Image.Resampling.BICUBIC))
        return self._on_photo(total, photo_size)

    def _run_head(self, pooled: list[Floats]) -> Floats:
        for position, (values, details) in enumerate(zip(pooled, self._head.inputs, strict=True)):
            scale, zero_point = details["quantization"]
            if scale:
                limits = np.iinfo(details["dtype"])
                values = np.rint(values / scale + zero_point).clip(limits.min, limits.max)
            self._head.set_input(
                values.astype(details["dtype"]).reshape(details["shape"]), position
            )
        self._head.invoke()
        return self._head.read_outputs()[0].ravel()

    def _on_photo(self, scores: Floats, photo_size: Size) -> Image.Image:
        """Keep what is above the average place. What the model did not see is black."""
        above = np.maximum(scores - scores.mean(), 0)
        grey = Image.fromarray(np.rint(255 * above / max(above.max(), 1e-6)).astype(np.uint8))
        box = photo_box_in_input(photo_size, self._card.preprocessing)
        scale = max(grey.size) / max(photo_size)
        width, height = (max(1, round(scale * side)) for side in photo_size)
        return grey.transform(
            (width, height), Image.Transform.EXTENT, box, Image.Resampling.BILINEAR
        )


def _logits(model: Any) -> int:
    """Find the tensor that the softmax reads, or the output if there is none."""
    graph = model.subgraphs[0]
    for op, kind in reversed(list(zip(graph.operators, op_kinds(model), strict=True))):
        if kind == "SOFTMAX":
            return int(op.inputs[0])
        if kind not in ("QUANTIZE", "DEQUANTIZE", "RESHAPE"):
            break
    return int(graph.outputs[0])


def _cut_at_pooling(model: Any, logits: int) -> tuple[list[Any], list[Any]]:
    """Return the global pools and the ops after them, or no pools if the head reads a whole map."""
    graph = model.subgraphs[0]
    computed = {index for op in graph.operators for index in op.outputs} | {*graph.inputs}

    def is_map(index: int) -> bool:
        shape = graph.tensors[index].shape
        return index in computed and len(shape) > 2 and math.prod(shape[1:-1]) > 1

    pools, head = [], []
    needed = {logits}
    for op, kind in reversed(list(zip(graph.operators, op_kinds(model), strict=True))):
        if needed.isdisjoint(op.outputs):
            continue
        if kind == "DEQUANTIZE" or not is_map(op.inputs[0]):
            head.append(op)
            needed.update(op.inputs)
        elif kind in _POOLS and len(graph.tensors[op.inputs[0]].shape) == 4:
            pools.append(op)
        else:
            return [], []
    return pools, head[::-1]
