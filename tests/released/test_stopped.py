"""Work that 0.4.0 was killed in the middle of goes on, with the split that it began with."""

import logging
import tarfile
from pathlib import Path

import pytest

from edgecnn.recipes import load_recipe
from edgecnn.runs.folder import INT8_FILE, Run
from edgecnn.runs.sweeps import SweepFolder
from edgecnn.training.callbacks import Callback, using_callback
from edgecnn.workflows.run import run
from edgecnn.workflows.sweep import sweep
from edgecnn.workflows.train import train
from tests.support import snapshot, write_corner_photos


class Epochs(Callback):
    def __init__(self):
        self.numbers = []

    def after_epoch(self, epoch):
        self.numbers.append(epoch.number)


@pytest.fixture(autouse=True)
def _unpacked(tmp_path, monkeypatch):
    with tarfile.open(Path(__file__).with_name("0.4.0.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    write_corner_photos(tmp_path / "photos", per_class=30)
    monkeypatch.setattr(
        "edgecnn.trainers.prepare.split_dataset",
        lambda *_, **__: pytest.fail("The photos were divided again."),
    )


@pytest.mark.slow
def test_a_run_goes_on_from_its_checkpoint():
    stopped = Run(Path("stopped-run"))
    manifest = stopped.manifest()
    with using_callback(epochs := Epochs()):
        result = train("photos", out=stopped.path, resume=True)
    assert epochs.numbers[0] > 1
    assert [epoch.number for epoch in result.history.epochs] == [*range(1, 13)]
    assert stopped.manifest() == manifest
    assert result.baseline.accuracy > 0.9


@pytest.mark.slow
def test_a_search_goes_on_from_its_finalists_checkpoint(caplog):
    stopped = Run(Path("stopped-search"))
    manifest = stopped.manifest()
    with caplog.at_level(logging.INFO, "edgecnn"):
        result = run("photos", out=stopped.path, resume=True)
    progress = [line for line in caplog.messages if line.startswith(("Resuming after", "Epoch "))]
    assert progress[0].startswith("Resuming after")
    assert stopped.manifest() == manifest
    assert (stopped.path / INT8_FILE).stat().st_size <= 60_000
    assert result.train.baseline.accuracy > 0.9
    assert stopped.record().preprocessing.block_samples is None


@pytest.mark.slow
def test_a_sweep_is_found_by_its_recipe_and_keeps_its_trials():
    [folder] = map(SweepFolder, Path("sweeps").iterdir())
    [first] = folder.record().stages[0].trials
    finished = Run(folder.path / first.folder)
    [stopped] = [Run(path.parent) for path in folder.path.glob("trials/*/checkpoint.npz")]
    files, started = snapshot(finished.path), stopped.record().started

    recipe = load_recipe(Path("sweep.toml"))
    result = sweep("photos", recipe.train, recipe.sweep, recipe.export)
    assert result.folder == folder.path
    assert {folder.path / t.folder for t in result.stages[0].trials} == {
        finished.path,
        stopped.path,
    }
    assert snapshot(finished.path) == files
    assert stopped.record().finished
    assert stopped.record().started == started
