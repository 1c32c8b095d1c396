"""A trained model as a board runs it: raw NHWC pixels in, and its last layers' outputs out."""

import tempfile
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
from ultralytics.nn.modules import Classify


class Wrapper(torch.nn.Module):
    """A classifier gives logits. A detector gives distances and scores, a row for each cell."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        model = deepcopy(model).float().eval().fuse(verbose=False)
        self.layers, self.head = model.model[:-1], model.model[-1]
        self.strides = tuple(int(stride) for stride in getattr(self.head, "stride", ()))
        # YOLOv9e has two first convolutions.
        readers = (
            [model.model[0]]
            if hasattr(model.model[0], "conv")
            else [layer for layer in model.model if layer.f == 0 or layer.i == 1]
        )
        with torch.no_grad():
            for layer in readers:
                layer.conv.weight /= 255
        self.eval().requires_grad_(False)

    def forward(self, image: Any) -> tuple[Any, ...]:
        outputs = [image.permute(0, 3, 1, 2)]

        def inputs_of(layer: Any) -> Any:
            if isinstance(layer.f, int):
                return outputs[layer.f + (layer.f >= 0)]
            return [outputs[source + (source >= 0)] for source in layer.f]

        for layer in self.layers:
            outputs.append(layer(inputs_of(layer)))
        head, features = self.head, inputs_of(self.head)
        if isinstance(head, Classify):
            return (head.linear(head.conv(features).mean((2, 3))),)
        return _rows(head.cv2, features), _rows(head.cv3, features).sigmoid()


def _rows(branches: Any, features: list[Any]) -> Any:
    maps = (branch(x).permute(0, 2, 3, 1) for branch, x in zip(branches, features, strict=True))
    return torch.cat([own.flatten(1, 2) for own in maps], dim=1)


def to_tflite(wrapper: Wrapper, size: int) -> bytes:
    import litert_torch  # it takes seconds

    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "model.tflite")
        litert_torch.convert(wrapper, (torch.zeros(1, size, size, 3),)).export(str(path))
        return path.read_bytes()
