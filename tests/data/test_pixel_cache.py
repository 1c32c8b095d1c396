import os
import time
from collections import Counter

import numpy as np
import pytest

from edgecnn.data import hashing
from edgecnn.data import pixel_cache as cache_module
from edgecnn.data.pixel_cache import PixelCache
from edgecnn.data.readers.folders import read_class_folders
from edgecnn.data.samples import keep_readable
from edgecnn.runtime.card import Preprocessing
from edgecnn.runtime.preprocessing import preprocess
from edgecnn.storage import file_sha256
from tests.support import labelled, save, write_noise


@pytest.fixture(autouse=True)
def _empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def test_each_photo_is_decoded_once(tmp_path, monkeypatch):
    decoded = []
    monkeypatch.setattr(
        cache_module,
        "preprocess",
        lambda path, preprocessing: decoded.append(path) or preprocess(path, preprocessing),
    )
    for seed in (0, 1):
        root = write_noise(tmp_path / "data", {"a": 3, "b": 3}, seed)
        PixelCache(Preprocessing(4, 4)).add(read_class_folders(root).photos)
    assert len(decoded) == len(set(decoded)) == 12


def test_the_cache_and_the_runtime_give_the_same_pixels(tmp_path):
    checkerboard = (np.indices((301, 403, 3))[:2].sum(axis=0) % 2 * 255).astype(np.uint8)
    path = save(tmp_path / "data" / "a" / "board.png", checkerboard)
    [photo] = read_class_folders(tmp_path / "data").photos
    for preprocessing in (Preprocessing(160, 160), Preprocessing(160, 160, "pad")):
        cache = PixelCache(preprocessing)
        cache.add([photo])
        assert np.array_equal(cache.read([photo.sha256])[0], preprocess(path, preprocessing))
        assert np.array_equal(
            cache.read([photo.sha256])[0], preprocess(checkerboard, preprocessing)
        )


def test_unreadable_files_are_named_and_skipped(tmp_path, caplog):
    root = write_noise(tmp_path / "data", {"a": 2})
    (root / "a" / "empty.jpg").write_bytes(b"")
    (root / "a" / "gone.jpg").symlink_to("nowhere")
    dataset = keep_readable(read_class_folders(root), PixelCache(Preprocessing(4, 4)))
    assert len(dataset.photos) == 2
    assert {file.path for file in dataset.skipped} == {"a/empty.jpg", "a/gone.jpg"}
    assert "empty.jpg" in caplog.text


def test_a_balanced_sample_is_shuffled_and_covers_every_class():
    samples = labelled([0] * 500 + [1] * 100 + [2] * 4, 3)
    targets = samples.balanced_sample(60, seed=0).targets.tolist()
    assert Counter(targets) == {0: 28, 1: 28, 2: 4}
    assert targets != sorted(targets)
    assert set(samples.balanced_sample(1, seed=0).targets) == {0, 1, 2}


def test_a_file_that_changes_behind_its_old_date_and_size_is_read_again(tmp_path, monkeypatch):
    monkeypatch.setattr(hashing, "_SETTLED_SECONDS", -1)
    root, reads = write_noise(tmp_path / "data", {"a": 1}), []
    monkeypatch.setattr(
        hashing, "file_sha256", lambda path: reads.append(path) or file_sha256(path)
    )
    [first], [again] = (read_class_folders(root).photos for _ in range(2))
    assert (first, len(reads)) == (again, 1)

    before = first.path.stat()
    time.sleep(0.02)
    first.path.write_bytes(first.path.read_bytes()[:-3] + b"new")
    os.utime(first.path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert read_class_folders(root).photos[0].sha256 == file_sha256(first.path) != first.sha256
