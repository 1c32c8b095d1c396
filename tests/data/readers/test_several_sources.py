import shutil
from pathlib import Path

import pytest

import edgecnn as api
from edgecnn.data.readers.formats import read_classes
from edgecnn.data.readers.sources import with_more_photos
from edgecnn.runs.folder import Run
from edgecnn.runs.photos import find_splits
from tests.support import edgecnn, write_corner_photos, write_noise


def test_sources_share_their_classes_and_count_a_file_once():
    first = write_noise(Path("first"), {"cat": 3, "dog": 2})
    write_noise(Path("fetched"), {"dog": 4, "emptied": 0}, seed=1)
    write_noise(Path("one class"), {"fox": 1}, seed=2)
    dataset = with_more_photos(read_classes(first), ["fetched", "one class", first.absolute()])
    assert dataset.classes == ("cat", "dog", "fox")
    assert sorted(photo.label for photo in dataset.photos) == 3 * ["cat"] + 6 * ["dog"] + ["fox"]


def test_a_further_source_adds_nothing_to_a_test_split_of_the_users():
    write_noise(Path("first"), {"train/a": 12, "train/b": 12, "test/a": 3, "test/b": 3})
    write_noise(Path("fetched"), {"a": 20}, seed=1)
    a, _ = api.audit("first", "fetched").classes
    assert (a.photos, a.sides["test"]) == (35, 3)
    with pytest.raises(api.InputError, match="inside the photo folder"):
        api.audit("first", "fetched", out="fetched/a/page.html")


def test_retraining_keeps_the_old_split_and_finds_every_photo_again(run, photos):
    fetched = write_corner_photos(Path("fetched"), per_class=10, seed=1)
    edgecnn("train", photos, fetched, "--epochs", 1, "--out", "runs/next")
    new = Run(Path("runs/next"))
    splits = {entry.sha256: entry.split for entry in new.manifest().photos}
    assert all(splits[entry.sha256] == entry.split for entry in run.manifest().photos)
    assert len(find_splits(new, None).photos) == 280

    merged = shutil.copytree(photos, "merged")
    shutil.copytree(fetched, merged, dirs_exist_ok=True)
    shutil.rmtree(fetched)
    assert len(find_splits(new, merged).photos) == 280
