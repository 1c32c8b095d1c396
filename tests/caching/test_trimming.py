"""The cache stays under its limit, and trimming never disturbs a running command."""

import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from edgecnn.caching.entries import cache_folder
from edgecnn.data import pixel_cache as cache_module
from edgecnn.data.pixel_cache import PixelCache
from edgecnn.data.readers.folders import read_class_folders
from edgecnn.data.readers.sources import locate
from edgecnn.locking import holding_locks
from edgecnn.runtime.card import Preprocessing
from edgecnn.runtime.errors import InputError
from edgecnn.runtime.preprocessing import preprocess
from edgecnn.workflows.audit import audit
from edgecnn.workflows.cache import clear_cache, show_cache, trim_cache
from tests.support import EDGECNN, edgecnn, edgecnn_json, snapshot, write_noise

# A command that has read a zip, and waits for a line before it uses what it read.
READER = """
from edgecnn.data.pixel_cache import PixelCache
from edgecnn.data.readers.formats import read_classes
from edgecnn.data.readers.sources import locate
from edgecnn.locking import holding_locks
from edgecnn.runtime.card import Preprocessing

with holding_locks():
    photos = read_classes(locate("photos.zip")).photos
    PixelCache(Preprocessing(8, 8)).add(photos)
    print("ready", flush=True)
    input()
    pixels = PixelCache(Preprocessing(8, 8)).read([photo.sha256 for photo in photos])
    print(len(pixels), sum(photo.path.exists() for photo in photos))
"""


def zip_photos(name="photos", seed=0, side=8):
    folder = write_noise(Path(f"{name}-{seed}"), {"cat": 10, "dog": 10}, seed, side)
    return Path(shutil.make_archive(name, "zip", folder))


def bytes_on_disk():
    return sum(map(len, snapshot(cache_folder()).values()))


def cached_zips():
    return {Path(entry.source).stem for entry in show_cache().entries if entry.source}


@contextmanager
def running_command():
    zip_photos()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", READER], text=True, **pipes) as process:
        assert process.stdout.readline() == "ready\n"
        yield process


@pytest.fixture
def decodes(monkeypatch):
    """Caches a data set of 1 MB of pixels as a command would, and tells whether it decoded any."""
    decoded = []
    monkeypatch.setattr(
        cache_module,
        "preprocess",
        lambda path, preprocessing: decoded.append(path) or preprocess(path, preprocessing),
    )

    def command(seed, count=20):
        decoded.clear()
        time.sleep(0.02)  # a file's date moves in steps
        with holding_locks():
            dataset = read_class_folders(write_noise(Path(f"data-{seed}"), {"a": count}, seed))
            PixelCache(Preprocessing(128, 128)).add(dataset.photos)
        return bool(decoded)

    return command


def test_the_photos_that_were_used_longest_ago_go_first(decodes, monkeypatch):
    monkeypatch.setenv("EDGECNN_CACHE_SIZE", "2.5MB")
    seeds = [1, 2, 1, 3, 1, 3, 2]
    for seed, is_decoded in zip(seeds, [True, True, False, True, False, False, True], strict=True):
        assert decodes(seed) == is_decoded
        assert bytes_on_disk() <= 2_500_000


def test_a_data_set_that_could_never_fit_does_not_push_out_the_others(decodes, monkeypatch, caplog):
    monkeypatch.setenv("EDGECNN_CACHE_SIZE", "2.5MB")
    caplog.set_level("INFO", "edgecnn")
    decodes(1)
    decodes(2, count=60)
    assert bytes_on_disk() <= 2_500_000
    assert "raise EDGECNN_CACHE_SIZE" in caplog.text
    assert not decodes(1)


def test_the_zip_that_was_used_longest_ago_goes_first(monkeypatch):
    monkeypatch.setenv("EDGECNN_CACHE_SIZE", "2.5MB")
    archives = {name: zip_photos(name, seed, side=128) for seed, name in enumerate("abc")}
    for name in "abac":
        time.sleep(0.02)
        with holding_locks():
            locate(archives[name])
    assert cached_zips() == {"a", "c"}
    assert bytes_on_disk() <= 2_500_000


def test_an_unpacked_copy_does_not_outlive_its_zip():
    for seed in range(3):
        audit(zip_photos(seed=seed))
    assert len(list((cache_folder() / "datasets").iterdir())) == 1
    Path("photos.zip").unlink()
    trim_cache()
    assert not list(cache_folder().rglob("*.bmp"))


def test_a_command_gives_its_result_with_no_room_at_all(monkeypatch):
    monkeypatch.setenv("EDGECNN_CACHE_SIZE", "0")
    assert audit(zip_photos()).photos == 20
    assert bytes_on_disk() == 0


def test_a_limit_that_is_no_size_is_refused(monkeypatch):
    monkeypatch.setenv("EDGECNN_CACHE_SIZE", "plenty")
    with pytest.raises(InputError, match="EDGECNN_CACHE_SIZE is 'plenty'"):
        audit(zip_photos())


def test_clearing_spares_what_another_process_is_using():
    locate(zip_photos("idle", seed=1))
    with running_command() as process:
        assert all(entry.in_use for entry in clear_cache().entries)
        assert cached_zips() == {"photos"}
        assert process.communicate("\n")[0] == "20 20\n"
    assert clear_cache().entries == ()


def test_a_killed_command_holds_nothing():
    with running_command() as process:
        process.kill()
    assert clear_cache().entries == ()
    assert bytes_on_disk() == 0


@pytest.mark.slow
def test_commands_that_start_together_survive_constant_clearing():
    archive = zip_photos()
    commands = [[*EDGECNN, "audit", archive, "--out", f"{name}.html"] for name in "ab"]
    processes = [subprocess.Popen(command, stdout=subprocess.DEVNULL) for command in commands]
    while any(process.poll() is None for process in processes):
        clear_cache()
        time.sleep(0.02)
    assert [process.returncode for process in processes] == [0, 0]


def test_only_edgecnns_files_are_deleted_and_those_of_earlier_releases_too(tmp_path):
    retired = [
        "looks-1.sqlite",
        "pixels/32x32-0123456789ab.sqlite",
        "datasets/zip-0123456789abcdef/a",
    ]
    foreign = ["notes.txt", "mine.sqlite", "datasets/mine/a.png", "ultralytics/best.pt"]
    for path in (cache_folder() / name for name in retired + foreign):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("content")
    linked = write_noise(tmp_path / "my cifar", {"a": 1})
    (cache_folder() / "datasets/cifar10").symlink_to(linked)
    trim_cache()
    assert not any((cache_folder() / name).exists() for name in retired)
    clear_cache()
    assert all((cache_folder() / name).exists() for name in [*foreign, "datasets/cifar10/a"])


def test_the_command_shows_and_clears_the_cache():
    audit(zip_photos())
    shown = edgecnn_json("cache")
    assert shown["limit_bytes"] == 10**10
    assert shown["bytes"] == bytes_on_disk() > 0
    assert "is empty" in edgecnn("cache", "clear").stdout
    assert bytes_on_disk() == 0
