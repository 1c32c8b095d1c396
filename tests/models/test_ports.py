import json

import numpy as np
import pytest

from edgecnn.models.build import build_backbone, with_head
from edgecnn.models.dinov2 import build_dinov2
from edgecnn.models.registry import MODELS
from edgecnn.models.weights import load_weights
from edgecnn.runtime.errors import InputError
from tests.models.record_dinov2_features import DINOV2_RECORD, DINOV2_SIZE
from tests.models.record_timm_features import RECORD, fingerprint, pattern


@pytest.mark.parametrize("name", [name for name, spec in MODELS.items() if spec.checkpoint])
def test_a_backbone_gives_timms_features(name, weights_of):
    backbone = build_backbone(MODELS[name], 96)
    load_weights(backbone, weights_of(name))
    features = backbone.predict_on_batch(np.stack([pattern(), pattern()]))[0]
    assert fingerprint(features) == pytest.approx(json.loads(RECORD.read_text())[name], abs=2e-3)


def test_dinov2_gives_the_originals_features(weights_of):
    model = build_dinov2(weights_of("dinov2"), DINOV2_SIZE)
    features = model.predict_on_batch(np.stack(2 * [pattern()[:DINOV2_SIZE, :DINOV2_SIZE]]))[0]
    assert fingerprint(features) == pytest.approx(json.loads(DINOV2_RECORD.read_text()), abs=2e-3)


@pytest.mark.slow
@pytest.mark.parametrize("spec", MODELS.values(), ids=MODELS)
def test_the_listed_counts_are_the_built_models(spec):
    graph = with_head(build_backbone(spec, spec.size), 10)
    assert (graph.build().count_params(), graph.macs) == (spec.parameters, spec.macs)


def test_another_models_weights_are_refused(weights_of):
    with pytest.raises(InputError, match=r"not a checkpoint of resnet8: conv1\.weight"):
        load_weights(build_backbone(MODELS["resnet8"], 32), weights_of("resnet18"))


def test_a_file_that_is_not_safetensors_is_refused(tmp_path):
    (tmp_path / "weights.pth").write_bytes(b"PK\3\4" + bytes(100))
    with pytest.raises(InputError, match="safetensors"):
        load_weights(build_backbone(MODELS["lenet5"], 32), tmp_path / "weights.pth")
