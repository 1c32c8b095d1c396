import csv
import shutil
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageEnhance, ImageOps

from edgecnn.data.dedup import signature_search, verify
from edgecnn.data.readers.formats import read_classes
from edgecnn.data.scan import Scan
from edgecnn.tasks import task_of
from tests.support import save, scene
from train.duplicates_benchmark import EDITS, watermarked


def copy_sets(root):
    scan = Scan.of(task_of(root).read_labels(root))
    return {frozenset(photo.path.stem for photo in files) for files in scan.duplicates}


def test_real_photos_are_recognised_after_the_usual_changes(shared_data, tmp_path):
    changes = {
        "saved": lambda photo: photo,
        "halved": lambda photo: photo.reduce(2),
        "darker": lambda photo: ImageEnhance.Brightness(photo).enhance(0.8),
        "shifted": lambda photo: photo.crop((6, 4, *photo.size)),
        "mirrored": ImageOps.mirror,
    }
    folder = tmp_path / "data" / "animals"
    folder.mkdir(parents=True)
    for number, path in enumerate(sorted(shared_data.glob("animals10/*/*"))[::100]):
        shutil.copy(path, folder / f"{number}-original")
        with Image.open(path) as photo:
            for name, change in changes.items():
                change(photo.convert("RGB")).save(folder / f"{number}-{name}.jpg", quality=60)
    assert copy_sets(folder.parent) == {
        frozenset(f"{number}-{name}" for name in ("original", *changes)) for number in range(30)
    }


@pytest.mark.parametrize("background", [scene(0, (320, 240)), Image.new("RGB", (320, 240), "grey")])
def test_parts_on_one_background_differ_and_a_second_shot_of_one_does_not(background, tmp_path):
    rng = np.random.default_rng(0)
    parts = [(x, sides, c) for x in (150, 158) for sides in (3, 4, 40) for c in ("white", "red")]
    for number, (x, sides, colour) in enumerate([*parts, parts[0]]):
        shot = background.copy()
        ImageDraw.Draw(shot).regular_polygon((x, 120, 14), sides, fill=colour)
        noisy = (np.asarray(shot) + rng.normal(0, 2, (240, 320, 3))).clip(0, 255)
        save(tmp_path / "data" / "parts" / f"{number}.jpg", noisy.astype(np.uint8))
    assert copy_sets(tmp_path / "data") == {frozenset({"0", "12"})}


def test_a_mirror_image_in_another_class_is_no_copy(tmp_path):
    save(tmp_path / "data/left/l.png", np.asarray(scene(0)))
    save(tmp_path / "data/right/r.png", np.asarray(ImageOps.mirror(scene(0))))
    scene(0).save(tmp_path / "data/left/again.jpg")
    assert copy_sets(tmp_path / "data") == {frozenset({"l", "again"})}


def test_photos_that_all_look_alike_cost_a_few_comparisons_each(tmp_path, monkeypatch):
    compared = []
    monkeypatch.setattr(signature_search, "_LEAF_SIZE", 40)
    monkeypatch.setattr(verify, "same_picture", lambda *pair, **_: compared.append(pair))
    for number in range(300):
        pixels = np.array(scene(1, (32, 32)))
        pixels[number // 30, number % 30] = 0
        save(tmp_path / "data" / "a" / f"{number}.bmp", pixels)
    assert not copy_sets(tmp_path / "data")
    assert 100 < len(compared) <= 2 * signature_search._TREES * 300


def test_edited_copies_of_real_photos_are_found_and_no_others(shared_data, tmp_path):
    folder = tmp_path / "data" / "animals"
    folder.mkdir(parents=True)
    paths = sorted(shared_data.glob("animals10/*/*"))[::30]
    for number, (path, edit) in enumerate(zip(paths, [*EDITS.values()] * 10, strict=True)):
        shutil.copy(path, folder / f"{number}-original")
        with Image.open(path) as photo:
            edit(photo.convert("RGB")).save(folder / f"{number}-edited.jpg")
    sets = copy_sets(folder.parent)
    assert sets <= {frozenset({f"{n}-original", f"{n}-edited"}) for n in range(100)}
    assert len(sets) > 95


def test_a_tile_is_recognised_at_other_exposures(shared_data):
    scan = Scan.of(read_classes(shared_data / "tiles/photos"))
    set_of = {p.path.name: number for number, files in enumerate(scan.duplicates) for p in files}
    tiles = defaultdict(set)
    with (shared_data / "tiles/good-or-defect.csv").open() as file:
        for row in csv.DictReader(file):
            name = Path(row["path"]).name
            tiles[row["group"]].add(set_of.get(name, name))
    # The groups are model-labelled from the file numbers, and a few hold two tiles.
    assert sum(len(sets) == 1 for sets in tiles.values()) > 0.95 * len(tiles)
    assert max(map(len, scan.duplicates)) < 20


def test_roboflows_versions_of_a_photo_go_together_however_unlike(tmp_path):
    for number in range(6):
        name = f"source{number // 3}_jpg.rf.{number:032x}.jpg"
        save(tmp_path / "data/a" / name, np.asarray(scene(number)))
    sources = [{name.partition("_")[0] for name in names} for names in copy_sets(tmp_path / "data")]
    assert sorted(sources, key=min) == [{"source0"}, {"source1"}]


def with_part(background, x, sides):
    shot = background.copy()
    ImageDraw.Draw(shot).regular_polygon((x, 120, 16), sides, fill="black")
    return np.asarray(shot)


def test_photos_whose_boxes_differ_are_no_copies(tmp_path):
    root = tmp_path / "data"
    for number, (split, sides) in enumerate([("train", 4), ("val", 5)]):
        save(root / split / f"images/{split}.png", with_part(scene(0, (640, 480)), 160, sides))
        (root / split / "labels").mkdir()
        (root / split / f"labels/{split}.txt").write_text(f"{number} 0.25 0.25 0.05 0.07")
    (root / "data.yaml").write_text("train: train/images\nval: val/images\nnames: [nut, bolt]")
    assert not copy_sets(root)


def test_across_the_users_splits_a_watermark_is_a_copy_and_a_cameras_frames_are_not(tmp_path):
    root = tmp_path / "data"
    for number, split in enumerate(["train", "train", "train", "test", "test"]):
        frame = with_part(scene(0, (320, 240)), 60 + 50 * number, 4)
        save(root / split / f"a/{split}-{number}.png", frame)
    save(root / "train/a/plain.png", np.asarray(scene(1, (320, 240))))
    save(root / "test/a/marked.png", np.asarray(watermarked(scene(1, (320, 240)))))
    crossing = [names for names in copy_sets(root) if len({n.split("-")[0] for n in names}) > 1]
    assert crossing == [{"plain", "marked"}]


def test_a_part_that_moved_by_one_square_of_a_grid_is_no_copy(tmp_path):
    root = tmp_path / "data"
    cell = np.asarray(scene(0, (80, 80)))
    for split, x in ("train", 200), ("val", 280):
        frame = with_part(Image.fromarray(np.tile(cell, (6, 8, 1))), x, 4)
        save(root / split / f"images/{split}.png", frame)
        (root / split / "labels").mkdir()
        (root / split / f"labels/{split}.txt").write_text(f"0 {x / 640} 0.25 0.05 0.07")
    (root / "data.yaml").write_text("train: train/images\nval: val/images\nnames: [nut]")
    assert not copy_sets(root)
