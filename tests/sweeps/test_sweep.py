"""The real command, with real trials."""

import json
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import psutil
import pytest

from edgecnn.runs.folder import INT8_FILE, Run
from edgecnn.runs.sweeps import SweepFolder
from edgecnn.workflows.report import report
from tests.support import EDGECNN, absent, edgecnn_json, error_of, eventually, in_chromium

PASSWORD = "correct-horse"


@pytest.fixture
def postgres():
    programs = max(Path("/usr/lib/postgresql").glob("*/bin"), default=None) or absent("PostgreSQL")
    user = {"user": "postgres"} if os.geteuid() == 0 else {}  # it refuses to run as root
    with tempfile.TemporaryDirectory() as home, socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
        free.close()
        Path(home, "password").write_text(PASSWORD)
        if user:
            shutil.chown(home, "postgres")

        def run(program, *arguments):
            command = [programs / program, "-D", "data", *arguments]
            subprocess.run(command, cwd=home, check=True, stdout=subprocess.DEVNULL, **user)

        run("initdb", "-U", "me", "-A", "scram-sha-256", "--pwfile", "password", "--no-sync")
        run("pg_ctl", "start", "-l", "log", "-o", f"-h 127.0.0.1 -p {port} -k {home} -F")
        yield f"postgresql://me:{PASSWORD}@127.0.0.1:{port}/postgres"
        run("pg_ctl", "stop", "-m", "immediate")


def start(*arguments):
    command = [*EDGECNN, "sweep", "--recipe", "r.toml", *map(str, arguments), "--json"]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def checkpoints(folder):
    return list(Path(folder).glob("trials/*/checkpoint.npz"))


@pytest.mark.slow
def test_a_sweep_survives_a_kill_a_divergence_and_a_trial_that_is_killed(photos):
    Path("r.toml").write_text(
        "model = 'lenet5'\nepochs = 20\noptimizer = 'sgd'\n"
        "[sweep]\nrank_by = 'int8_accuracy'\nspace.learning_rate = [0.02, 1e30, 0.01]"
    )
    with start(photos, "--out", "s") as first:
        [checkpoint] = eventually(lambda: checkpoints("s"))
        [orphan] = psutil.Process(first.pid).children()
        started = Run(checkpoint.parent).record().started
        first.kill()
    eventually(lambda: not orphan.is_running() or orphan.status() == psutil.STATUS_ZOMBIE)

    with start(photos, "--out", "s") as second:
        next(line for line in second.stderr if line.startswith("Trial 3 of 3"))
        eventually(psutil.Process(second.pid).children)[0].kill()  # as the kernel would
        result = json.loads(second.communicate()[0])
    assert second.returncode == 0
    best, diverged, killed = result["stages"][0]["trials"]
    assert (best["picks"], best["int8_accuracy"]) == ({"learning_rate": "0.02"}, 1)
    assert "diverged" in diverged["why"]
    assert "memory" in killed["why"]
    run = Run(Path(result["run"]))
    assert run.record().started == started, "it went on from its checkpoint"
    assert (run.path / INT8_FILE).exists()

    assert edgecnn_json("sweep", photos, "--recipe", "r.toml", "--out", "s") == result
    assert "another recipe" in error_of(
        "sweep", photos, "--recipe", "r.toml", "--out", "s", "--seed", 1, code=2
    )
    Path("s/report.html").unlink()
    page = in_chromium(report(Path("s")).report)
    assert "The winner: learning_rate 0.02" in page
    assert "validation accuracy and loss in each epoch" in page


@pytest.mark.slow
def test_two_workers_share_a_server_and_one_takes_over_when_the_other_is_killed(postgres, photos):
    Path("r.toml").write_text(
        "model = 'lenet5'\nepochs = 12\n[sweep]\nheartbeat = 2\nspace.batch_size = [8, 32]"
    )
    shared = photos, "--storage", postgres
    with start(*shared, "--out", "a") as doomed, start(*shared, "--out", "b") as survivor:
        eventually(lambda: checkpoints("a"))
        doomed.kill()
        out, log = survivor.communicate()
    assert survivor.returncode == 0, log
    trials = json.loads(out)["stages"][0]["trials"]
    assert sorted(trial["picks"]["batch_size"] for trial in trials) == ["32", "8"]
    assert all(Run(Path("b", trial["folder"])).record().finished for trial in trials)

    late = edgecnn_json("sweep", "--recipe", "r.toml", *shared, "--out", "c")
    assert (late["stages"][0]["trials"], late["run"]) == (trials, None)
    assert SweepFolder(Path("c")).record().winner.accuracy > 0.9
    assert "other photos" in error_of("sweep", "digits", "--recipe", "r.toml", *shared[1:], code=2)
    stored = [
        path.read_bytes() for name in "abc" for path in Path(name).rglob("*") if path.is_file()
    ]
    assert not any(
        PASSWORD.encode() in content for content in (out.encode(), log.encode(), *stored)
    )
