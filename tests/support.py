"""Pictures, commands and outside resources for the tests."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from edgecnn.data.photos import Photo
from edgecnn.data.samples import Samples
from edgecnn.runtime.card import ModelCard, Preprocessing

ROOT = Path(__file__).parent.parent
EDGECNN = [sys.executable, "-m", "edgecnn"]

# They sort in one order as text and in another to a person, and two would be markup if unescaped.
CORNERS = {
    "10": (0, 0),
    "2": (0, 1),
    "<img src=x onerror=alert(1)>": (1, 0),
    "żółw [red] 猫": (1, 1),
}


def corner_picture(label, rng, side=24):
    """Noise, with a mark in the corner that is the class. A crop or a mirror destroys it."""
    pixels = rng.integers(0, 120, (side, side, 3), np.uint8)
    mark = side // 6
    top, left = (place * (side - mark) for place in CORNERS[label])
    pixels[top : top + mark, left : left + mark] = 255
    return pixels


def write_corner_photos(root, per_class, seed=0, side=24):
    rng = np.random.default_rng(seed)
    for label in CORNERS:
        for number in range(per_class):
            save(root / label / f"{seed}-{number}.bmp", corner_picture(label, rng, side))
    return root


def write_noise(root, counts, seed=0, side=8):
    """`counts` maps folders below `root` to how many different pictures each gets."""
    rng = np.random.default_rng(seed)
    for folder, count in counts.items():
        (root / folder).mkdir(parents=True, exist_ok=True)
        for number in range(count):
            pixels = rng.integers(0, 256, (side, side, 3), np.uint8)
            save(root / folder / f"{seed}-{number}.bmp", pixels)
    return root


def scene(seed, size=(160, 120)):
    """A picture with detail at every scale, as a photo has."""
    rng = np.random.default_rng(seed)
    layers = [
        Image.fromarray(rng.integers(0, 256, (side, side, 3), np.uint8)).resize(size, Image.BICUBIC)
        for side in (3, 6, 12, 30)
    ]
    return Image.fromarray(np.average(layers, axis=0, weights=(4, 3, 2, 1)).astype(np.uint8))


def write_scenes(root, counts, seed=0):
    """Like `write_noise`, but these survive being saved again or resized."""
    for place, (folder, count) in enumerate(counts.items()):
        for number in range(count):
            save(root / folder / f"{seed}-{number}.png", np.asarray(scene([seed, place, number])))
    return root


def in_chromium(page):
    """The DOM of a file or a URL, as a real browser built it."""
    address = page.absolute().as_uri() if isinstance(page, Path) else page
    with tempfile.TemporaryDirectory() as profile:
        command = [*chromium_command(profile), "--dump-dom", address]
        return subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL, timeout=120)


def chromium_command(profile):
    return [
        shutil.which("chromium") or absent("chromium"),
        "--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync",
        "--disable-background-networking", "--disable-component-update",
        f"--user-data-dir={profile}", *(["--no-sandbox"] if os.geteuid() == 0 else []),
    ]  # fmt: skip


def save(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)
    return path


def square_card(size):
    return ModelCard((), Preprocessing(size, size))


def labelled(targets, class_count):
    """Samples with labels and no pixels."""
    classes = [f"c{number}" for number in range(class_count)]
    photos = [Photo(f"{n:064x}", Path(), classes[t], "val") for n, t in enumerate(targets)]
    return Samples(photos, classes, cache=None)


def edgecnn(*arguments, code=0, **options):
    """Run the real command, and check its exit code."""
    done = subprocess.run(
        [*EDGECNN, *map(str, arguments)], capture_output=True, text=True, timeout=600, **options
    )
    assert done.returncode == code, done.stdout + done.stderr
    return done


def edgecnn_json(*arguments, **options):
    return json.loads(edgecnn(*arguments, "--json", **options).stdout)


def error_of(*arguments, code, **options):
    """The one line that a failed command prints."""
    [line] = edgecnn(*arguments, code=code, **options).stderr.splitlines()
    assert line.startswith("Error: ")
    assert "Unexpected" not in line
    assert len(line) < 600
    return line


def absent(what):
    """Skip, except in CI, which provides everything."""
    (pytest.fail if os.environ.get("EDGECNN_TEST_EVERYTHING") else pytest.skip)(f"needs {what}")


def outside(variable):
    if not os.environ.get(variable):
        absent(variable)
    return Path(os.environ[variable]).absolute()


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def script(path, commands):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{commands}\n")
    path.chmod(0o755)
    return path


def eventually(condition):
    deadline = time.monotonic() + 60
    while not (outcome := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return outcome


def interruptible():
    """For `preexec_fn`: a shell's background job starts with Ctrl-C ignored."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


@contextmanager
def browser():
    """For a page that goes on changing."""
    from selenium import webdriver

    driver = shutil.which("chromedriver") or absent("chromedriver")
    with tempfile.TemporaryDirectory() as profile:
        options = webdriver.ChromeOptions()
        options.binary_location, *flags = chromium_command(profile)
        for flag in flags:
            options.add_argument(flag)
        with webdriver.Chrome(options, webdriver.ChromeService(driver)) as page:
            yield page


@contextmanager
def camera_page(*arguments):
    command = [*EDGECNN, "camera", *map(str, arguments), "--web", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield re.search(r"http://\S+", process.stdout.readline())[0], process
        finally:
            process.terminate()
