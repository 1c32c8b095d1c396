"""Whatever has happened to the cache, a command gives the answer that an empty cache would."""

import os
import shutil
import sqlite3
import zipfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from edgecnn.caching.entries import cache_folder
from edgecnn.caching.files import cached_weights
from edgecnn.caching.photo_sets import PhotoSet
from edgecnn.data import hashing
from edgecnn.data import pixel_cache as cache_module
from edgecnn.data.database import CacheTable
from edgecnn.data.pixel_cache import PixelCache
from edgecnn.data.readers.folders import read_class_folders
from edgecnn.data.readers.sources import locate
from edgecnn.runtime.card import Preprocessing
from edgecnn.runtime.errors import MachineError
from edgecnn.runtime.preprocessing import preprocess
from edgecnn.workflows.audit import audit
from tests.support import save, snapshot, write_noise

RULE = Preprocessing(16, 16)


@pytest.fixture
def photos(tmp_path):
    return read_class_folders(write_noise(tmp_path / "data", {"a": 15, "b": 15})).photos


def assert_pixels_are_right(photos):
    cache = PixelCache(RULE)
    assert cache.add(photos) == {}
    expected = [preprocess(photo.path, RULE) for photo in photos]
    assert np.array_equal(cache.read([photo.sha256 for photo in photos]), expected)


def filled_table(photos):
    assert_pixels_are_right(photos)
    return PixelCache(RULE).path


def execute(path, statement):
    with closing(sqlite3.connect(path)) as database, database:
        database.execute(statement)


def rewrite_keeping_date(path):
    before = path.stat()
    path.write_bytes(path.read_bytes()[:-3] + b"new")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


FOLDER_DAMAGE = {
    "a class is deleted": lambda folder: shutil.rmtree(folder / "eel"),
    "a photo is deleted": lambda folder: (folder / "cat/0-0.bmp").unlink(),
    "a photo is rewritten": lambda folder: rewrite_keeping_date(folder / "cat/0-0.bmp"),
    "a photo is moved": lambda folder: (folder / "cat/0-0.bmp").rename(folder / "eel/x.bmp"),
    "a photo is added": lambda folder: write_noise(folder, {"cat": 1}, seed=9),
    "all is deleted": shutil.rmtree,
    "the index is deleted": lambda folder: shutil.rmtree(cache_folder() / "index"),
}


@pytest.mark.parametrize("damage", FOLDER_DAMAGE)
def test_an_unpacked_zip_is_restored(damage, tmp_path):
    original = write_noise(tmp_path / "data", {"cat": 8, "dog": 8, "eel": 8})
    archive = shutil.make_archive("photos", "zip", original)
    folder = locate(archive)
    intact = snapshot(folder)
    FOLDER_DAMAGE[damage](folder)
    assert audit(archive).photos == 24
    assert snapshot(locate(archive)) == intact


def test_an_intact_data_set_is_not_made_again(tmp_path):
    archive = shutil.make_archive("photos", "zip", write_noise(tmp_path / "data", {"cat": 1}))
    before = (locate(archive) / "cat/0-0.bmp").stat()
    (locate(archive) / ".DS_Store").touch()
    assert (locate(archive) / "cat/0-0.bmp").stat().st_ctime_ns == before.st_ctime_ns


def test_a_named_data_set_is_restored():
    shutil.rmtree(locate("digits") / "7")
    assert len(list(locate("digits").glob("*/*.bmp"))) == 1797


TABLE_DAMAGE = {
    "it is no database": lambda path: path.write_bytes(b"not a database" * 100),
    "it is emptied": lambda path: path.write_bytes(b""),
    "it is truncated": lambda path: os.truncate(path, path.stat().st_size // 2),
    "its pixels are zeroed": lambda path: execute(path, "UPDATE entries SET rgb = zeroblob(768)"),
    "its pixels are cut": lambda path: execute(path, "UPDATE entries SET rgb = substr(rgb, 9)"),
    "its rows are deleted": lambda path: execute(path, "DELETE FROM entries WHERE rowid % 2"),
    "its rows are one photo's": lambda path: execute(
        path, "UPDATE entries SET (checksums, rgb) = (SELECT checksums, rgb FROM entries LIMIT 1)"
    ),
    "it has other columns": lambda path: execute(path, "ALTER TABLE entries RENAME rgb TO bgr"),
}


@pytest.mark.parametrize("damage", TABLE_DAMAGE)
def test_a_damaged_table_is_filled_again(damage, photos):
    TABLE_DAMAGE[damage](filled_table(photos))
    assert_pixels_are_right(photos)


def test_no_overwritten_stretch_of_a_table_changes_a_pixel(photos):
    rng = np.random.default_rng(0)
    for _ in range(25):
        path = filled_table(photos)
        with path.open("r+b") as stream:
            stream.seek(rng.integers(path.stat().st_size))
            stream.write(rng.bytes(rng.choice([1, 50, 5000])))
    assert_pixels_are_right(photos)


def test_damage_that_leaves_no_trace_on_the_file_is_caught_on_reading(photos, monkeypatch):
    TABLE_DAMAGE["its pixels are zeroed"](filled_table(photos))
    monkeypatch.setattr(PhotoSet, "is_checked", lambda _: True)
    with pytest.raises(MachineError, match="Run the command again"):
        assert_pixels_are_right(photos)
    assert_pixels_are_right(photos)


def test_a_cache_that_is_deleted_while_photos_are_added_still_gets_them_all(photos, monkeypatch):
    def deleting_preprocess(path, preprocessing):
        if path == photos[-1].path and not deletions:
            deletions.append(shutil.rmtree(cache_folder()))
        return preprocess(path, preprocessing)

    deletions = []
    filled_table(photos[:10])
    monkeypatch.setattr(cache_module, "preprocess", deleting_preprocess)
    assert_pixels_are_right(photos)
    assert deletions


def test_a_wrong_hash_in_the_cache_is_not_believed(tmp_path, monkeypatch):
    monkeypatch.setattr(hashing, "_SETTLED_SECONDS", -1)
    root = write_noise(tmp_path / "data", {"a": 3})
    expected = read_class_folders(root).photos
    execute(cache_folder() / "tables/hashes.sqlite", "UPDATE entries SET sha256 = 'abc'")
    assert read_class_folders(root).photos == expected


VALUES = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(-(2**63), 2**63 - 1),
    st.floats(allow_nan=False),
    st.text(),
    st.binary(),
)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(key=st.text() | st.binary(), first=VALUES, second=VALUES)
def test_every_kind_of_value_passes_its_checksum(key, first, second):
    table = CacheTable("values", ["first", "second"])
    table.put([(key, first, second)])
    assert table.get([key], "second", "first") == [(second, first)]


@pytest.mark.parametrize("settled_seconds", [-1, 3], ids=["an old file", "a new file"])
@pytest.mark.parametrize("when", ["before decoding", "during decoding"])
def test_a_photo_that_changes_while_it_is_read_leaves_no_wrong_pixels(
    when, settled_seconds, tmp_path, monkeypatch
):
    def blacken():
        save(changing.path, np.zeros((9, 9, 3), np.uint8))

    def preprocess_while_changing(path, preprocessing):
        if path == changing.path:
            blacken()
        return preprocess(path, preprocessing)

    monkeypatch.setattr(hashing, "_SETTLED_SECONDS", settled_seconds)
    root = write_noise(tmp_path / "data", {"a": 3})
    changing, *others = read_class_folders(root).photos
    original = changing.path.read_bytes()
    with monkeypatch.context() as patch:
        if when == "before decoding":
            blacken()
        else:
            patch.setattr(cache_module, "preprocess", preprocess_while_changing)
        failures = PixelCache(RULE).add([changing, *others])
    assert failures == {changing.sha256: "it changed while it was being read"}
    changing.path.write_bytes(original)
    assert_pixels_are_right([changing, *others])


def write_checkpoint(path, content=b"weights" * 100):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(zipfile.ZipInfo("data.pkl"), content)


def test_weights_are_downloaded_again_only_when_they_have_changed():
    def download(path):
        downloads.append(path)
        write_checkpoint(path)

    downloads = []
    path = cached_weights("yolov8n.pt", download)
    intact = path.read_bytes()
    assert (cached_weights("yolov8n.pt", download), len(downloads)) == (path, 1)
    write_checkpoint(path, b"other weights")
    assert cached_weights("yolov8n.pt", download).read_bytes() == intact


@pytest.mark.parametrize("is_damaged", [False, True])
def test_an_earlier_releases_weights_are_kept_if_they_are_intact(is_damaged):
    path = cache_folder() / "ultralytics" / "yolov8n.pt"
    path.parent.mkdir()
    write_checkpoint(path)
    if is_damaged:
        path.write_bytes(path.read_bytes().replace(b"weights", b"damaged", 1))
    cached_weights("yolov8n.pt", lambda target: Path(target).write_text("downloaded"))
    assert (path.read_bytes() == b"downloaded") == is_damaged
