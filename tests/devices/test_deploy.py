import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from edgecnn.runs.folder import FLOAT_FILE, INT8_FILE
from edgecnn.runtime.agent.environment import HOME
from edgecnn.runtime.agent.service import UNIT
from edgecnn.runtime.errors import InputError, MachineError
from edgecnn.runtime.interpreter import ImageModel
from edgecnn.storage import file_sha256
from edgecnn.workflows.deploy import deploy, rollback
from edgecnn.workflows.devices import add_device
from tests.support import absent, edgecnn, edgecnn_json, outside, script

# Kills the deploy's process just before its Nth change to the disk.
SABOTEUR = """
import os, sys
left = int(open(os.path.expanduser("~/fuse")).read())
def hook(event, arguments):
    global left
    if event in ("os.mkdir", "shutil.copyfile", "os.symlink", "os.rename", "os.remove", "os.rmdir"):
        if not (left := left - 1):
            os.kill(os.getpid(), 9)
if sys.orig_argv[-1] == "job":
    sys.addaudithook(hook)
"""


def current(home):
    return file_sha256(home / HOME / "current" / "model.tflite")


def on_board(home, *arguments):
    command = [sys.executable, "-I", home / HOME / "current" / "edgecnn.pyz", *arguments]
    return [json.loads(line) for line in subprocess.check_output(command).splitlines()]


def test_deploy_switches_and_rollback_returns(exported, photos, fake_board, monkeypatch):
    home, old, new = fake_board(), exported.path / FLOAT_FILE, exported.path / INT8_FILE
    deploy(old, "pi")
    with pytest.raises(InputError, match="no earlier model"):
        rollback("pi")
    for _ in range(2):
        assert (
            edgecnn_json("deploy", exported.path, "--device", "pi")["self_test"]["pictures"] == 12
        )
    assert current(home) == file_sha256(new)
    assert len(list((home / HOME / "releases").iterdir())) == 2
    assert on_board(home, "predict", photos / "2" / "0-0.bmp")[0]["label"] == "2"
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind("notify")
        systemd.settimeout(10)
        monkeypatch.setenv("NOTIFY_SOCKET", "notify")
        events = [line["event"] for line in on_board(home, "camera", "--source", photos / "10")]
        assert [event["to"] for event in events] == 60 * ["10"]
        assert systemd.recv(99) == b"READY=1"
    edgecnn("deploy", "--rollback", "--device", "pi")
    assert current(home) == file_sha256(old)
    assert not list((home / "tmp").iterdir())


def test_a_model_that_answers_otherwise_on_the_board_is_not_switched_to(
    exported, fake_board, monkeypatch
):
    home, real = fake_board(), ImageModel.run
    deploy(exported.path / FLOAT_FILE, "pi")
    monkeypatch.setattr(ImageModel, "run", lambda *given: [real(*given)[0][::-1]])
    with pytest.raises(MachineError, match=r"self-test failed.*Nothing was switched"):
        deploy(exported.path, "pi")
    assert current(home) == file_sha256(exported.path / FLOAT_FILE)


def test_a_deploy_killed_at_any_step_leaves_a_model_that_works(exported, fake_board, tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "sitecustomize.py").write_text(SABOTEUR)
    home = fake_board(before=f"export PYTHONPATH={tmp_path / 'site'}")
    (home / "fuse").write_text("0")
    deploy(exported.path / FLOAT_FILE, "pi")
    for step in range(1, 40):
        (home / "fuse").write_text(str(step))
        try:
            deploy(exported.path, "pi")
        except MachineError:
            assert on_board(home, "selftest")[0]["difference"] < 0.01
        if current(home) != file_sha256(exported.path / FLOAT_FILE):
            break
    assert step > 8
    (home / "fuse").write_text("0")
    assert rollback("pi").sha256 == file_sha256(exported.path / FLOAT_FILE)
    assert len(list((home / HOME / "releases").iterdir())) == 1


def test_a_deploy_leaves_the_users_files_on_the_board(exported, fake_board):
    home = fake_board(tools={"systemctl": "true", "loginctl": "true"})
    unit = Path(deploy(exported.path, "pi", service=True).service.unit)
    releases = home / HOME / "releases"
    first = (home / HOME / "current").resolve()
    shutil.copytree(first, releases / "known good")
    (first / "notes.txt").write_text("mine")
    deploy(exported.path, "pi", service=True, source="1")
    assert [path.name for path in first.iterdir()] == ["notes.txt"]
    assert (releases / "known good" / "model.tflite").exists()

    edited = unit.read_text().replace('" camera', '" camera --frames 9')
    unit.write_text(edited)
    with pytest.raises(InputError, match="is not as edgecnn wrote it"):
        deploy(exported.path / FLOAT_FILE, "pi", service=True)
    assert unit.read_text() == edited
    assert current(home) == file_sha256(exported.path / INT8_FILE)


def test_the_service_is_a_valid_unit_whatever_its_source_is_called(exported, fake_board):
    analyze = shutil.which("systemd-analyze") or absent("systemd-analyze")
    tools = {"systemctl": 'echo "$@" >> "$HOME/calls"', "loginctl": "echo Linger=yes"}
    home, source = fake_board(tools=tools), '/my "clips"/100%$HOME\nExecStartPre=/bin/false'
    service = deploy(exported.path, "pi", service=True, source=source, smooth=0).service
    assert (service.running, service.starts_at_boot) == (True, True)
    assert f"--user restart {UNIT}" in (home / "calls").read_text()
    assert " EDGECNN_SMOOTH=0.0\n" in Path(service.unit).read_text()
    assert "\nExecStartPre" not in Path(service.unit).read_text()
    env = os.environ | {"XDG_RUNTIME_DIR": str(home / "tmp"), "SYSTEMD_LOG_LEVEL": "warning"}
    done = subprocess.run([analyze, "--user", "verify", service.unit], capture_output=True, env=env)
    assert done.returncode == 0
    assert UNIT.encode() not in done.stderr

    script(home / "bin" / "systemctl", '[ "$2" != restart ]')
    with pytest.raises(MachineError, match="did not start"):
        deploy(exported.path, "pi", service=True)
    with pytest.raises(InputError, match="not store passwords"):
        deploy(exported.path, "pi", service=True, source="rtsp://me:secret@camera/")


@pytest.mark.parametrize(
    ("board", "runtime", "delegate"),
    [
        ("emulated_pi", "ai-edge-litert 2.4.1", "XNNPACK"),
        ("emulated_pi_32", "tflite-runtime 2.14.0", "none"),
        ("oldest", "tflite-runtime 2.13.0", "XNNPACK"),
    ],
)
def test_every_runtime_gives_the_same_answers(board, runtime, delegate, exported, request):
    python = str(outside("EDGECNN_OLDEST_PYTHON")) if board == "oldest" else "python3"
    folder = request.getfixturevalue(board.replace("oldest", "emulated_pi"))
    add_device("pi", "emulated-pi", ssh_config=folder / "ssh/config", python=python)
    self_test = deploy(exported.path, "pi").self_test
    assert (self_test.runtime, self_test.delegate) == (runtime, delegate)
    assert self_test.difference < 0.02
