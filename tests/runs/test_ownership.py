"""edgecnn deletes, overwrites or appends to only what it can show that it wrote."""

import json
import os
import shutil
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

import pytest

from edgecnn.locking import holding_locks
from edgecnn.reports.pages import page_path
from edgecnn.runs import ownership
from edgecnn.runs.folder import FLOAT_FILE, INT8_FILE, Run
from edgecnn.runs.placing import discard, place_run, run_to_resume, settle
from edgecnn.runtime.errors import InputError, MachineError
from edgecnn.runtime.live.log import Log
from edgecnn.settings import ExportSettings, TrainSettings
from edgecnn.sweeps.database import open_storage, storage_url
from edgecnn.workflows.audit import audit
from edgecnn.workflows.export import export
from edgecnn.workflows.predict import predict
from edgecnn.workflows.report import report
from edgecnn.workflows.train import train
from tests.support import ROOT, scene, snapshot, write_noise

ARCHIVES = sorted((ROOT / "tests/released").glob("*.tar.xz"))
USERS_NAMES = (
    "notes.txt",
    ".gitignore",
    "model-int8.onnx",
    "edgecnn_model.c",
    "search.json",
    "search/ideas.txt",
    "source.tflite",
    "tensorboard/events.out.tfevents.1.mine",
    "report-photos/0123456789abcdef.jpg",
    "exports/signed-for-customer.tflite",
    "exports/int8/NOTES.md",
    "exports/int8/results.json",
    "exports/by-hand/export.json",
    "benchmarks/pi4-by-hand.csv",
    "benchmarks/0123456789abcdef/mine.json",
)
SIGHTING = {"frame": 1, "time": 0.5, "label": "cat", "score": 0.9, "unsure": False, "ms": 1.0}


def plant(folder, names):
    """Write a different text to each of these files, and return them as `snapshot` would."""
    planted = {folder / name: f"the user's {name}".encode() for name in names}
    for path, content in planted.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    return planted


def relative_snapshot(folder):
    return {path.relative_to(folder): content for path, content in snapshot(folder).items()}


@holding_locks()
def replace_with_copy(run, source):
    """Do what --force does, with a copy of a finished run in place of the training."""
    successor = place_run(run.path, Path("photos"), "", force=True)
    shutil.copytree(source.path, successor.path)
    return settle(successor)


def test_force_keeps_the_users_files_and_replaces_a_damaged_run(run, photos):
    planted = plant(run.path, USERS_NAMES)
    shutil.copytree(run.exports_folder / "int8", run.exports_folder / "int8-approved")
    planted |= snapshot(run.exports_folder / "int8-approved")
    run.record_file.write_text("{")
    train(photos, TrainSettings(model="lenet5", epochs=1), out=run.path, force=True)
    assert planted.items() <= snapshot(run.path).items()
    assert run.record().settings.model == "lenet5"
    assert (run.model_files(), run.exports()) == ([], [])
    assert not (run.path / INT8_FILE).exists()


@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda path: path.name)
def test_every_file_that_a_release_wrote_is_recognised(archive, tmp_path):
    with tarfile.open(archive) as stored:
        stored.extractall(tmp_path, filter="data")
    for record_file in tmp_path.glob("*/run.json"):
        run = Run(record_file.parent)
        if run.record().finished:
            files = {path for path in snapshot(run.path) if path.name != ".lock"}
            assert set(ownership.owned_files(run)) == files


def test_whichever_file_the_user_wrote_over_survives_force(exported, tmp_path):
    names = [
        name for name in relative_snapshot(exported.path) if name.parent.name != "report-photos"
    ]
    assert len(names) > 8
    for number, name in enumerate(names):
        run = Run(shutil.copytree(exported.path, tmp_path / str(number)))
        [content] = plant(run.path, [name]).values()
        replace_with_copy(run, exported)
        after = relative_snapshot(run.path)
        assert content in after.values(), name
        assert relative_snapshot(exported.path).items() <= after.items(), name


def test_a_model_that_was_saved_over_in_an_earlier_releases_run_is_not_edgecnns(tmp_path):
    with tarfile.open(ARCHIVES[0]) as stored:
        stored.extractall(tmp_path, filter="data")
    run = Run(tmp_path / "run")
    later = run.record_file.stat().st_mtime + 60
    os.utime(run.keras_file, (later, later))
    assert run.keras_file not in ownership.owned_files(run)


def test_a_replacement_that_fails_at_any_file_can_be_resumed(exported, tmp_path, monkeypatch):
    def copy_until_disk_is_full(source, target):
        if not copies_left:
            raise OSError(28, "No space left on device")
        copies_left.pop()
        return shutil.copy(source, target)

    expected = relative_snapshot(exported.path)
    for count in (0, 3, 7, len(expected) - 1):
        run = Run(shutil.copytree(exported.path, tmp_path / str(count)))
        plant(run.path, ["notes.txt"])
        copies_left = [*range(count)]
        with monkeypatch.context() as patch:
            patch.setattr(shutil, "copy2", copy_until_disk_is_full)
            with pytest.raises(MachineError, match="No space left"):
                replace_with_copy(run, exported)
        assert not run.record().finished
        with holding_locks():
            settle(run_to_resume(run.path))
        assert relative_snapshot(run.path).keys() - {Path("notes.txt")} == expected.keys()
        assert (run.path / "notes.txt").exists()


@pytest.mark.parametrize("name", ["run.json", "manifest.json", "search.json", "model.keras"])
def test_another_programs_folder_is_refused_even_with_force(name, photos):
    planted = plant(Path("theirs"), [name])
    with pytest.raises(InputError, match="is not a run"):
        train(photos, out=Path("theirs"), force=True)
    assert snapshot(Path("theirs")) == planted


@pytest.mark.parametrize("name", [INT8_FILE, FLOAT_FILE, "report.html"])
def test_an_export_refuses_before_the_work_to_take_the_name_of_a_users_file(name, run):
    shutil.rmtree(run.exports_folder)
    plant(run.path, [name])
    before = snapshot(run.path)
    with pytest.raises(InputError, match="is not as edgecnn wrote it"):
        export(run.path, ExportSettings(int8=True))
    assert snapshot(run.path) == before


def test_an_export_keeps_a_model_file_and_a_report_that_were_edited(run):
    shipped = run.shipped_export()
    contents = {path.name: path.read_bytes() for path in run.model_files()}
    edited = {
        run.path / INT8_FILE: contents[INT8_FILE] + b"a signature",
        run.report_file: run.report_file.read_bytes().replace(b"<main>", b"<main>My notes"),
    }
    for path, content in edited.items():
        assert path.read_bytes() != content
        path.write_bytes(content)
    run.save_export(shipped, contents)
    report(run.path)
    assert (run.path / INT8_FILE).read_bytes() == contents[INT8_FILE]
    assert {*edited.values()} <= {*snapshot(run.path).values()}


def test_a_sweeps_failed_trial_is_deleted_but_for_the_users_files(exported, tmp_path):
    bare, with_notes = (Run(shutil.copytree(exported.path, tmp_path / name)) for name in "ab")
    [content] = plant(with_notes.path, ["notes.txt"]).values()
    for run in (bare, with_notes):
        discard(run)
        assert not run.path.exists()
    assert snapshot(tmp_path) == {tmp_path / "b.kept/notes.txt": content}


def test_a_page_replaces_only_an_unedited_page(tmp_path):
    data = write_noise(tmp_path / "data", {"a": 8, "b": 8})
    page = audit(data).page
    assert audit(data).page == page
    page.write_bytes(page.read_bytes().replace(b"<main>", b"<main>My notes"))
    plant(Path(), ["index.html", "results.csv"])
    before = snapshot(tmp_path)
    for out in (None, page, Path("index.html"), Path("results.csv")):
        with pytest.raises(InputError, match="--out"):
            page_path(out, page.stem, data)
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize(
    "text",
    [
        "my notes\n",
        '{"frame": 1, "text": "another program\'s log"}\n',
        f"{json.dumps(SIGHTING)}\nmy notes\n",
    ],
)
def test_a_log_is_not_added_to_another_file(text):
    Path("log").write_text(text)
    with pytest.raises(InputError, match="is not a log"):
        Log(Path("log"))
    assert Path("log").read_text() == text


@pytest.mark.parametrize("tail", ["", '{"fra', '{"frame": 2, "time": 0.6, "label": "c', "\0\0\0"])
def test_a_log_that_a_power_cut_ended_goes_on_with_whole_lines(tail):
    Path("log").write_text(f"{json.dumps(SIGHTING)}\n{tail}")
    for _ in range(2):
        with closing(Log(Path("log"))) as log:
            log.write(SIGHTING)
    assert Path("log").read_text().splitlines().count(json.dumps(SIGHTING)) == 3


def test_an_annotated_photo_replaces_only_an_earlier_one(exported, photos):
    arguments = exported.path, [photos / "2/0-0.bmp"]
    for _ in range(2):
        [prediction] = predict(*arguments, save=Path("out")).predictions
    scene(0).save(prediction.annotated)
    before = snapshot(Path("out"))
    with pytest.raises(InputError, match="is not as edgecnn wrote it"):
        predict(*arguments, save=Path("out"))
    assert snapshot(Path("out")) == before


def test_a_sweep_adds_no_tables_to_another_programs_database():
    with closing(sqlite3.connect("shop.db")) as database:
        database.execute("CREATE TABLE orders (id)")
    before = Path("shop.db").read_bytes()
    with pytest.raises(InputError, match="another program's database"):
        open_storage(storage_url("sqlite:///shop.db", Path()), heartbeat=20)
    assert Path("shop.db").read_bytes() == before
