"""No command that edgecnn suggests may replace the NumPy that a Pi's picamera2 was built for."""

import importlib
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
from packaging.requirements import Requirement

from edgecnn.devices.software import LITERT, Package, Software, pip_command
from edgecnn.extras import install_line
from edgecnn.runtime.camera.backends import import_camera_library
from edgecnn.runtime.errors import MachineError
from edgecnn.runtime.interpreter import find_interpreter


@pytest.mark.parametrize(("python", "is_held"), [("3.11", True), ("3.13", False)])
def test_a_plain_install_avoids_the_ml_dtypes_that_needs_numpy_2(python, is_held):
    """Bookworm has Python 3.11 and NumPy 1.24. Trixie has 3.13 and NumPy 2."""
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    pi = {"sys_platform": "linux", "platform_machine": "aarch64", "python_version": python}
    versions = {
        need.name: need.specifier
        for need in map(Requirement, project["dependencies"])
        if not need.marker or need.marker.evaluate(pi)
    }
    assert "1.24.2" in versions["numpy"]
    assert "edgecnn" not in versions  # the train extra brings TensorFlow
    assert ("0.6.0" not in versions.get("ml-dtypes", ["0.6.0"])) == is_held


def test_a_working_numpy_is_held_and_a_broken_one_is_not():
    missing = Package(None, None)

    def command(numpy, requirements):
        return pip_command(requirements, Software(numpy, missing, missing, None, "2.36"))

    held = command(Package("1.24.2", None), [LITERT])
    replaced = command(Package("1.19.5", "too old"), [LITERT, "numpy<2"])
    assert held == "pip install ai-edge-litert numpy==1.24.2"
    assert replaced == "pip install ai-edge-litert 'numpy<2'"


def test_the_runtime_names_its_own_numpy(monkeypatch):
    def absent(module):
        raise ModuleNotFoundError(name=module.partition(".")[0])

    monkeypatch.setitem(sys.modules, "cv2", None)
    monkeypatch.setattr(importlib, "import_module", absent)
    with pytest.raises(MachineError, match=f"ai-edge-litert numpy=={np.__version__}`"):
        find_interpreter()
    with pytest.raises(MachineError, match=f"opencv-python-headless numpy=={np.__version__}`"):
        import_camera_library("cv2")


def test_extras_are_kept_away_from_picamera2(monkeypatch):
    assert "separate venv" not in install_line("train")
    Path("picamera2.py").touch()
    monkeypatch.syspath_prepend(Path.cwd())
    assert "separate venv" in install_line("train")
