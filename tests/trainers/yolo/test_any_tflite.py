"""Anyone's float .tflite goes through the door that YOLO's models use."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from edgecnn.exporters.artifact import Artifact
from edgecnn.runs.folder import FLOAT_FILE, INT8_FILE, Run
from edgecnn.runtime import Classifier
from edgecnn.runtime.errors import InputError
from edgecnn.runtime.interpreter import ImageModel, TfliteModel
from edgecnn.tflite.float_import import to_export_source
from edgecnn.workflows.import_model import import_model
from tests.support import edgecnn, save


@pytest.fixture
def cifar(shared_data):
    """Thirty photos of each class, cut from its sheets."""
    for sheet in sorted(shared_data.glob("cifar10-sheets/test-*.webp")):
        strip = np.asarray(Image.open(sheet).convert("RGB"))[:32]
        for number in range(30):
            path = Path("cifar", sheet.stem.removeprefix("test-"), f"{number}.png")
            save(path, strip[:, 32 * number : 32 * number + 32])
    return Path("cifar")


def test_mlperfs_float_resnet_becomes_a_gated_self_describing_int8_file(extra, shared_data, cifar):
    file = shared_data / "models/pretrainedResnet.tflite"
    with pytest.raises(InputError, match="--pixel-range"):
        import_model(file, cifar)
    with pytest.raises(InputError, match="has int8 in it already"):
        import_model(file.with_stem("pretrainedResnet_quant"), cifar, pixel_range=(0, 255))
    edgecnn("export", file, "--data", cifar, "--pixel-range", "0,255", "--int8", "--out", "run")
    run = Run(Path("run"))
    verdict = run.shipped_export().verdict
    assert verdict.candidate.accuracy > 0.7
    assert verdict.agreement > 0.9
    assert run.baseline().macs == 12_501_632
    assert Classifier(run.path / INT8_FILE).predict(cifar / "ship/0.png").label == "ship"
    assert "--prune needs a Keras" in edgecnn("export", file, "--prune", "0.5", code=2).stderr


def test_a_files_own_pixel_range_moves_inside_it(exported):
    file, pixels = TfliteModel(exported.path / FLOAT_FILE), np.zeros((24, 24, 3), np.uint8)
    pixels[:4, :4], pixels[..., 1] = 255, 40
    moved = Artifact.from_flatbuffer(to_export_source(file, (20, 130)), "float32", file.card).load()
    [expected] = ImageModel(file, (20, 130)).run(pixels)
    found, unmoved = moved.run(pixels)[0], ImageModel(file, (0, 255)).run(pixels)[0]

    def pattern(scores):
        """Of the logits, whatever the temperature."""
        logits = np.log(scores) - np.log(scores).mean()
        return logits / np.linalg.norm(logits)

    assert pattern(found) == pytest.approx(pattern(expected), abs=1e-3)
    assert pattern(found) != pytest.approx(pattern(unmoved), abs=1e-3)
