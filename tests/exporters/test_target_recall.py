"""A chosen recall, on a model that cannot tell some of its defects from good parts."""

from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import edgecnn as api
from edgecnn.child import Child
from edgecnn.runs.folder import FLOAT_FILE, INT8_FILE, Run
from edgecnn.runs.photos import find_photos
from edgecnn.runtime import Classifier
from edgecnn.tflite.flatbuffer import without_card
from tests.support import edgecnn, save

pytestmark = pytest.mark.slow

DEFECT = "de-fect"


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    """The classes differ only in their tint, and overlap."""
    folder, rng = tmp_path_factory.mktemp("parts"), np.random.default_rng(0)
    for label, red in ((DEFECT, 130), ("good", 110)):
        for number in range(400):
            pixels = rng.normal((rng.normal(red, 10), 120, 120), 20, (16, 16, 3))
            save(folder / "photos" / label / f"{number}.bmp", pixels.clip(0, 255).astype(np.uint8))
    api.train(folder / "photos", epochs=3, out=folder / "run")
    (folder / "recipe.toml").write_text(f"[export]\ntarget-recall = {{ {DEFECT} = 0.95 }}")
    options = "--onnx", "--mcu", "--max-drop", 5, "--recipe", folder / "recipe.toml"
    return Run(folder / "run"), edgecnn("export", folder / "run", *options).stdout


def test_every_runtime_decides_at_the_chosen_point(parts):
    run, printed = parts
    [test] = find_photos(run, None, "test")
    pixels, is_defect = test.pixels(range(len(test))), test.targets == 0
    assert "show 95% recall of 'de-fect', with 90% confidence" in printed
    assert run.baseline().scores.classes[0].recall < 0.93

    answers = {}
    for name in (FLOAT_FILE, INT8_FILE):
        predictions = list(map(Classifier(run.path / name).predict, pixels))
        assert not any(prediction.unsure for prediction in predictions)
        answers[name] = [prediction.label == DEFECT for prediction in predictions]
    for path in run.onnx_files():
        session = onnxruntime.InferenceSession(path)
        outputs = [session.run(None, {"image": p[None].astype(np.float32)})[0] for p in pixels]
        answers[path.name] = [output.argmax() == 0 for output in outputs]
    with Child("edgecnn.exporters.mcu.process", "TFLite Micro") as child:
        _, arena, _ = child.ask("load", without_card((run.path / INT8_FILE).read_bytes()))
        answers["micro"] = [outputs[0].argmax() == 0 for outputs in child.ask("run", pixels)]
    assert arena == run.shipped_export().mcu.arena_bytes
    assert len(answers) == 5
    assert Classifier(run.path).min_score == 0
    for flagged in map(np.array, answers.values()):
        assert flagged[is_defect].mean() >= 0.95
        assert flagged[~is_defect].mean() < 0.9


def test_bench_and_the_report_judge_the_file_at_that_point(parts):
    run, _ = parts
    result = api.bench(run.path, min_recall=0.05)
    assert abs(result.results[-1].accuracy_change) < 0.04
    assert result.baseline.accuracy < run.baseline().scores.accuracy - 0.04
    [assessment] = result.assessments.values()
    assert "For 'de-fect', its misses are" in assessment.summary[-1]
    assert len(run.shipped_export().spoiled) < 10
    assert "A dashed line is a target" in run.report_file.read_text()


def test_targets_that_cannot_be_met_are_refused_and_change_no_file(parts):
    run, _ = parts
    before = (run.path / FLOAT_FILE).read_bytes()
    with pytest.raises(api.GateError, match=r"no operating point reaches.*Lower a target"):
        api.export(run.path, target_recall={DEFECT: 0.95, "good": 0.95})
    with pytest.raises(api.InputError, match="Did you mean 'de-fect'"):
        api.run(run.record().data, target_recall="defect=0.9")
    with pytest.raises(api.InputError, match="drop target_precision"):
        api.export(run.path, target_recall={DEFECT: 0.9}, target_precision=0.9)
    assert (run.path / FLOAT_FILE).read_bytes() == before
    assert not Path("runs").exists()
