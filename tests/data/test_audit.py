import re
import shutil
from html import escape
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageEnhance, ImageOps

from edgecnn.data import copies
from edgecnn.data.sources import read_classes
from edgecnn.data.survey import Survey
from edgecnn.runtime.errors import InputError
from edgecnn.workflows.audit import audit
from tests.support import edgecnn, in_chromium, save, scene, snapshot, write_noise, write_scenes

MARKUP = "<img src=x onerror=alert(1)> [red]"


def copy_sets(root):
    survey = Survey.of(read_classes(root))
    return {frozenset(photo.path.stem for photo in files) for files in survey.copies}


def test_every_kind_of_finding_is_named_and_shown(tmp_path):
    counts = {"train/cat": 20, f"train/{MARKUP}": 20, "train/rare": 12, "test/cat": 3}
    root = write_scenes(tmp_path / "data", counts | {f"test/{MARKUP}": 3})
    cats = root / "train/cat"
    shutil.copy(cats / "0-0.png", cats / "again.png")
    shutil.copy(cats / "0-1.png", root / "train/rare/stray.png")
    scene([0, 3, 0]).save(cats / "leak.jpg")
    Image.new("RGB", (160, 120)).save(cats / "black.jpg")
    scene(9).convert("L").point(lambda grey: 255 * (grey > 150)).save(cats / "mask.png")
    card = Image.new("RGB", (160, 120), (200, 210, 220))
    ImageDraw.Draw(card).text((30, 50), "No image available", fill="navy", font_size=12)
    card.save(cats / "missing.jpg")
    (cats / "cut.jpg").write_bytes((cats / "leak.jpg").read_bytes()[:900])
    before = snapshot(root)

    result = audit(root)
    names = {k: [{Path(p).stem for p in s} for s in sets] for k, sets in result.findings.items()}
    assert names == {
        "conflicting_labels": [{"0-1", "stray"}],
        "cross_split_copies": [{"0-0", "leak"}],
        "exact_copies": [{"0-0", "again"}, {"0-1", "stray"}],
        "near_copies": [{"0-0", "leak"}],
        "not_photos": [{"black"}, {"mask"}, {"missing"}],
    }
    assert [file.path for file in result.unreadable] == ["train/cat/cut.jpg"]
    assert {Path(file.path).stem for file in result.left_out} == {
        "again", "0-1", "stray", "leak", "black", "mask",
    }  # fmt: skip
    assert "No test photo shows 'rare'" in result.notes[-1]

    printed = edgecnn("audit", ".", cwd=root).stdout
    assert all(word in printed for word in (MARKUP, "rare", "stray.png", "leak.jpg", "cut.jpg"))
    assert snapshot(root) == before
    dom = in_chromium(result.page)
    assert f">{escape(MARKUP)}</th>" in dom
    sources = re.findall(r'<\w+[^<>]* (?:src|href)="([^"]*)"', re.sub(r' title="[^"]*"', "", dom))
    assert {source.partition(";")[0] for source in sources} == {
        "data:image/jpeg", "data:image/svg+xml",
    }  # fmt: skip


def test_data_that_train_would_refuse_is_still_audited(tmp_path):
    root = write_noise(tmp_path / "data", {"Cat": 9, "cat": 9, "void": 0})
    result = audit(root)
    assert [row.photos for row in result.classes] == [9, 9, 0]
    assert ["letter case" in problem for problem in result.problems] == [True, False]
    assert "Not ready to train" in result.page.read_text()
    with pytest.raises(InputError, match="never writes"):
        audit(root, out=root / "page.html")


def test_trashnets_three_conflicting_pairs(shared_data):
    result = audit(shared_data / "trashnet")
    assert [{path.split("/")[0] for path in pair} for pair in result.findings["exact_copies"]] == [
        {"glass", "metal"}, {"glass", "plastic"}, {"glass", "plastic"},
    ]  # fmt: skip
    assert all(
        pair in result.findings["conflicting_labels"] for pair in result.findings["exact_copies"]
    )
    assert len(result.left_out) == 6
    # Every item lies on the same white board.
    assert sum(map(len, result.findings["near_copies"])) < 30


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


def test_a_class_of_blanks_or_drawings_is_not_odd(tmp_path):
    root = write_scenes(tmp_path / "data", {"animal": 6})
    for number in range(6):
        save(root / "night" / f"{number}.png", np.full((60, 80, 3), number, np.uint8))
    assert not Survey.of(read_classes(root)).oddities


def test_photos_that_all_look_alike_cost_a_few_comparisons_each(tmp_path, monkeypatch):
    compared = []
    monkeypatch.setattr(copies, "_LEAF_SIZE", 40)
    monkeypatch.setattr(copies, "same_picture", lambda *pair: compared.append(pair) and False)
    for number in range(300):
        pixels = np.array(scene(1, (32, 32)))
        pixels[number // 30, number % 30] = 0
        save(tmp_path / "data" / "a" / f"{number}.bmp", pixels)
    assert not copy_sets(tmp_path / "data")
    assert 100 < len(compared) <= copies._TREES * 300
