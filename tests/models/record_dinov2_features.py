"""Record what the original DINOv2 puts out for a fixed pattern, for test_ports.py.

Needs `pip install transformers torch`, which edgecnn does not. Run it from the repository's root:

    python -m tests.models.record_dinov2_features
"""

import json
from pathlib import Path

from edgecnn.models.registry import DINOV2
from tests.models.record_timm_features import fingerprint, pattern

DINOV2_RECORD = Path(__file__).with_name("dinov2_features.json")
DINOV2_SIZE = 84


def original_features():
    import torch
    import transformers

    model = transformers.AutoModel.from_pretrained(DINOV2.repository, revision=DINOV2.revision)
    pixels = pattern()[:DINOV2_SIZE, :DINOV2_SIZE]
    normalised = (pixels / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    batch = torch.tensor(normalised, dtype=torch.float32).permute(2, 0, 1)[None]
    with torch.no_grad():
        [tokens] = model.eval()(batch).last_hidden_state
    return torch.cat([tokens[0], tokens[1:].mean(dim=0)]).numpy()


if __name__ == "__main__":
    sums = [round(float(x), 5) for x in fingerprint(original_features())]
    DINOV2_RECORD.write_text(f"{json.dumps(sums)}\n")
