import os
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

from edgecnn.models.registry import DINOV2, MODELS
from edgecnn.runs.folder import Run
from edgecnn.runtime.errors import MachineError
from edgecnn.settings import TrainSettings
from edgecnn.workflows.devices import add_device
from edgecnn.workflows.export import export
from edgecnn.workflows.train import train
from tests.support import ROOT, absent, outside, script, write_corner_photos

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")

# Each of these trains or converts a model, or needs something from outside the project.
SLOW_FIXTURES = {
    "converter", "emulated_pi", "emulated_pi_32", "encoder", "exported", "extra", "shared_data",
    "successor", "weights_of",
}  # fmt: skip


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if SLOW_FIXTURES.intersection(item.fixturenames):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    """Downloaded weights are kept between test runs. Decoded photos are not."""
    cache = Path(os.environ.get("XDG_CACHE_HOME", "~/.cache")).expanduser()
    os.environ.setdefault("HF_HOME", str(cache / "huggingface"))
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def _own_folders(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def _brief_timings(monkeypatch):
    """No test judges a speed. Commands in their own process still take their full time."""
    monkeypatch.setattr("edgecnn.benchmark.measure._TIMING_EFFORT", 0.1)


@pytest.fixture(scope="session")
def shared_data():
    return outside("EDGECNN_TEST_DATA")


@pytest.fixture(scope="session")
def weights_of():
    from edgecnn.models.weights import download_weights

    def fetch(name):
        try:
            return download_weights(DINOV2 if name == "dinov2" else MODELS[name].checkpoint)
        except MachineError:
            absent(f"the weights of {name}")

    return fetch


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    return write_corner_photos(tmp_path_factory.mktemp("data") / "it's my photos", per_class=60)


@pytest.fixture(scope="session")
def exported(photos, tmp_path_factory):
    """A trained and exported run, to be read and not changed."""
    out = tmp_path_factory.mktemp("runs") / "corners"
    train(photos, TrainSettings(), out=out)
    export(out)
    return Run(out)


@pytest.fixture
def run(exported, tmp_path):
    """A copy of that run, as the newest one under ./runs."""
    return Run(shutil.copytree(exported.path, tmp_path / "runs" / "a run's copy"))


def started(variable):
    """The folder of a running emulated Pi, one for each worker. Its SSH config is ssh/config."""
    built, rig = outside(variable), ROOT / "firmware_bench" / "emulated-pi.sh"
    with tempfile.TemporaryDirectory(prefix="pi-") as scratch:
        folder = Path(scratch)
        for shared in ("bin", "sysroot"):
            (folder / shared).symlink_to(built / shared)
        (folder / "home").mkdir()
        subprocess.run([rig, "start", folder, str(free_port())], check=True, capture_output=True)
        yield folder
        subprocess.run([rig, "stop", folder], check=True)


@pytest.fixture(scope="session")
def emulated_pi():
    yield from started("EDGECNN_EMULATED_PI")


@pytest.fixture(scope="session")
def emulated_pi_32():
    yield from started("EDGECNN_EMULATED_PI_32")


@pytest.fixture
def fake_board(emulated_pi, tmp_path):
    """Saves devices that are behind the real sshd, but run this machine's Python, for speed.

    Each has a home, a temporary folder and a `bin` of its own, which `tools` fills with scripts.
    """

    def save(name="pi", tools=None, before=""):
        home = tmp_path / f"{name}'s home"
        (home / "tmp").mkdir(parents=True, exist_ok=True)
        for tool, commands in (tools or {}).items():
            script(home / "bin" / tool, commands)
        place, python = shlex.quote(str(home)), shlex.quote(sys.executable)
        launch = f"export HOME={place} TMPDIR={place}/tmp PATH={place}/bin:$PATH\n{before}\n"
        wrapper = script(home / "python", f'{launch}exec {python} "$@"')
        add_device(name, "emulated-pi", ssh_config=emulated_pi / "ssh/config", python=str(wrapper))
        return home

    return save


@pytest.fixture
def closed_port():
    """A loopback port that is ours, and refuses connections."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
