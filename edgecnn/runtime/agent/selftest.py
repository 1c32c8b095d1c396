"""Check that a deployed model gives, on this board, the outputs that it gave on the workstation."""

from __future__ import annotations

import hashlib
import json
from pathlib import Path
from typing import Any

from edgecnn.runtime.errors import MachineError

MODEL_FILE, RUNTIME_FILE = "model.tflite", "edgecnn.pyz"
RELEASE_FILE, PICTURES_FILE = "release.json", "selftest.rgb"

# Kernels round differently, and an unsure picture's scores move with it. Of the probability
# that two runtimes give to the classes, this much may differ on the average picture.
TOLERANCE = 0.1


def read_release(folder: Path) -> dict[str, Any]:
    release: dict[str, Any] = json.loads((folder / RELEASE_FILE).read_text(encoding="utf-8"))
    return release


def self_test(folder: Path) -> dict[str, Any]:
    import numpy as np

    from edgecnn.runtime.agent.measure import read_photos
    from edgecnn.runtime.opening import open_model

    release = read_release(folder)
    if hashlib.sha256((folder / MODEL_FILE).read_bytes()).hexdigest() != release["sha256"]:
        raise MachineError("The self-test failed: the model file is damaged. Deploy it again.")
    predictor = open_model(folder / MODEL_FILE, threads=release["threads"])
    rule, model = predictor.card.preprocessing, predictor.model
    pictures = list(read_photos(folder / PICTURES_FILE, [rule.height, rule.width, 3]))
    predictor.predict(pictures[0])  # the whole path, with Pillow's part in it
    found = np.array([predictor.output_distribution(pixels) for pixels in pictures])
    difference = float(np.abs(found - release["expected"]).sum(axis=1).mean() / 2)
    if not difference <= TOLERANCE:
        raise MachineError(
            f"The self-test failed: in {model.model.runtime}, the scores differ from the "
            f"workstation's by {difference:.2f}, where {TOLERANCE} is allowed. "
            "`edgecnn bench --device` shows what that does to accuracy."
        )
    return {
        "pictures": len(pictures),
        "difference": difference,
        "runtime": model.model.runtime,
        "delegate": model.model.delegate,
    }
