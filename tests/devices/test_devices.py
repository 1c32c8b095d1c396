import dataclasses
import re
import shlex
import shutil
import subprocess
import uuid
from pathlib import Path

import psutil
import pytest

from edgecnn.devices import saved
from edgecnn.devices.connection import connect
from edgecnn.devices.saved import find_device
from edgecnn.devices.software import Package, Software, missing_requirements, software_problems
from edgecnn.devices.wheels import platform_tags
from edgecnn.devices.zipapp import build_zipapp
from edgecnn.runs.folder import FLOAT_FILE, INT8_FILE
from edgecnn.runtime.errors import InputError, MachineError
from edgecnn.runtime.machine import Machine
from edgecnn.workflows.bench import bench
from edgecnn.workflows.devices import add_device, check_device, setup_device
from tests.support import EDGECNN, edgecnn, edgecnn_json, error_of, eventually, script


def board_python(tmp_path, commands):
    """A Python for --python, in a folder whose name a careless shell line would break on."""
    return str(script(tmp_path / "it's a $(venv)" / "python", commands))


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


def test_the_board_gives_the_hosts_answers_and_keeps_no_files(run, board_tmp):
    result = bench(device="pi")
    assert (result.device.machine, result.device.emulated) == ("aarch64", True)
    assert [r.accuracy for r in result.results] == [r.accuracy for r in bench().results]
    assert result.results[1].delegate == "XNNPACK"
    assert not list(board_tmp.iterdir())
    assert "say nothing about a board" in run.report_file.read_text()


def test_a_boards_files_stay_out_of_tmp_which_may_be_ram(emulated_pi, tmp_path):
    python = board_python(tmp_path, 'unset TMPDIR; exec python3 "$@"')
    add_device("pi", "emulated-pi", ssh_config=emulated_pi / "ssh/config", python=python)
    name = f"{uuid.uuid4().hex}.bin"
    with connect(find_device("pi")) as connection:
        connection.put_bytes(name, b"pixels")
        eventually(lambda: list(Path("/var/tmp").glob(f"edgecnn-*/{name}")))
    eventually(lambda: not list(Path("/var/tmp").glob(f"edgecnn-*/{name}")))


def test_a_lost_connection_exits_3_and_leaves_nothing_on_the_board(run, board_tmp):
    command = [*EDGECNN, "bench", "--device", "pi"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        eventually(lambda: list(board_tmp.glob("*/1.tflite")))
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
        ('exec bare/bin/python "$@"', "NumPy is not installed.*edgecnn device setup pi"),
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
    assert "`pip install ai-edge-litert pillow numpy==1." in message


def test_a_full_disk_on_the_board(run, emulated_pi, tmp_path):
    blocks = len(build_zipapp()) // 512 + 1  # room for the runtime, and not for the model
    python = board_python(tmp_path, f'ulimit -f {blocks}; exec python3 "$@"')
    add_device("pi", "emulated-pi", ssh_config=emulated_pi / "ssh/config", python=python)
    with pytest.raises(MachineError, match=r"pi: Cannot write.*--limit"):
        bench([run.path / FLOAT_FILE], device="pi")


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
    board = dataclasses.replace(saved.describe_machine(), board="pi")
    monkeypatch.setattr(saved, "describe_machine", lambda: board)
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


def test_setup_completes_a_board_from_here_and_leaves_its_numpy(emulated_pi, tmp_path):
    """The board's Python is a copy that has lost all but NumPy."""
    packages = "sysroot/usr/local/lib/python3.11/dist-packages"
    home, only_numpy = tmp_path / "home", tmp_path / "root" / packages
    shutil.copytree(
        emulated_pi / "sysroot",
        tmp_path / "root" / "sysroot",
        symlinks=True,
        ignore=shutil.ignore_patterns("ai_edge_litert*", "PIL", "pillow*", "doc", "tests"),
    )
    python = tmp_path / "root/sysroot/usr/bin/python3"
    python.write_text(re.sub(r"\S+/sysroot", str(tmp_path / "root/sysroot"), python.read_text()))
    before = sorted(only_numpy.iterdir())
    wrapper = board_python(tmp_path, f'HOME={home} exec {python} "$@"')
    add_device("pi", "emulated-pi", ssh_config=emulated_pi / "ssh/config", python=wrapper)

    (tmp_path / "empty").mkdir()
    with pytest.raises(MachineError, match=r"no wheel for 64-bit Python 3\.11 on aarch64"):
        setup_device("pi", wheels=tmp_path / "empty")
    assert find_device("pi").python == wrapper
    installed = setup_device("pi").installed
    assert [wheel.split("-")[0] for wheel in installed] == ["ai_edge_litert", "pillow"]
    assert find_device("pi").python == str(home / ".local/share/edgecnn/venv/bin/python")
    result = check_device("pi")
    assert (result.ready, result.numpy) == (True, "1.26.4")
    assert sorted(only_numpy.iterdir()) == before


def test_check_on_32_bit_names_the_slow_kernels_and_the_way_out(emulated_pi_32):
    add_device("pi", "emulated-pi", ssh_config=emulated_pi_32 / "ssh/config")
    result = {check["subject"]: check for check in edgecnn_json("device", "check", "pi")["checks"]}
    assert result["Userland"]["found"].startswith("32-bit")
    assert result["Interpreter"]["found"] == "tflite-runtime 2.14.0"
    assert result["NumPy"]["found"] == "1.24.2"
    assert "64-bit Pi OS" in result["int8 kernels"]["fix"]
    assert (result["Governor"]["found"], result["Power"]["found"]) == (
        "unknown",
        "throttling unknown",
    )


def test_a_pillow_that_is_too_old_is_a_problem_and_costs_bench_only_the_frames(
    run, fake_board, tmp_path
):
    (tmp_path / "PIL.py").write_text("__version__ = '9.0.1'")
    fake_board(before=f"export PYTHONPATH={tmp_path}")
    [pillow] = [check for check in check_device("pi").checks if check.subject == "Pillow"]
    assert "9.0.1 is older than 9.4" in pillow.problem
    assert bench([run.path / INT8_FILE], device="pi", limit=1).results[0].frame_ms is None


def test_check_gives_a_fix_for_a_weak_supply_and_a_broken_picamera2(fake_board, tmp_path):
    (tmp_path / "picamera2.py").write_text("raise ValueError('numpy.dtype size changed')")
    fake_board(tools={"vcgencmd": "echo throttled=0x50000"}, before=f"export PYTHONPATH={tmp_path}")
    printed = edgecnn("device", "check", "pi").stdout
    assert "under-voltage since boot" in printed
    assert "official supply" in printed
    assert "pip uninstall numpy" in printed


@pytest.mark.parametrize(
    ("bits", "python", "wanted", "tag"),
    [
        (64, "3.13.5", ["ai-edge-litert", "numpy", "pillow"], "manylinux_2_36_aarch64"),
        (64, "3.8.10", ["tflite-runtime", "numpy<2", "pillow"], "manylinux_2_36_aarch64"),
        (32, "3.11.2", ["tflite-runtime", "numpy<2", "pillow"], "manylinux_2_36_armv7l"),
    ],
)
def test_each_system_gets_its_own_wheels(bits, python, wanted, tag):
    machine = Machine("Raspberry Pi 4", "aarch64", bits, 4, "Linux", python, "pi", False)
    bare = Software(*3 * [Package(None, None)], None, "2.36")
    assert missing_requirements(machine, bare) == wanted
    assert platform_tags(machine, "2.36")[0] == tag


def test_32_bit_trixie_is_told_that_there_is_no_interpreter():
    machine = Machine("Raspberry Pi 4", "aarch64", 32, 4, "Linux", "3.13.5", "pi", False)
    software = Software(*2 * [Package("2.2", None)], Package(None, None), None, "2.41")
    [(_, fix)] = software_problems(saved.Device("pi", "pi"), machine, software).values()
    assert "Install 64-bit Pi OS" in fix
