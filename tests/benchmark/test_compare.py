import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from edgecnn.benchmark.limits import Limits
from edgecnn.runs.folder import FLOAT_FILE, INT8_FILE, Run
from edgecnn.runtime import Classifier
from edgecnn.runtime.errors import GateError, InputError
from edgecnn.settings import TrainSettings
from edgecnn.workflows.bench import bench
from edgecnn.workflows.compare import compare
from edgecnn.workflows.export import export
from edgecnn.workflows.predict import predict
from edgecnn.workflows.train import train
from tests.support import (
    edgecnn,
    in_chromium,
    write_corner_photos,
    write_noise,
)


@pytest.fixture(scope="module")
def successor(photos, tmp_path_factory):
    """Next month's run: more photos, a new class, and two training folders mixed up."""
    folder = tmp_path_factory.mktemp("later")
    data = write_corner_photos(folder / "data" / "train", per_class=40, seed=1).parent
    write_corner_photos(data / "test", per_class=15, seed=2)
    write_noise(data, {"train/empty": 40, "test/empty": 15}, side=24)
    for old, new in (("2", "swapping"), ("empty", "2"), ("swapping", "empty")):
        (data / "train" / old).rename(data / "train" / new)
    shutil.copytree(photos / "10", data / "test" / "10" / "last month")
    out = train(data, TrainSettings(model="lenet5", epochs=10), out=folder / "run").run
    export(out)
    return Run(out)


def test_a_one_class_regression_fails_on_photos_that_neither_trained_on(exported, successor):
    done = edgecnn("compare", exported.path, successor.path, "--json", code=1)
    comparison = json.loads(done.stdout)
    assert [row["label"] for row in comparison["classes"] if row["regressed"]] == ["2"]
    assert "the recall of '2' fell" in done.stderr
    assert list(comparison["added_classes"]) == ["empty"]
    assert comparison["overall"]["images"] == 4 * 15 + len(exported.manifest().in_split("test"))
    assert {"2"} <= {photo["label"] for photo in comparison["newly_wrong"]}
    assert comparison["new"]["bytes"] == (successor.path / INT8_FILE).stat().st_size
    dom = in_chromium(Path(comparison["page"]))
    assert "The new model is worse" in dom
    assert dom.count('src="data:image/jpeg') == len(comparison["newly_wrong"])


def test_a_lost_class_is_a_regression(exported, successor, photos):
    with pytest.raises(GateError, match="no longer has 'empty'"):
        compare(successor.path, exported.path, data=photos)


def test_a_lone_file_needs_data_and_is_said_to_be_unchecked(exported, tmp_path):
    alone = Path(shutil.copy(exported.path / INT8_FILE, tmp_path))
    with pytest.raises(InputError, match="Give --data"):
        compare(exported.path, alone)
    fresh = write_corner_photos(tmp_path / "fresh", per_class=5, seed=7)
    done = edgecnn("compare", exported.path, alone, "--data", fresh)
    assert "recognises its training photos but can miss their near-duplicates" in done.stderr
    assert "No regression" in done.stdout


def test_a_near_copy_of_a_training_photo_is_not_scored(run, photos, tmp_path):
    fresh = write_corner_photos(tmp_path / "fresh", per_class=5, seed=7)
    entry = run.manifest().in_split("train")[0]
    with Image.open(photos / entry.path) as photo:
        photo.save(fresh / entry.label / "again.png")
    assert bench([run.path / INT8_FILE], data=fresh).results[0].images == 20


def test_limits_gate_the_shipped_file_and_still_show_the_table(run):
    size = (run.path / INT8_FILE).stat().st_size
    assert not bench(limits=Limits(0.9, 0.8, latency_ms=1000, max_bytes=size)).misses
    with pytest.raises(GateError, match="over --max-size"):
        bench([run.path / FLOAT_FILE], limits=Limits(max_bytes=size))
    done = edgecnn("bench", "--latency", "0.0001ms", "--max-size", "1kB", code=1)
    assert "Latency p95" in done.stdout
    assert "over --latency 0.0001" in done.stderr
    assert "over --max-size 1,000" in done.stderr


@pytest.mark.slow
def test_accuracy_limits(successor, tmp_path):
    done = edgecnn("bench", successor.path, "--min-accuracy", "99%", "--min-recall", 60, code=1)
    assert "under --min-accuracy 99.0%" in done.stderr
    assert "the recall of '2'" in done.stderr
    with pytest.raises(InputError, match="need photos"):
        bench([Path(shutil.copy(successor.path / INT8_FILE, tmp_path))], limits=Limits(0.5))


def test_the_report_shows_mistakes_without_the_photos(successor):
    mistakes = successor.review().mistakes
    assert "2" in {mistake.label for mistake in mistakes}
    assert [m.score for m in mistakes] == sorted((m.score for m in mistakes), reverse=True)
    paths = {entry.sha256: entry.path for entry in successor.manifest().photos}
    page = successor.report_file.read_text()
    assert paths[mistakes[0].sha256] in page
    assert page.count("data:image/jpeg") >= min(24, len(mistakes))


def test_the_figures_on_unsure_are_what_predict_then_does(run, photos, tmp_path):
    unrelated = write_noise(tmp_path / "unrelated", {".": 40}, side=24)
    unsure = export(run.path, unrelated=unrelated).unsure
    tested = [photos / entry.path for entry in run.manifest().in_split("test")]
    answers = [p for p in predict(run.path, tested).predictions if not p.unsure]
    right = sum(Path(p.path).parent.name == p.label for p in answers)
    assert (unsure.test.answered, unsure.test.right) == (len(answers), right)
    strangers = predict(run.path, [unrelated]).predictions
    assert unsure.unrelated.answered == sum(not p.unsure for p in strangers)
    familiar = [p for p in strangers if p.reason != "unfamiliar"]
    assert all(p.unsure == (p.score < unsure.threshold) for p in familiar)
    assert Classifier(run.path / INT8_FILE).predict(np.zeros((48, 64, 3), np.uint8)).unsure
    with pytest.raises(InputError, match="photos of the run itself"):
        export(run.path, unrelated=photos)
