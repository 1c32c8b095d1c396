"""What each release stored still opens.

Each archive holds what that release wrote for `write_corner_photos(per_class=30)`: a run from
`edgecnn run` (with a budget, in 0.2.0), a saved device, and its own predictions. That of 0.3.0 also
has an encoder and a sweep.

That of 0.4.0 also has a run, a search and a sweep that were killed half way, and a detector with
its detections. The detector is a yolov8n, narrowed to keep it small, and trained from scratch on
`write_yolo(SHAPES)`.
"""

import json
import tarfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from edgecnn.runs.folder import INT8_FILE, Run
from edgecnn.runtime import Classifier, Detector
from edgecnn.settings import TrainSettings
from edgecnn.workflows.bench import bench
from edgecnn.workflows.compare import compare
from edgecnn.workflows.devices import list_devices
from edgecnn.workflows.export import export
from edgecnn.workflows.report import report
from edgecnn.workflows.train import train
from tests.shapes import write_yolo
from tests.support import write_corner_photos

ARCHIVES = sorted(Path(__file__).parent.glob("*.tar.xz"))
SHAPES = {"train": 160, "val": 16, "test": 16}


@pytest.fixture(params=ARCHIVES, ids=lambda path: path.name)
def released(request, tmp_path):
    with tarfile.open(request.param) as archive:
        archive.extractall(tmp_path, filter="data")
    write_corner_photos(tmp_path / "photos", per_class=30)
    return Run(tmp_path / "run")


def test_a_model_file_gives_the_same_predictions(released):
    classifier = Classifier(released.path / INT8_FILE)
    for then in json.loads(Path("predictions.json").read_text())["predictions"]:
        now = classifier.predict(then["path"].lstrip("/"))
        assert (now.label, now.score) == (then["label"], pytest.approx(then["score"], abs=0.01))
        assert now.unsure == then.get("unsure", False)
    is_first_release = released.record().format == 1
    assert classifier.card.preprocessing.colour_managed != is_first_release
    assert classifier.card.preprocessing.block_samples is None
    assert released.record().preprocessing.block_samples is None


def test_saved_devices_are_there(released):
    [device] = list_devices().devices
    assert (device.host, device.python) == ("me@raspberrypi.local", "edgecnn-env/bin/python")


@pytest.mark.slow
def test_a_run_is_reported_benchmarked_and_exported(released):
    page = report(released.path).report.read_text()
    assert "passed the accuracy gate" in page
    assert "Measured on local" in page
    assert bench([released.path], data="photos").results[-1].accuracy == 1
    assert export(released.path, data="photos").unsure.test.images == 23


@pytest.mark.slow
@pytest.mark.parametrize("released", ARCHIVES[:1], indirect=True)
def test_the_oldest_run_has_a_successor(released):
    write_corner_photos(Path("photos"), per_class=10, seed=1)
    new = Run(train("photos", TrainSettings(model="lenet5", epochs=15), out=Path("new")).run)
    assert set(released.manifest().photos) < set(new.manifest().photos)
    export(new.path)
    assert compare(released.path, new.path).overall.images == len(new.manifest().in_split("test"))


@pytest.mark.slow
@pytest.mark.parametrize("released", ARCHIVES[2:3], indirect=True)
def test_an_encoder_is_trained_from_and_a_sweep_is_reported(released):
    assert "batch_size 16" in report(Path("sweep")).report.read_text()
    assert "kNN accuracy" in report(Path("encoder")).report.read_text()
    frozen = train("photos", TrainSettings(weights=Path("encoder"), freeze=True))
    assert frozen.baseline.accuracy > 0.9


@pytest.mark.slow
@pytest.mark.parametrize("released", ARCHIVES[3:4], indirect=True)
def test_a_detector_gives_the_same_detections_and_its_run_opens(released):
    write_yolo(Path("shapes"), SHAPES)
    run = Run(Path("detector"))
    detector = Detector(run.path)
    grey = Image.open(min(Path("shapes").rglob("*.[jp][pn]g"))).convert("L")
    assert detector.predict(np.asarray(grey)) == detector.predict(grey)
    for then in json.loads(Path("detections.json").read_text())["predictions"]:
        now = detector.predict(then["path"].lstrip("/")).objects
        assert then["objects"]
        for found, stored in zip(now, then["objects"], strict=True):
            assert found.label == stored["label"]
            assert found.score == pytest.approx(stored["score"], abs=0.02)
            assert found.box == pytest.approx(stored["box"], abs=1)
    assert "passed the accuracy gate" in report(run.path).report.read_text()
    stored = run.shipped_export().verdict.candidate.accuracy
    measured = bench([run.path], data="shapes").results[-1].accuracy
    assert measured == pytest.approx(stored, abs=0.01)
