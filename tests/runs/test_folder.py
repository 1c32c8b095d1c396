import json
import shutil
from pathlib import Path

import pytest

from edgecnn.runs.finding import finished_run
from edgecnn.runs.folder import Run
from edgecnn.runtime.errors import InputError, MachineError
from edgecnn.storage import file_sha256, replacing
from edgecnn.workflows.report import report


def copy_with(run, name, **changes):
    copy = Run(shutil.copytree(run.path, Path("runs", name)))
    copy.record_file.write_text(json.dumps(json.loads(run.record_file.read_text()) | changes))
    return copy


def test_the_default_is_the_run_that_finished_last(exported):
    with pytest.raises(InputError, match="edgecnn train"):
        finished_run(None)
    newest = copy_with(exported, "a", finished="2100-01-02T00:00:00Z")
    copy_with(exported, "b", finished="2100-01-01T00:00:00Z")
    copy_with(exported, "c", finished=None)
    assert finished_run(None) == newest


def test_a_newer_or_damaged_run_is_named(exported):
    with pytest.raises(InputError, match="newer edgecnn"):
        finished_run(copy_with(exported, "newer", format=999).path)
    with pytest.raises(InputError, match=r"run\.json is damaged \(classes"):
        finished_run(copy_with(exported, "damaged", classes=5).path)


@pytest.mark.parametrize("content", ["{", "", '{"format": 999}'])
def test_a_damaged_run_does_not_hide_the_others(content, run, caplog):
    copy_with(run, "later", finished="2100-01-01T00:00:00Z").record_file.write_text(content)
    assert finished_run(None).path.samefile(run.path)
    assert "later/run.json" in caplog.text


def test_a_damaged_export_or_benchmark_does_not_block_the_rest_of_its_run(run):
    damaged = run.exports_folder / "float16/export.json"
    damaged.parent.mkdir()
    damaged.write_text("{")
    folder = run.benchmarks_folder / file_sha256(run.model_files()[-1])[:16]
    folder.mkdir(parents=True)
    (folder / "0123456789ab.json").write_text("{")
    assert "passed the accuracy gate" in report(run.path).report.read_text()


def test_a_failed_write_keeps_the_old_file(tmp_path):
    def write_half():
        with replacing(path) as scratch:
            scratch.write_text("ha")
            raise OSError(28, "")

    path = tmp_path / "folder" / "file"
    path.parent.mkdir()
    path.write_text("old")
    with pytest.raises(MachineError, match="No space left"):
        write_half()
    assert [entry.read_text() for entry in path.parent.iterdir()] == ["old"]
