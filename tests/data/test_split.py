import hashlib
import shutil
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgecnn.data.folders import read_class_folders
from edgecnn.data.photos import Dataset, Photo
from edgecnn.data.split import side_of, split_dataset
from edgecnn.runtime.errors import InputError
from tests.support import write_noise


def sides(root):
    dataset = split_dataset(read_class_folders(root), 0.15, 0.15)
    return {photo.path.relative_to(root).as_posix(): photo.split for photo in dataset.photos}


def folder_sides(root):
    found = {}
    for path, split in sides(root).items():
        found.setdefault(path.split("/")[0], set()).add(split)
    return found


def made_up(numbers, classes="ab"):
    hashes = [hashlib.sha256(str(number).encode()).hexdigest() for number in numbers]
    photos = [Photo(h, Path(h), classes[n % len(classes)], None) for n, h in enumerate(hashes)]
    return Dataset(Path(), tuple(classes), tuple(photos))


@given(st.integers(0, 10**6), st.integers(1, 200), st.sampled_from(["ab", "abc"]))
def test_adding_photos_or_a_class_moves_no_photo(first, added, classes):
    before = split_dataset(made_up(range(first, first + 200)), 0.15, 0.15)
    after = split_dataset(made_up(range(first - added, first + 200), classes), 0.15, 0.15)
    assert {(p.sha256, p.split) for p in before.photos} < {
        (p.sha256, p.split) for p in after.photos
    }


def test_shares_follow_the_fractions():
    shares = Counter(side_of(photo.sha256, 0.1, 0.2) for photo in made_up(range(5000)).photos)
    assert shares["val"] == pytest.approx(500, rel=0.15)
    assert shares["test"] == pytest.approx(1000, rel=0.1)


def test_exact_copies_stay_together_even_across_classes(tmp_path, caplog):
    root = write_noise(tmp_path / "data", {"a": 40, "b": 40})
    shutil.copytree(root / "a", root / "a" / "again")
    shutil.copy(root / "a" / "0-0.bmp", root / "b" / "stray.bmp")
    found = sides(root)
    assert all(found[f"a/0-{n}.bmp"] == found[f"a/again/0-{n}.bmp"] for n in range(40))
    assert found["b/stray.bmp"] == found["a/0-0.bmp"]
    assert "b/stray.bmp" in caplog.text


@pytest.mark.parametrize(
    "expected",
    [
        {"train": {"train"}, "val": {"val"}, "test": {"test"}},
        {"train": {"train", "val"}, "val": {"test"}},
        {"Train": {"train", "val"}, "Test": {"test"}},
        {"train": {"train", "val", "test"}},
    ],
)
def test_the_users_own_splits(expected, tmp_path):
    counts = {f"{folder}/{label}": 30 for folder in expected for label in "ab"}
    assert folder_sides(write_noise(tmp_path / "data", counts)) == expected


def test_a_training_copy_of_a_test_photo_is_left_out(tmp_path):
    root = write_noise(tmp_path / "data", {"train/a": 30, "train/b": 30, "test/a": 3, "test/b": 3})
    shutil.copy(root / "test/a/0-0.bmp", root / "train/a/leak.bmp")
    found = sides(root)
    assert found["test/a/0-0.bmp"] == "test"
    assert "train/a/leak.bmp" not in found


def test_train_can_be_a_class(tmp_path):
    root = write_noise(tmp_path / "data", {"bus": 2, "train": 2})
    assert read_class_folders(root).classes == ("bus", "train")


def test_hidden_files_and_link_loops_are_passed_over(tmp_path):
    root = write_noise(tmp_path / "data", {"a": 2, "b": 2, ".git": 1, "__MACOSX": 1, "a/.cache": 1})
    (root / "a" / "Thumbs.db").write_text("")
    (root / "a" / "loop").symlink_to(root)
    assert Counter(photo.label for photo in read_class_folders(root).photos) == {"a": 2, "b": 2}


@pytest.mark.parametrize(
    ("counts", "message"),
    [
        ({".": 0}, "is empty"),
        ({".": 5}, "no class folders"),
        ({"a": 30}, "only one class"),
        ({"a": 30, "rare": 2}, "'rare' is too small to split, with 2"),
        ({"a": 30, "b": 30, "void": 0}, "'void' is too small"),
        ({"train/a": 30, "train/b": 30, "test/c": 5}, "'c' is too small"),
        ({"test/a": 30, "test/b": 30}, "no training photos"),
        ({"train": 30, "test": 30}, "hold no class folders"),
        ({"train/a": 30, "holdout/a": 30}, "a split or a class"),
        ({"training_set/a": 9, "test_set/a": 9}, "look like splits"),
        ({"train/a": 9, "val/a": 9, "valid/a": 9}, "both the val split"),
    ],
)
def test_what_cannot_be_trained_is_refused(counts, message, tmp_path):
    with pytest.raises(InputError, match=message):
        sides(write_noise(tmp_path / "data", counts))
