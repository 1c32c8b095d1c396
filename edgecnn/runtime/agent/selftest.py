"""Check that a deployed model gives, on this board, the outputs that it gave on the workstation."""

from __future__ import annotations

import hashlib
import json
from pathlib import Path
from typing import Any

from edgecnn.runtime.errors import MachineError

MODEL_FILE = "model.tflite"
DETECTOR_FILE = "detector.tflite"  # if the model classifies what a detector finds
RUNTIME_FILE = "edgecnn.pyz"
RELEASE_FILE = "release.json"
PICTURES_FILE = "selftest.rgb"

# Kernels round differently, and an unsure picture's scores move with it. This limits the total
# variation distance between the two runtimes' outputs, averaged over the pictures.
TOLERANCE = 0.1


def read_release(folder: Path) -> dict[str, Any]:
    """Return a release's name, hash, labels, thread count and expected outputs."""
    release: dict[str, Any] = json.loads((folder / RELEASE_FILE).read_text(encoding="utf-8"))
    return release


def self_test(folder: Path) -> dict[str, Any]:
    """Run the release in `folder` on its pictures. Raise `MachineError` if the outputs differ."""
    import numpy as np

    from edgecnn.runtime.agent.measure import read_photos
    from edgecnn.runtime.opening import open_model

    release = read_release(folder)
    if hashlib.sha256((folder / MODEL_FILE).read_bytes()).hexdigest() != release["sha256"]:
        raise MachineError("The self-test failed: the model file is damaged. Deploy it again.")
    predictor = open_model(folder / MODEL_FILE, threads=release["threads"])
    model = predictor.model.model
    preprocessing = predictor.card.preprocessing
    shape = [preprocessing.height, preprocessing.width, 3]
    pictures = list(read_photos(folder / PICTURES_FILE, shape))
    predictor.predict(pictures[0])  # the whole path, with Pillow's part in it
    if (folder / DETECTOR_FILE).exists():
        open_model(folder / DETECTOR_FILE).predict(pictures[0])
    outputs = np.array([predictor.output_distribution(pixels) for pixels in pictures])
    difference = float(np.abs(outputs - release["expected"]).sum(axis=1).mean() / 2)
    if not difference <= TOLERANCE:
        raise MachineError(
            f"The self-test failed: in {model.runtime}, the scores differ from the "
            f"workstation's by {difference:.2f}, where {TOLERANCE} is allowed. "
            "`edgecnn bench --device` shows what that does to accuracy."
        )
    return {
        "pictures": len(pictures),
        "difference": difference,
        "runtime": model.runtime,
        "delegate": model.delegate,
    }
