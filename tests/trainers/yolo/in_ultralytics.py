"""Checks that need Ultralytics in their own process.

python in_ultralytics.py MODEL.pt FROZEN.pt DATA.yaml STAND_IN.pt
"""

import json
import sys
from pathlib import Path

import numpy as np
import torch
from ultralytics import YOLO
from ultralytics.nn.tasks import ClassificationModel, DetectionModel, load_checkpoint
from ultralytics.utils.downloads import GITHUB_ASSETS_NAMES

from edgecnn.models.yolo import YOLO_MODELS
from edgecnn.runtime.boxes import decode_boxes
from edgecnn.runtime.card import ModelCard, Preprocessing
from edgecnn.trainers.yolo.wrapper import Wrapper


def box_error(name):
    """In pixels and in score: the wrapper and edgecnn's decoding, against the model itself."""
    model = DetectionModel(YOLO_MODELS[name].architecture, nc=1, verbose=False)
    pixels = 255 * torch.rand(4, 64, 64, 3)
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1  # or the signal would die out in random weights
    with torch.no_grad():
        model.train()(pixels.permute(0, 3, 1, 2) / 255)
        theirs = model.eval()(pixels[:1].permute(0, 3, 1, 2) / 255)[0][0].T.numpy()
    wrapper = Wrapper(model)
    distances, scores = (own[0].numpy() for own in wrapper(pixels[:1]))
    card = ModelCard(("a",), Preprocessing(64, 64), strides=wrapper.strides)
    alone = np.eye(len(scores), dtype=np.float32)[..., np.newaxis]
    boxes = np.array([decode_boxes([distances, own], card, 0.5)[0, 2:] for own in alone])
    corners = np.hstack([theirs[:, :2] - theirs[:, 2:4] / 2, theirs[:, :2] + theirs[:, 2:4] / 2])
    return float(np.abs(boxes - corners).max()), float(np.abs(scores / theirs[:, 4:] - 1).max())


first, frozen, data, stand_in = sys.argv[1:]
torch.manual_seed(0)
before, after = (load_checkpoint(path)[0].state_dict() for path in (first, frozen))
changed = {
    int(k.split(".")[1]) for k in before if not torch.allclose(before[k], after[k], 2e-3, 1e-6)
}
checkpoint = YOLO(first)
found = checkpoint.val(data=data, split="test", imgsz=64, plots=False, rect=False).box
torch.save({"model": ClassificationModel("yolov8n-cls.yaml", verbose=False)}, stand_in)
facts = {
    "errors": {name: box_error(name) for name in ("yolov3-tiny", "yolov10n", "yolo11n", "yolo26n")},
    "first_changed_layer": min(changed),
    "names": list(checkpoint.names.values()),
    "map50": found.map50,
    "unknown": list({s.checkpoint for s in YOLO_MODELS.values()} - {None, *GITHUB_ASSETS_NAMES}),
}
Path("facts.json").write_text(json.dumps(facts))
