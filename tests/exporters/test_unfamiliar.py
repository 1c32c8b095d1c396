"""Out-of-distribution detection, inside the exported file."""

import json
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from tflite_micro.python.tflite_micro.runtime import Interpreter as MicroInterpreter

from edgecnn.runs.folder import FLOAT_FILE, INT8_FILE, Run
from edgecnn.runtime import Classifier
from edgecnn.runtime.card import RAW_PIXELS
from edgecnn.runtime.interpreter import ImageModel, TfliteModel
from edgecnn.runtime.postprocessing import reason_to_abstain
from edgecnn.settings import ExportSettings
from edgecnn.tasks.classification.familiarity import ClassGaussians, choose_max_distance
from edgecnn.tflite.flatbuffer import pack, unpack, without_card
from edgecnn.tflite.unfamiliarity import remove_unfamiliarity
from edgecnn.workflows.export import export
from tests.support import CORNERS, corner_picture, outside, scene

_RNG = np.random.default_rng(5)
OWN = [corner_picture(label, _RNG) for label in CORNERS for _ in range(25)]
OTHERS = [np.asarray(scene(seed, (24, 24))) for seed in range(20)]


def reasons(classifier, pictures):
    return [classifier.predict(picture).reason for picture in pictures]


def test_the_terms_add_up_to_the_mahalanobis_distance():
    rng = np.random.default_rng(0)
    targets = np.arange(3000) % 3
    mixing = rng.normal(size=(8, 40))
    features = rng.normal(size=(3, 40))[targets] + rng.normal(size=(3000, 8)) @ mixing
    features += rng.normal(0, 0.5, features.shape)
    fit = ClassGaussians.fit(features, targets)

    queries = rng.normal(0, 3, (50, 40))
    centred = queries - fit.centre
    ours = (centred**2).sum(axis=1) - ((centred @ fit.directions.T) ** 2).sum(axis=1)
    ours -= (centred @ fit.class_rows.T + fit.class_biases).max(axis=1)
    means = [features[targets == each].mean(axis=0) for each in range(3)]
    precision = np.linalg.inv(mixing.T @ mixing + 0.25 * np.eye(40))
    exact = cdist(queries, means, "mahalanobis", VI=precision).min(axis=1) ** 2
    assert ours / 0.25 == pytest.approx(exact, rel=0.03)


def test_a_rare_class_that_lies_far_out_stays_familiar():
    distances = np.append(np.random.default_rng(0).random(500), [5, 6, 7, 8])
    targets = np.append(np.zeros(500, int), [1] * 4)
    assert 7 <= choose_max_distance(distances, targets, 504) < 8
    assert choose_max_distance(distances, 0 * targets, 504) < 1


def test_other_things_are_unfamiliar_and_its_own_are_not(exported):
    classifier = Classifier(exported.path)
    assert set(reasons(classifier, OTHERS)) == {"unfamiliar"}
    assert reasons(classifier, OWN).count("unfamiliar") <= 5
    assert set(reasons(Classifier(exported.path, min_score=0), OTHERS)) == {None}
    export = exported.shipped_export()
    assert 0 < export.unsure.unfamiliar_check.bytes < 0.1 * export.files[-1].bytes


def test_a_class_with_a_chosen_recall_is_never_withheld(exported):
    card = Classifier(exported.path).card
    card = replace(card, target_recall={card.labels[0]: 0.95})
    outputs = [[probabilities, np.array([9.0])] for probabilities in np.eye(len(card.labels))[:2]]
    assert [reason_to_abstain(each, OWN[0], card) for each in outputs] == [None, "unfamiliar"]


def test_it_changes_no_probability(exported):
    content = (exported.path / INT8_FILE).read_bytes()
    model = unpack(without_card(content))
    remove_unfamiliarity(model)
    model.signatureDefs = []
    plain, whole = (ImageModel(TfliteModel("", 1, c), RAW_PIXELS) for c in (pack(model), content))
    for picture in OWN[::10] + OTHERS[:3]:
        [before], [after, _] = plain.run(picture), whole.run(picture)
        assert np.array_equal(before, after)


def test_tflite_micro_and_the_oldest_runtime_agree(exported):
    def check(values):
        is_unfamiliar = np.greater(values, 1)
        assert is_unfamiliar[: len(OWN)].mean() <= 0.05
        assert is_unfamiliar[len(OWN) :].all()

    path, pictures = exported.path / INT8_FILE, np.array(OWN + OTHERS)
    micro = MicroInterpreter.from_bytes(without_card(path.read_bytes()))
    values = []
    for picture in pictures:
        micro.set_input(picture[np.newaxis], 0)
        micro.invoke()
        values.append(micro.get_output(1).item())
    check(values)

    np.save("pictures.npy", pictures)
    code = """
import sys, numpy
from tflite_runtime.interpreter import Interpreter
run = Interpreter(sys.argv[1]).get_signature_runner()
print([run(image=p[None])["unfamiliarity"].item() for p in numpy.load("pictures.npy")])
"""
    printed = subprocess.check_output([outside("EDGECNN_OLDEST_PYTHON"), "-c", code, path])
    check(json.loads(printed))


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"accept_unfamiliar": True}, "--accept-unfamiliar"),
        ({"max_bytes": 1000}, "budget of 1,000"),
    ],
)
def test_it_is_left_out_with_the_reason(settings, cause, run):
    result = export(run.path, ExportSettings(method="plain", calibration_photos=8, **settings))
    assert cause in result.unsure.unfamiliar_check.left_out
    assert cause in result.report.read_text(encoding="utf-8")
    assert "unfamiliar" not in reasons(Classifier(run.path), OTHERS)


def test_a_float_file_has_it_too_and_can_be_imported(run, photos):
    as_float = ExportSettings(int8=False)
    export(run.path, as_float)
    classifier = Classifier(run.path / FLOAT_FILE)
    assert classifier.model.model.precision == "float32"
    assert set(reasons(classifier, OTHERS)) == {"unfamiliar"}
    imported = Run(export(run.path / FLOAT_FILE, as_float, data=photos, out="imported").run)
    assert set(reasons(Classifier(imported.path / FLOAT_FILE), OTHERS)) == {"unfamiliar"}
