import re
import shutil
from html import escape
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw

from edgecnn.data.readers.formats import read_classes
from edgecnn.data.scan import Scan
from edgecnn.runtime.errors import InputError
from edgecnn.workflows.audit import audit
from tests.support import edgecnn, in_chromium, save, scene, snapshot, write_noise, write_scenes

MARKUP = "<img src=x onerror=alert(1)> [red]"


@pytest.mark.slow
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
    assert {source.partition(";")[0] for source in sources if source[0] != "#"} == {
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
    # Every item lies on the same white board. About 50 were shot twice from nearly one place.
    assert sum(map(len, result.findings["near_copies"])) < 120


def test_a_class_of_blanks_or_drawings_has_no_outliers(tmp_path):
    root = write_scenes(tmp_path / "data", {"animal": 6})
    for number in range(6):
        save(root / "night" / f"{number}.png", np.full((60, 80, 3), number, np.uint8))
    assert not Scan.of(read_classes(root)).outliers
