"""One command changes a run at a time."""

import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import pytest

from edgecnn.devices.saved import saved_devices
from edgecnn.locking import LOCK_FILE, BusyError, holding_locks, lock_folder
from edgecnn.runs import placing
from edgecnn.runs.folder import Run
from edgecnn.runs.placing import place_run, run_to_change
from edgecnn.runs.searches import Budget
from edgecnn.runtime.errors import InputError
from edgecnn.storage import write_record
from edgecnn.workflows import bench as bench_module
from edgecnn.workflows.bench import bench
from edgecnn.workflows.devices import add_device
from edgecnn.workflows.export import export
from edgecnn.workflows.import_model import import_model
from edgecnn.workflows.pretrain import pretrain
from edgecnn.workflows.report import report
from edgecnn.workflows.run import run as run_all
from edgecnn.workflows.train import train
from tests.support import EDGECNN, eventually, snapshot

# Adds to a counter, many times, under the lock.
COUNTER = """
from pathlib import Path
from edgecnn.locking import holding_locks, lock_folder

for _ in range(100):
    with holding_locks():
        lock_folder(Path("folder"), wait_seconds=60)
        Path("count").write_text(str(int(Path("count").read_text()) + 1))
"""


@contextmanager
def paused(*arguments, folder):
    """Run the real command until it has locked a folder, and kill it after the block."""
    command = [*EDGECNN, *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        try:
            eventually((folder / LOCK_FILE).exists)
            time.sleep(0.2)  # from making the file to locking it
            process.send_signal(signal.SIGSTOP)
            yield
        finally:
            process.kill()


def test_no_command_changes_a_run_during_an_export_and_a_kill_frees_it(run, photos):
    Path("link").symlink_to(run.path)
    with paused("export", run.path, "--int8", folder=run.path):
        before = snapshot(Path("runs"))
        for command in (
            lambda: train(photos, out=run.path, force=True),
            lambda: train(photos, out=Path("link"), force=True),
            lambda: train(out=run.path, resume=True),
            lambda: pretrain(photos, out=run.path, force=True),
            lambda: import_model(run.keras_file, photos, out=run.path, force=True),
            lambda: run_all(photos, out=run.path, force=True),
            lambda: run_all(photos, out=run.path, force=True, budget=Budget(max_bytes=10**6)),
            lambda: export(run.path),
            export,
            lambda: report(run.path),
        ):
            with pytest.raises(BusyError, match="Another edgecnn command"):
                command()
        assert snapshot(Path("runs")) == before
    report(run.path)
    assert not (run.path / LOCK_FILE).exists()


def test_a_training_holds_its_folder_before_it_has_written_anything(photos):
    with paused("train", photos, "--out", "new", folder=Path("new")), pytest.raises(BusyError):
        train(photos, out=Path("new"))


def test_a_benchmark_of_a_busy_run_gives_its_figures_and_stores_none(
    run, photos, monkeypatch, caplog
):
    monkeypatch.setattr(placing, "_SAVING_WAIT_SECONDS", 0)
    with paused("train", photos, "--out", run.path, "--force", folder=run.path):
        before = snapshot(run.path)
        assert bench([run.path], limit=8).results[-1].images == 8
        assert snapshot(run.path) == before
    assert "not saved in the run" in caplog.text


def test_a_benchmark_is_not_stored_in_the_run_that_replaced_its_own(run, monkeypatch):
    def measure_and_replace(*arguments):
        write_record(run.record_file, replace(run.record(), started=datetime.now(UTC)))
        return measure(*arguments)

    measure = bench_module._measure_on
    monkeypatch.setattr(bench_module, "_measure_on", measure_and_replace)
    with pytest.raises(InputError, match="was replaced while"):
        bench([run.path], limit=8)
    assert not run.benchmarks_folder.exists()


def test_a_command_does_not_write_to_a_new_run_that_took_its_runs_name(run, exported):
    with holding_locks():
        run_to_change(run.path)
        shutil.rmtree(run.path)
        shutil.copytree(exported.path, run.path)
        with pytest.raises(InputError, match="moved or deleted"):
            write_record(run.history_file, exported.history())


def test_trainings_that_start_in_one_second_get_different_folders(monkeypatch):
    class Frozen(datetime):
        @classmethod
        def now(cls):
            return datetime(2030, 1, 1)

    @holding_locks()
    def place():
        return place_run(None, Path("photos"), "photos", force=False)

    monkeypatch.setattr(placing, "datetime", Frozen)
    with holding_locks(), ThreadPoolExecutor(1) as other_command:
        first = place_run(None, Path("photos"), "photos", force=False)
        assert other_command.submit(place).result() == Run(Path(f"{first.path}-2"))


def test_processes_never_hold_a_lock_together_though_each_deletes_its_file():
    Path("count").write_text("0")
    Path("folder").mkdir()
    processes = [subprocess.Popen([sys.executable, "-c", COUNTER]) for _ in range(3)]
    assert [process.wait() for process in processes] == [0, 0, 0]
    assert Path("count").read_text() == "300"


def test_another_programs_lock_file_is_left_alone():
    Path(LOCK_FILE).write_text("pid 12")
    with holding_locks(), pytest.raises(InputError, match="not edgecnn's lock file"):
        lock_folder(Path())
    assert Path(LOCK_FILE).read_text() == "pid 12"


def test_devices_that_are_added_at_once_are_all_kept():
    names = {f"pi{number}" for number in range(8)}
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda name: add_device(name, "me@board"), names))
    assert saved_devices().keys() == names
