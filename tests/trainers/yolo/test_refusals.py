from pathlib import Path

import pytest

from edgecnn.runs.searches import Budget
from edgecnn.runtime.errors import InputError
from edgecnn.settings import ExportSettings, TrainSettings
from edgecnn.workflows.run import run
from edgecnn.workflows.train import train
from tests.shapes import write_yolo
from tests.support import error_of


@pytest.fixture
def data(tmp_path):
    return write_yolo(tmp_path / "shapes", {"train": 8, "val": 2, "test": 2})


def test_without_the_extra_the_error_gives_the_install_line(data):
    error = error_of("train", data, "--model", "yolov8n", code=3, env={})
    assert "`pip install '.[yolo]'`" in error
    assert "AGPL-3.0" in error
    assert not Path("runs").exists()


def test_a_run_stays_out_of_the_folders_that_a_data_file_names(data):
    with pytest.raises(InputError, match="never writes to"):
        train(data / "data.yaml", out=data / "images/train/run")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": "yolov8n-cls"}, "has boxes, and this needs one class"),
        ({"model": "yolo8n"}, "Did you mean 'yolov8n'"),
        ({"model": "yolov8n", "size": 100}, "multiple of 32"),
        ({"model": "yolov8n", "resize": "crop"}, "would hide objects"),
        ({"model": "yolov8n", "width": 0.5}, "without width"),
        ({"model": "yolov6n", "pretrained": True}, "no pretrained weights"),
        ({"weights": Path("best.pt")}, "Say which model"),
        ({"weights": Path("yolov8n.pt")}, "does not exist"),
    ],
)
def test_settings_that_cannot_work_are_refused_before_training(extra, data, settings, message):
    with pytest.raises(InputError, match=message):
        train(data, TrainSettings(**settings))


def test_run_refuses_before_it_trains(extra, data, photos):
    with pytest.raises(InputError, match="--prune needs a Keras model"):
        run(data, TrainSettings(model="yolov8n"), export_settings=ExportSettings(prune=0.5))
    with pytest.raises(InputError, match="takes no part in sweeps, searches"):
        run(photos, TrainSettings(model="yolov8n-cls"), budget=Budget(latency_ms=5))
    with pytest.raises(InputError, match="has no boxes"):
        run(photos, TrainSettings(model="yolov8n"))
    assert not Path("runs").exists()
