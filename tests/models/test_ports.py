import json

import numpy as np
import pytest

from edgecnn.models.build import build_backbone, with_head
from edgecnn.models.registry import MODELS
from edgecnn.models.weights import load_weights
from edgecnn.runtime.errors import InputError
from tests.models.record_timm_features import RECORD, fingerprint, pattern


@pytest.mark.parametrize("name", [name for name, spec in MODELS.items() if spec.checkpoint])
def test_a_backbone_gives_timms_features(name, weights_of):
    backbone = build_backbone(MODELS[name], 96)
    load_weights(backbone, weights_of(name))
    features = backbone.predict_on_batch(np.stack([pattern(), pattern()]))[0]
    assert fingerprint(features) == pytest.approx(json.loads(RECORD.read_text())[name], abs=2e-3)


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
