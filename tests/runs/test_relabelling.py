"""Scores follow the labels that a run's photos have now."""

import csv
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from edgecnn.data.pixel_cache import PixelCache
from edgecnn.data.samples import Samples
from edgecnn.runs.assessment import assess_run, shipped_scores
from edgecnn.runs.folder import INT8_FILE
from edgecnn.runs.photos import build_manifest, find_photos
from edgecnn.runs.rescoring import rescore
from edgecnn.runtime.card import DETECTION
from edgecnn.runtime.errors import InputError
from edgecnn.storage import write_record
from edgecnn.tasks import TASKS
from edgecnn.workflows.bench import bench
from edgecnn.workflows.report import report
from tests.shapes import NAMES, write_yolo


@pytest.fixture
def data(run, photos, tmp_path):
    """The run's own copy of its photos."""
    copy = shutil.copytree(photos, tmp_path / "data")
    write_record(run.record_file, replace(run.record(), data=str(copy)))
    return copy


def of_class(run, split, label):
    return [entry for entry in run.manifest().in_split(split) if entry.label == label]


def move(data, entries, label, how=shutil.move):
    (data / label).mkdir(exist_ok=True)
    for entry in entries:
        how(data / entry.path, data / label / f"{entry.sha256}.bmp")


def labels_of(run, split="test"):
    [samples] = find_photos(run, None, split)
    return {photo.sha256: photo.label for photo in samples.photos}


def test_bench_and_its_report_score_the_present_labels(run, data):
    [before] = bench([run.path / INT8_FILE], threads=2).results
    moved = of_class(run, "test", "10")[:4]
    move(data, moved, "2")
    expected = pytest.approx(before.accuracy - len(moved) / before.images)
    result = bench([run.path / INT8_FILE])
    assert result.results[0].accuracy == result.baseline.accuracy == expected
    assert run.baseline().scores.accuracy == expected
    assert shipped_scores(run, run.shipped_export()).accuracy == expected
    old, new = run.benchmarks(before.sha256)
    assert (old.measurement.scores, new.whole_test_split) == (None, True)
    assert "The test labels have changed" in run.report_file.read_text()


def test_a_report_drops_the_scores_of_old_labels(run, data, exported):
    bench([run.path / INT8_FILE], limit=1)
    move(data, of_class(run, "test", "10"), "2")
    entries = report(run.path, exported.path).comparison.entries
    assert [entry.int8_accuracy is None for entry in entries] == [False, True]
    assert report(run.path).assessment == assess_run(run)
    assert not assess_run(run).is_good
    assert run.shipped_export().unsure.test is None
    assert "before the test labels changed" in run.report_file.read_text()


def test_renaming_copying_and_deleting_change_no_label_or_stored_score(run, data):
    before = labels_of(run)
    move(data, of_class(run, "test", "10")[:2], "2", shutil.copy)
    (data / "10").rename(data / "ten")
    assert labels_of(run) == before
    assert not rescore(run)
    (data / of_class(run, "test", "2")[0].path).unlink()
    assert not rescore(run)


def test_a_photo_that_joins_a_renamed_class_gets_the_models_name_for_it(run, data):
    (data / "10").rename(data / "ten")
    entry = of_class(run, "test", "2")[0]
    move(data, [entry], "ten")
    assert labels_of(run)[entry.sha256] == "10"


def test_photos_of_a_class_that_the_model_lacks_are_left_out(run, data, caplog):
    before, entry = labels_of(run), of_class(run, "test", "2")[0]
    move(data, [entry], "other")
    assert before.keys() - labels_of(run).keys() == {entry.sha256}
    assert "Leaving out 1 relabelled test photo" in caplog.text
    move(data, [e for e in run.manifest().in_split("test") if e != entry], "other")
    with pytest.raises(InputError, match="still in one of its classes"):
        labels_of(run)


def test_two_classes_that_were_merged_are_not_taken_for_a_renamed_one(run, data):
    move(data, [e for e in run.manifest().photos if e.label in ("2", "10")], "numbers")
    for label in ("2", "10"):
        shutil.rmtree(data / label)
    assert not {"2", "10"} & set(labels_of(run).values())


def test_an_unfinished_run_keeps_only_its_training_labels(run, data):
    training, test = (of_class(run, split, "10")[0] for split in ("train", "test"))
    move(data, [training, test], "2")
    assert labels_of(run, "train")[training.sha256] == "2"
    write_record(run.record_file, replace(run.record(), finished=None))
    assert labels_of(run, "train")[training.sha256] == "10"
    assert labels_of(run)[test.sha256] == "2"


def test_a_label_that_was_changed_in_a_table_is_followed(run, data):
    changed, table = of_class(run, "test", "10")[0], data / "labels.csv"
    rows = [(e.path, "2" if e == changed else e.label) for e in run.manifest().photos]
    with table.open("w", encoding="utf-8", newline="") as stream:
        csv.writer(stream).writerows([("path", "label"), *rows])
    write_record(run.record_file, replace(run.record(), data=str(table)))
    assert labels_of(run)[changed.sha256] == "2"
    assert rescore(run)
    assert not rescore(run)


def test_a_detectors_scores_follow_its_boxes(run):
    """Its stored answers are exactly the boxes that the photos had."""
    root, task = Path("shapes").absolute(), TASKS[DETECTION]
    source = write_yolo(root, {"train": 4, "val": 4, "test": 8})
    dataset = task.read_labels(source)
    record = replace(run.record(), task=DETECTION, data=str(source), classes=dataset.classes)
    test = Samples(dataset.in_split("test"), dataset.classes, PixelCache(record.preprocessing))
    answers = {
        photo.sha256: [[int(row[0]), 0.9, *row[2:]] for row in test.boxes(index).tolist()]
        for index, photo in enumerate(test.photos)
    }
    scores = task.score(list(answers.values()), test)
    write_record(run.record_file, record)
    write_record(run.manifest_file, build_manifest(dataset, {}, True, None))
    write_record(run.baseline_file, replace(run.baseline(), answers=answers, scores=scores))

    [names] = root.glob("*.yaml")
    names.write_text(names.read_text().replace(NAMES[1], "renamed"))
    assert not rescore(run)
    [boxes] = [p for p in root.rglob(f"{test.photos[0].path.stem}.txt") if "test" in p.parts[-3:]]
    boxes.write_text("0 0.05 0.05 0.1 0.1\n")
    assert rescore(run)
    assert run.baseline().scores.accuracy < scores.accuracy == pytest.approx(1)

    names.write_text(names.read_text().replace("[no,", "[other,"))
    assert not rescore(run)
    with pytest.raises(InputError, match="still in one of its classes"):
        labels_of(run)
