import hashlib
import shutil
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.cluster.hierarchy import DisjointSet

from edgecnn.data.photos import BOXED, SPLITS, Box, Dataset, Photo
from edgecnn.data.readers.folders import read_class_folders
from edgecnn.data.scan import Scan
from edgecnn.data.split.groups import with_groups
from edgecnn.data.split.splitter import split_dataset
from edgecnn.data.split.stratify import SplitFractions
from edgecnn.runtime.card import DETECTION
from edgecnn.runtime.errors import InputError
from tests.support import scene, write_noise, write_scenes

FRACTIONS = SplitFractions(0.15, 0.15)


def split_folder(root, group_by=None):
    return split_dataset(Scan.of(with_groups(read_class_folders(root), group_by)[0]), FRACTIONS, {})


def splits_by_path(root, group_by=None):
    dataset = split_folder(root, group_by).dataset
    return {dataset.name_of(photo.path): photo.split for photo in dataset.photos}


def folder_splits(root):
    splits = {}
    for path, split in splits_by_path(root).items():
        splits.setdefault(path.split("/")[0], set()).add(split)
    return splits


def digest(number):
    return hashlib.sha256(str(number).encode()).hexdigest()


class Linked(Scan):
    """Photos 0 to `count` - 1, without pixels. `links` says which pairs are near-duplicates."""

    def __init__(self, count, links=(), sites=None, labels="ab" * 200):
        photos = tuple(
            Photo(digest(n), Path(str(n)), labels[n], None, sites and f"site{n // 2 % sites}")
            for n in range(count)
        )
        dataset = Dataset(Path(), tuple(sorted(set(labels))), photos)
        vars(self).update(dataset=dataset, links=links, outliers={})
        vars(self).update(fingerprints=dict.fromkeys(photo.sha256 for photo in photos))

    def near_duplicates_among(self, hashes):
        sets = DisjointSet(hashes)
        for pair in ([digest(n) for n in link] for link in self.links):
            if all(sha256 in hashes for sha256 in pair):
                sets.merge(*pair)
        return [sorted(members) for members in sets.subsets() if len(members) > 1]


def splits_by_hash(split_result):
    return {photo.sha256: photo.split for photo in split_result.dataset.photos}


@given(st.integers(1, 200))
def test_without_history_each_new_photo_moves_at_most_two_others(added):
    before, after = (
        splits_by_hash(split_dataset(Linked(n), FRACTIONS, {})) for n in (200, 200 + added)
    )
    assert len(before.items() - after.items()) <= 2 * added


def class_splits(split_result):
    return Counter((photo.label, photo.split) for photo in split_result.dataset.photos)


@given(st.lists(st.integers(5, 120), min_size=2, max_size=8))
def test_every_class_gives_its_share_to_every_split(sizes):
    labels = [f"class {number}" for number, size in enumerate(sizes) for _ in range(size)]
    counts = class_splits(split_dataset(Linked(len(labels), labels=labels), FRACTIONS, {}))
    for number, size in enumerate(sizes):
        for split in ("val", "test"):
            assert counts[f"class {number}", split] == max(1, round(0.15 * size))


@given(st.lists(st.integers(2, 6), min_size=3, max_size=12))
def test_three_sets_of_copies_put_a_class_in_every_split(sizes):
    starts = np.cumsum([0, *sizes])
    links = [(n, n + 1) for n in range(starts[-1] - 1) if n + 1 not in starts]
    labels = ["rare"] * starts[-1] + ["common"] * 50
    split_result = split_dataset(Linked(len(labels), links, labels=labels), FRACTIONS, {})
    assert len(class_splits(split_result)) == 6
    assert not split_result.left_out


def test_new_photos_make_up_what_an_old_split_lacks():
    before = dict.fromkeys(map(digest, range(100)), "train")
    split_result = split_dataset(Linked(200), FRACTIONS, before)
    assert before.items() <= splits_by_hash(split_result).items()
    assert class_splits(split_result)["a", "test"] == class_splits(split_result)["b", "val"] == 15


def test_what_an_encoder_has_seen_is_not_chosen_for_the_test():
    seen = {digest(number) for number in range(150)}
    split_result = split_dataset(Linked(200), FRACTIONS, {}, seen)
    assert len({photo.sha256 for photo in split_result.dataset.in_split("test")} - seen) == 30


def test_copies_merge_their_groups_and_none_is_dropped():
    links = [(2 * site, 2 * site + 2) for site in range(0, 20, 2)]
    split_result = split_dataset(Linked(200, links, sites=20), FRACTIONS, {})
    assert not split_result.left_out
    site_splits = {photo.group: photo.split for photo in split_result.dataset.photos}
    assert all(site_splits[f"site{n}"] == site_splits[f"site{n + 1}"] for n in range(0, 20, 2))


def test_copies_that_would_merge_every_group_are_left_out_instead():
    links = [(0, 2 * site) for site in range(1, 10)]
    split_result = split_dataset(Linked(200, links, sites=10), FRACTIONS, {})
    assert set(split_result.left_out.values()) == {"leak"}
    assert len({(photo.group, photo.split) for photo in split_result.dataset.photos}) == 10
    assert len(class_splits(split_result)) == 6


def test_a_rare_class_of_boxes_is_in_every_split():
    scan = Linked(100, labels=[BOXED] * 100)
    photos = tuple(
        replace(photo, boxes=tuple(Box(name, (0, 0, 1, 1)) for name in "ab"[: 1 + (number < 3)]))
        for number, photo in enumerate(scan.dataset.photos)
    )
    vars(scan).update(dataset=Dataset(Path(), ("a", "b"), photos, task=DETECTION))
    dataset = split_dataset(scan, FRACTIONS, {}).dataset
    assert all(dataset.classes_present(split) == {"a", "b"} for split in SPLITS)
    assert len(dataset.in_split("test")) == 15


@given(
    st.lists(st.tuples(st.integers(0, 299), st.integers(0, 299)), max_size=120),
    st.sampled_from([None, 5, 40]),
)
def test_as_data_grows_old_photos_keep_their_split_and_no_link_crosses(links, sites):
    before = splits_by_hash(split_dataset(Linked(200, links, sites), FRACTIONS, {}))
    split_result = split_dataset(Linked(300, links, sites), FRACTIONS, before)
    after = splits_by_hash(split_result)
    assert before.items() <= after.items()
    assert len(after) + len(split_result.left_out) == 300
    for pair in links:
        assert len({after[h] for h in map(digest, pair) if h in after}) <= 1
    assert len({(p.group, p.split) for p in split_result.dataset.photos}) == (sites or 3)


def test_a_new_photo_that_bridges_two_splits_is_dropped():
    before = splits_by_hash(split_dataset(Linked(200), FRACTIONS, {}))
    held, trained = (
        next(n for n in range(200) if before[digest(n)] == s) for s in ("test", "train")
    )
    split_result = split_dataset(Linked(202, [(held, 200), (200, trained)]), FRACTIONS, before)
    assert {photo.path.name: why for photo, why in split_result.left_out.items()} == {
        "200": "bridge"
    }
    assert (
        splits_by_hash(split_dataset(Linked(201, [(held, 200)]), FRACTIONS, before))[digest(200)]
        == "test"
    )


@pytest.mark.parametrize("sites", range(3, 12))
def test_a_handful_of_sites_still_fills_every_split(sites):
    split_result = split_dataset(Linked(30 * sites, sites=sites), FRACTIONS, {})
    assert {photo.split for photo in split_result.dataset.photos} == {"train", "val", "test"}
    assert not split_result.notes


def test_two_sites_are_too_few():
    with pytest.raises(InputError, match="There are 2 groups"):
        split_dataset(Linked(100, sites=2), FRACTIONS, {})


@pytest.mark.parametrize("group_by", ["subfolder", r"^(\d+)-"])
def test_a_site_stays_together_across_classes(group_by, tmp_path):
    for site in range(8):
        write_noise(tmp_path / "data", {f"a/Site {site}/day": 4, f"b/site {site}": 4}, seed=site)
    splits = splits_by_path(tmp_path / "data", group_by)
    assert len(splits) == 64
    assert len({(path.split("/")[1].lower(), split) for path, split in splits.items()}) == 8


@pytest.mark.parametrize(
    ("group_by", "message"),
    [("site", "Give 'subfolder'"), ("(x", "not a regular"), ("(x)", "no photo in a group")],
)
def test_a_rule_that_groups_nothing_is_refused(group_by, message, tmp_path):
    with pytest.raises(InputError, match=message):
        splits_by_path(write_noise(tmp_path / "data", {"a": 9, "b": 9}), group_by)


def test_near_duplicates_stay_in_one_split(tmp_path):
    root = write_scenes(tmp_path / "data", {"a": 20, "b": 20})
    for number in range(20):
        scene([0, 0, number]).resize((120, 90)).save(root / f"a/small-{number}.jpg")
    splits = splits_by_path(root)
    assert all(splits[f"a/0-{n}.png"] == splits[f"a/small-{n}.jpg"] for n in range(20))


def test_shares_follow_the_fractions():
    shares = Counter(
        SplitFractions(0.1, 0.2).split_by_hash(digest(number)) for number in range(5000)
    )
    assert shares["val"] == pytest.approx(500, rel=0.15)
    assert shares["test"] == pytest.approx(1000, rel=0.1)


def test_one_of_each_exact_copy_is_kept_and_none_with_two_labels(tmp_path):
    root = write_noise(tmp_path / "data", {"a": 40, "b": 40})
    shutil.copytree(root / "a", tmp_path / "again")
    shutil.move(tmp_path / "again", root / "a")
    shutil.copy(root / "a" / "0-0.bmp", root / "b" / "stray.bmp")
    split_result = split_folder(root)
    assert Counter(split_result.left_out.values()) == {"conflict": 3, "repeat": 39}
    assert len({photo.sha256 for photo in split_result.dataset.photos}) == 79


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
    assert folder_splits(write_noise(tmp_path / "data", counts)) == expected


def test_an_official_test_split_is_kept_whole_and_its_training_copies_go(tmp_path):
    counts = {"train/a": 30, "train/b": 30, "test/a": 3, "test/b": 3}
    root = write_scenes(tmp_path / "data", counts)
    for copy in ("train/a/exact.png", "test/b/conflict.png"):
        shutil.copy(root / "test/a/0-0.png", root / copy)
    scene([0, 2, 1]).save(root / "train/a/near.jpg", quality=50)
    splits = splits_by_path(root)
    assert Counter(splits.values())["test"] == 7
    assert len(splits) == 67
    assert not {"train/a/exact.png", "train/a/near.jpg"} & splits.keys()


def test_a_stray_copy_of_a_test_photo_costs_no_old_photo(tmp_path):
    root = tmp_path / "data"
    for site in range(6):
        write_noise(root, {f"boots/{site}": 4, f"trainers/{site}": 4}, seed=site)
    before = split_folder(root, "subfolder").dataset
    earlier = {photo.sha256: photo.split for photo in before.photos}
    for photo in before.in_split("train")[:8]:
        shutil.copy(
            before.in_split("test")[0].path,
            root / before.in_split("test")[0].label / photo.group / "stray.bmp",
        )
    after = split_dataset(
        Scan.of(with_groups(read_class_folders(root), "subfolder")[0]), FRACTIONS, earlier
    )
    assert after.dataset.photos == before.photos


def test_train_can_be_a_class(tmp_path):
    root = write_noise(tmp_path / "data", {"bus": 2, "train": 2})
    assert read_class_folders(root).classes == ("bus", "train")


def test_hidden_files_and_link_loops_are_passed_over(tmp_path):
    root = write_noise(tmp_path / "data", {"a": 2, "b": 2, ".git": 1, "__MACOSX": 1, "a/.cache": 1})
    (root / "a" / "Thumbs.db").write_text("")
    (root / "a" / "loop").symlink_to(root)
    (root / "a" / "itself").symlink_to("itself")
    assert Counter(photo.label for photo in read_class_folders(root).photos) == {"a": 2, "b": 2}


@pytest.mark.parametrize(
    ("counts", "message"),
    [
        ({".": 0}, "is empty"),
        ({".": 5}, "no class folders"),
        ({"a": 30}, "only one class"),
        ({"a": 30, "rare": 2}, "'rare' is too small to split, with 2"),
        ({"a": 30, "b": 30, "void": 0}, "'void' is too small"),
        ({"train/a": 30, "train/b": 30, "test/c": 5}, "Only the held-out splits have 'c'"),
        ({"train/Cat": 9, "train/b": 9, "test/cat": 5}, "'Cat', 'cat' differ only in letter case"),
        ({"test/a": 30, "test/b": 30}, "no training photos"),
        ({"train": 30, "test": 30}, "hold no class folders"),
        ({"train/a": 30, "spare/a": 30}, "a split or a class"),
        ({"train/train": 9, "test/test": 9}, "hold no class folders"),
        ({"train/a": 9, "val/a": 9, "valid/a": 9}, "both the val split"),
    ],
)
def test_what_cannot_be_trained_is_refused(counts, message, tmp_path):
    with pytest.raises(InputError, match=message):
        splits_by_path(write_noise(tmp_path / "data", counts))
