import dataclasses
import shlex
import shutil
import subprocess
import time
from pathlib import Path

import psutil
import pytest

from edgecnn.bench import devices
from edgecnn.bench.devices import find_device
from edgecnn.runs.folder import INT8_FILE
from edgecnn.runtime.errors import InputError, MachineError
from edgecnn.workflows.bench import bench
from edgecnn.workflows.devices import add_device, check_device
from tests.support import EDGECNN, edgecnn, edgecnn_json, error_of


def board_python(tmp_path, commands):
    """A Python for --python, in a folder whose name a careless shell line would break on."""
    path = tmp_path / "it's a $(venv)" / "python"
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{commands}\n")
    path.chmod(0o755)
    return str(path)


@pytest.fixture
def board_tmp(emulated_pi, tmp_path):
    """Saves the emulated Pi as `pi`, with a noisy login and a temporary folder of its own."""
    scratch = tmp_path / "board-tmp"
    scratch.mkdir()
    python = board_python(
        tmp_path, f'printf "Welcome!"; TMPDIR={shlex.quote(str(scratch))} exec python3 "$@"'
    )
    config = shutil.copy(emulated_pi / "ssh/config", tmp_path / "my 'ssh' config")
    edgecnn("device", "add", "pi", "emulated-pi", "--ssh-config", config, "--python", python)
    return scratch


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_the_board_gives_the_hosts_answers_and_keeps_no_files(run, board_tmp):
    found = edgecnn_json("bench", "--device", "pi")
    assert (found["device"]["machine"], found["device"]["emulated"]) == ("aarch64", True)
    assert [r["accuracy"] for r in found["results"]] == [r.accuracy for r in bench().results]
    assert found["results"][1]["delegate"] == "XNNPACK"
    assert not list(board_tmp.iterdir())
    assert "say nothing about a board" in run.report_file.read_text()


def test_a_lost_connection_exits_3_and_leaves_nothing_on_the_board(run, board_tmp):
    command = [*EDGECNN, "bench", "--device", "pi"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        eventually(lambda: list(board_tmp.glob("*/photos.rgb")))
        [ssh] = psutil.Process(process.pid).children()
        ssh.kill()
        [message] = process.stderr.read().splitlines()
    assert process.returncode == 3
    assert "Lost the connection to pi" in message
    assert not (run.path / "benchmarks").exists()
    eventually(lambda: not list(board_tmp.iterdir()))


@pytest.mark.parametrize(
    ("commands", "message"),
    [
        ('exec bare/bin/python "$@"', "NumPy is not installed.*pip install ai-edge-litert"),
        ("exec nothing-by-this-name", "has no .*python"),
    ],
)
def test_a_board_that_lacks_software_gets_the_fix(commands, message, emulated_pi, tmp_path):
    bare = ["-m", "venv", "--clear", "--without-pip", emulated_pi / "home" / "bare"]
    subprocess.run([emulated_pi / "bin/python3", *bare], check=True)
    python = board_python(tmp_path, commands)
    add_device("pi", "emulated-pi", ssh_config=emulated_pi / "ssh/config", python=python)
    with pytest.raises(MachineError, match=message):
        check_device("pi")


def test_a_board_with_numpy_and_no_interpreter(run, emulated_pi, tmp_path):
    packages = emulated_pi / "sysroot/usr/local/lib/python3.11/dist-packages"
    only_numpy = tmp_path / "site"
    only_numpy.mkdir()
    for path in packages.glob("numpy*"):
        (only_numpy / path.name).symlink_to(path)
    bare = ["-m", "venv", "--clear", "--without-pip", emulated_pi / "home" / "bare"]
    subprocess.run([emulated_pi / "bin/python3", *bare], check=True)
    python = board_python(tmp_path, f'PYTHONPATH={only_numpy} exec bare/bin/python "$@"')
    add_device("pi", "emulated-pi", ssh_config=emulated_pi / "ssh/config", python=python)
    message = error_of("bench", "--device", "pi", code=3)
    assert "No TFLite interpreter" in message
    assert "pip install ai-edge-litert" in message


def test_a_full_disk_on_the_board(run, emulated_pi, tmp_path):
    python = board_python(tmp_path, 'ulimit -f 100; exec python3 "$@"')
    add_device("pi", "emulated-pi", ssh_config=emulated_pi / "ssh/config", python=python)
    with pytest.raises(MachineError, match=r"pi: Cannot write.*--limit"):
        bench([run.path / INT8_FILE], device="pi")


def test_an_unknown_host_key_is_not_accepted(emulated_pi, tmp_path):
    config = (emulated_pi / "ssh/config").read_text()
    (tmp_path / "ssh").write_text(config.replace("ssh/known_hosts", "ssh/none"))
    add_device("pi", "emulated-pi", ssh_config=tmp_path / "ssh")
    with pytest.raises(MachineError, match="Host key verification failed"):
        check_device("pi")


def test_an_unreachable_board_stops_run_before_it_trains(photos, closed_port):
    if not shutil.which("ssh"):
        pytest.skip("needs ssh")
    host = f"ssh://nobody@127.0.0.1:{closed_port}"
    assert "Connection refused" in error_of("run", photos, "--device", host, code=3)
    assert not Path("runs").exists()


def test_pi_is_never_this_workstation(run):
    assert "edgecnn device add pi USER@HOST" in error_of("bench", "--device", "pi", code=2)


def test_on_a_pi_it_is_that_pi(monkeypatch):
    board = dataclasses.replace(devices.describe_machine(), board="pi")
    monkeypatch.setattr(devices, "describe_machine", lambda: board)
    assert find_device("pi").host is None
    with pytest.raises(InputError, match="device add jetson"):
        find_device("jetson")


@pytest.mark.parametrize(
    "host", ["-oProxyCommand=x", "me@-x", "me@my host", "me@it's", 'me@"x"', "me@x;y", "me@x\n", ""]
)
def test_what_is_not_a_host_never_reaches_ssh(host):
    with pytest.raises(InputError, match="is not a host"):
        add_device("pi", host)
    with pytest.raises(InputError, match="is not a host"):
        find_device(host)


def test_devices_are_saved_listed_and_removed():
    edgecnn("device", "add", "shed", "me@shed.invalid")
    assert [d["host"] for d in edgecnn_json("device", "list")["devices"]] == ["me@shed.invalid"]
    assert "Did you mean 'shed'" in error_of("device", "remove", "shad", code=2)
    assert edgecnn_json("device", "remove", "shed") == {"devices": []}
