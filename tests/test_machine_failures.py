"""When the machine fails, no photo is blamed, and the command says why it stopped."""

import errno
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

from edgecnn.data.readers.formats import read_boxes, read_classes
from edgecnn.data.scan import Scan
from edgecnn.runtime.errors import MachineError
from tests.shapes import shapes, write_voc, write_yolo
from tests.support import save, write_noise

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's memory limits")

LEAVE_MEGABYTES = """
import resource, psutil
def leave(megabytes):
    limit = psutil.Process().memory_info().vms + megabytes * 10**6
    resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
"""


def in_a_command(code, before=""):
    program = (
        f"{LEAVE_MEGABYTES}\nimport os, signal, typer\nfrom edgecnn.cli.terminal import terminal\n"
        f"resource.setrlimit(resource.RLIMIT_CORE, (0, 0))\n{before}\n"
        f"def command():\n  with terminal(as_json=False, verbose=False):\n    {code}\n"
        "typer.run(command)"
    )
    return subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)


@linux_only
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("big.png", {"compress_level": 1}),
        ("big.webp", {"method": 0}),
        ("big.jpg", {"progressive": True}),
    ],
)
def test_a_good_photo_is_not_skipped_when_memory_runs_out(name, options):
    Image.new("RGB", (4000, 3000), "teal").save(name, **options)
    done = in_a_command(
        f"leave(15); read_picture('{name}', None)",
        before="from edgecnn.runtime.decoding import read_picture; import PIL.Image as I; I.init()",
    )
    assert done.stderr.startswith(f"Error: Cannot read {name}: out of memory.")


def failing(monkeypatch, suffix, number):
    """Opening a file with this suffix fails as the system call would."""
    real_open = open

    def refusing(path, *arguments, **options):
        if str(path).endswith(suffix):
            raise OSError(number, os.strerror(number), str(path))
        return real_open(path, *arguments, **options)

    monkeypatch.setattr("builtins.open", refusing)
    monkeypatch.setattr("io.open", refusing)


@pytest.mark.parametrize(
    ("number", "cause"),
    [(errno.ENOMEM, "out of memory"), (errno.EMFILE, "too many files"), (errno.EIO, "the disk")],
)
@pytest.mark.parametrize("stage", ["hashing", "decoding", "yolo", "voc"])
def test_no_stage_leaves_a_photo_out_for_the_machines_fault(stage, number, cause, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path("cache").absolute()))
    classes = write_noise(Path("classes"), {"cat": 2, "dog": 2})
    unchecked = read_classes(classes)
    yolo = write_yolo(Path("yolo"), {"train": 2})
    pixels, boxes = shapes(0)
    save(Path("voc/0.png"), pixels)
    write_voc(Path("voc/0.xml"), "0.png", boxes)
    suffix, read = {
        "hashing": ("1.bmp", lambda: read_classes(classes)),
        "decoding": ("1.bmp", lambda: Scan.of(unchecked)),
        "yolo": ("1.txt", lambda: read_boxes(yolo)),
        "voc": ("0.xml", lambda: read_boxes(Path("voc"))),
    }[stage]
    failing(monkeypatch, suffix, number)
    with pytest.raises(MachineError, match=cause):
        read()


def test_a_photo_that_may_not_be_read_is_still_only_skipped(monkeypatch):
    root = write_noise(Path("data"), {"cat": 2, "dog": 2})
    failing(monkeypatch, "cat/0-1.bmp", errno.EACCES)
    assert [file.path for file in read_classes(root).skipped] == ["cat/0-1.bmp"]


@linux_only
@pytest.mark.parametrize(
    ("code", "status", "words"),
    [
        ("os.kill(os.getpid(), signal.SIGKILL)", -signal.SIGKILL, "killed, as happens when memory"),
        ("os.write(2, b'what(): std::bad_alloc\\n'); os.abort()", -signal.SIGABRT, "Out of memory"),
        ("os.write(2, b'cannot allocate memory for TLS'); os._exit(127)", 127, "Out of memory"),
        ("os.kill(os.getpid(), signal.SIGSEGV)", -signal.SIGSEGV, "crashed (Segmentation fault)"),
        ("leave(30); raise SystemError('returned NULL')", 3, "Out of memory"),
    ],
)
def test_a_command_never_dies_without_a_word(code, status, words):
    done = in_a_command(code)
    [line] = done.stderr.splitlines()
    assert (done.returncode, line[:7]) == (status, "Error: ")
    assert words in line


def test_a_command_that_ends_well_shows_none_of_the_libraries_log():
    done = in_a_command("os.write(2, b'retrying: out of memory\\n' * 100_000)")
    assert (done.returncode, done.stderr) == (0, "")
