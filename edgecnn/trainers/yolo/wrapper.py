"""Wrap a trained YOLO model as a board runs it, and convert it to a float .tflite."""

import tempfile
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
from ultralytics.nn.modules import Classify


class Wrapper(torch.nn.Module):
    """Runs a YOLO model on raw pixels, (photos, size, size, 3), without its box decoding.

    A classifier returns logits, (photos, classes). A detector returns distances to the box edges,
    (photos, cells, 4 * bins), and class scores, (photos, cells, classes).
    """

    def __init__(self, model: Any) -> None:
        super().__init__()
        model = deepcopy(model).float().eval().fuse(verbose=False)
        self.layers = model.model[:-1]
        self.head = model.model[-1]
        self.strides = tuple(int(stride) for stride in getattr(self.head, "stride", ()))
        # The division by 255 is folded into the first convolution. YOLOv9e has two of them.
        first_convolutions = (
            [model.model[0]]
            if hasattr(model.model[0], "conv")
            else [layer for layer in model.model if layer.f == 0 or layer.i == 1]
        )
        with torch.no_grad():
            for layer in first_convolutions:
                layer.conv.weight /= 255
        self.eval().requires_grad_(False)

    def forward(self, image: Any) -> tuple[Any, ...]:
        outputs = [image.permute(0, 3, 1, 2)]

        def inputs_of(layer: Any) -> Any:
            # `layer.f` numbers its source layers. Here the image comes before layer 0.
            if isinstance(layer.f, int):
                return outputs[layer.f + (layer.f >= 0)]
            return [outputs[source + (source >= 0)] for source in layer.f]

        for layer in self.layers:
            outputs.append(layer(inputs_of(layer)))
        head = self.head
        features = inputs_of(head)
        if isinstance(head, Classify):
            return (head.linear(head.conv(features).mean((2, 3))),)
        return _rows_per_cell(head.cv2, features), _rows_per_cell(head.cv3, features).sigmoid()


def _rows_per_cell(branches: Any, features: list[Any]) -> Any:
    maps = (branch(x).permute(0, 2, 3, 1) for branch, x in zip(branches, features, strict=True))
    return torch.cat([feature_map.flatten(1, 2) for feature_map in maps], dim=1)


def to_tflite(wrapper: Wrapper, size: int) -> bytes:
    """Convert with LiteRT Torch, for one photo of `size` by `size` pixels."""
    import litert_torch  # it takes seconds

    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "model.tflite")
        litert_torch.convert(wrapper, (torch.zeros(1, size, size, 3),)).export(str(path))
        return path.read_bytes()
