"""The main job, from a built wheel, outside the checkout."""

import json
import os
import subprocess
import sys

import pytest

from tests.support import ROOT


@pytest.mark.slow
def test_a_wheel_runs_the_main_job_on_digits(tmp_path):
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-build-isolation"]
    subprocess.run([*pip, "--target", tmp_path / "site", ROOT], check=True)
    assert {path.name.partition("-")[0] for path in (tmp_path / "site").iterdir()} == {
        "bin",
        "edgecnn",
    }
    # Users keep scripts with these names beside their photos.
    for name in ("train.py", "keras.py", "random.py"):
        (tmp_path / name).write_text("raise SystemExit('imported by mistake')")

    done = subprocess.run(
        [tmp_path / "site/bin/edgecnn", "run", "--json"],
        env=os.environ | {"PYTHONPATH": str(tmp_path / "site")},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert "built-in 'digits'" in done.stderr
    assert "tensorflow" not in done.stderr.lower()
    assert json.loads(done.stdout)["bench"]["results"][1]["accuracy"] >= 0.96
