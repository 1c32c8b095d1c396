"""Record what timm's own backbones put out for a fixed pattern, for test_ports.py.

Needs `pip install timm`, which edgecnn does not. Run it from the repository's root:

    python -m tests.models.record_timm_features
"""

import json
from pathlib import Path

import numpy as np

from edgecnn.models.registry import MODELS

RECORD = Path(__file__).with_name("timm_features.json")


def pattern():
    """A (96, 96, 3) picture with no symmetry, so that swapped axes or channels show."""
    y, x, channel = np.indices((96, 96, 3))
    waves = np.sin(x * (0.11 + 0.05 * channel) + y * y / 400) + np.cos(y * 0.23 - channel + x / 17)
    return (127.5 + 63 * waves).astype(np.float32)


def fingerprint(features):
    """Sixteen sums that between them hold every feature."""
    return np.reshape(features, (16, -1)).sum(axis=1)


def timm_features(repository):
    import timm
    import torch

    model = timm.create_model(repository.removeprefix("timm/"), pretrained=True).eval()
    config = model.pretrained_cfg
    normalised = (pattern() / 255 - config["mean"]) / config["std"]
    batch = torch.tensor(normalised, dtype=torch.float32).permute(2, 0, 1)[None]
    with torch.no_grad():
        return model.forward_head(model.forward_features(batch), pre_logits=True).numpy()


if __name__ == "__main__":
    record = {
        name: [round(float(x), 5) for x in fingerprint(timm_features(spec.checkpoint.repository))]
        for name, spec in MODELS.items()
        if spec.checkpoint
    }
    lines = ",\n".join(f"  {json.dumps(name)}: {json.dumps(sums)}" for name, sums in record.items())
    RECORD.write_text(f"{{\n{lines}\n}}\n")
