from pathlib import Path

from edgecnn.settings import TrainSettings
from edgecnn.workflows.bench import bench
from edgecnn.workflows.report import report
from edgecnn.workflows.train import train
from tests.support import edgecnn_json, in_chromium


def test_runs_are_compared_on_latencies_of_one_setup(run, photos):
    bench([run.path])
    small = TrainSettings(model="lenet5", epochs=2, per_class=5, test_fraction=0.3)
    other = train(photos, small, out=Path("<b>few")).run
    found = edgecnn_json("report", run.path, other, run.path.resolve())["comparison"]
    entries = {entry["name"]: entry for entry in found["entries"]}
    assert list(entries) == ["a run's copy", "<b>few"]
    assert (entries["<b>few"]["training_photos"], entries["<b>few"]["int8_accuracy"]) == (20, None)
    assert entries["a run's copy"]["int8_accuracy"] > 0.9
    assert found["latency_of"].startswith("Keras"), "only one of them has an int8 file"
    assert entries["a run's copy"]["latency_ms"] == run.baseline().latency_ms.p50
    page = in_chromium(Path("comparison.html"))
    assert "&lt;b&gt;few" in page
    assert "tested on different photos" in page

    alone = report(run.path, run.path, out=Path("pages")).comparison
    assert alone.same_test_photos
    assert "int8 file on local" in alone.latency_of
