"""A model file that was copied out of its run is not scored on the photos that it has seen."""

import hashlib
import shutil
import tarfile
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
from PIL import Image

from edgecnn.benchmark.limits import Limits
from edgecnn.data.photos import Dataset, Photo
from edgecnn.data.scan import Scan
from edgecnn.data.split.exclusions import LeftOut
from edgecnn.leakage.bloom import BloomFilter
from edgecnn.leakage.hash_range import HashRange
from edgecnn.leakage.held_out import held_out_photos, seen_by_file
from edgecnn.leakage.seen_photos import SeenPhotos, stored_bytes
from edgecnn.runs.folder import FLOAT_FILE, INT8_FILE, Run
from edgecnn.runs.model_files import find_model_files
from edgecnn.runs.records import ManifestEntry
from edgecnn.runtime.card import ModelCard, Preprocessing, attach_card, card_text, read_card
from edgecnn.runtime.errors import InputError
from edgecnn.settings import TrainSettings
from edgecnn.storage import write_record
from edgecnn.tasks.statistics import binomial_cdf
from edgecnn.workflows.bench import bench
from edgecnn.workflows.import_model import import_model
from tests.support import ROOT, write_corner_photos

CARD = ModelCard(("a", "b"), Preprocessing(8, 8))


@pytest.fixture
def no_near_duplicates(monkeypatch):
    """For photos that are only hashes, and have no file to decode."""
    monkeypatch.setattr(Scan, "of", lambda _: SimpleNamespace(near_duplicates=[]))


def hashes_of(name, count):
    return frozenset(hashlib.sha256(f"{name}{n}".encode()).hexdigest() for n in range(count))


def dataset_of(hashes):
    return Dataset(Path(), CARD.labels, tuple(Photo(h, Path(h), "a", None) for h in hashes))


def stored(seen, model_bytes):
    return read_card(attach_card(b"", seen.added_to(CARD, model_bytes)), "file")


def copy_photos(entries, source, target):
    for entry in entries:
        (target / entry.label).mkdir(parents=True, exist_ok=True)
        shutil.copy(source / entry.path, target / entry.label)
    return target


def test_the_stored_bits_keep_their_meaning():
    """As docs/formats.md describes them, since files outlive releases."""
    words = hashlib.shake_128(b"a photo").digest(4 * 14)
    positions = {int.from_bytes(words[at : at + 4], "big") % 64 for at in range(0, 56, 4)}
    bits = sum(1 << (63 - position) for position in positions).to_bytes(8, "big")
    assert BloomFilter.of(["a photo"], 8) == BloomFilter(bits, 14)


@pytest.mark.parametrize(
    ("count", "model_bytes", "most_dropped"),
    [(1, 3_000, 0), (200, 3_000, 0.01), (5_000, 2_000_000, 0.001), (40_000, 80_000, 0.85)],
)
@pytest.mark.usefixtures("no_near_duplicates")
def test_every_training_photo_is_recognised_within_the_size_limit(count, model_bytes, most_dropped):
    training, test, new = hashes_of("train", count), hashes_of("test", 500), hashes_of("new", 2000)
    card = stored(SeenPhotos(training, test, frozenset(), None, True), model_bytes)
    assert seen_by_file(card, "file", dataset_of(training)) == training
    assert seen_by_file(card, "file", dataset_of(test)) == set()
    assert min(training) in seen_by_file(card, "file", dataset_of(test | {min(training)}))
    assert len(seen_by_file(card, "file", dataset_of(new))) <= most_dropped * len(new)
    estimate = stored_bytes(count, model_bytes)
    assert estimate <= max(400, 0.05 * model_bytes)
    assert 0 < len(card_text(card)) - len(card_text(CARD)) - estimate < 120


@pytest.mark.usefixtures("no_near_duplicates")
def test_a_new_photo_of_a_training_group_is_recognised():
    groups = frozenset({"north"})
    card = stored(SeenPhotos(hashes_of("train", 50), frozenset(), groups, "^(.+?)_", True), 9_000)
    photos = tuple(Photo(site, Path(f"{site}_9.jpg"), "a", None) for site in ("north", "south"))
    dataset = Dataset(Path(), CARD.labels, photos, columns={"subfolder": {}})
    assert seen_by_file(card, "file", dataset) == {"north"}


def test_what_earlier_runs_saw_and_what_was_left_out_are_recorded(run):
    manifest = run.manifest()
    changed = replace(
        manifest,
        inherited=(ManifestEntry("the teacher's", "", "2", "val"),),
        unlabelled=(ManifestEntry("the encoder's", "", "", "train"),),
        left_out=(LeftOut("a copy", "", ""), LeftOut(manifest.in_split("test")[0].sha256, "", "")),
    )
    write_record(run.manifest_file, changed)
    trained_on = {
        entry.sha256 for entry in (*manifest.in_split("train"), *manifest.in_split("val"))
    }
    assert SeenPhotos.of(run).hashes == trained_on | {"the teacher's", "the encoder's", "a copy"}


def test_a_damaged_record_is_refused():
    record = {"complete": True, "test": "", "photos": {"hashes": 0, "bits": "AAAA"}}
    with pytest.raises(InputError, match="damaged"):
        seen_by_file(replace(CARD, provenance={"seen": record}), "file", dataset_of(["0"]))


@pytest.mark.parametrize("name", [FLOAT_FILE, INT8_FILE])
def test_a_copied_file_refuses_any_few_of_its_photos(name, exported, photos, tmp_path):
    alone, manifest = Path(shutil.copy(exported.path / name, tmp_path)), exported.manifest()
    few = {e.label: e for e in manifest.in_split("train")} | {"val": manifest.in_split("val")[-1]}
    folder = copy_photos(few.values(), photos, tmp_path / "few")
    with pytest.raises(InputError, match="may have been used to train"):
        bench([alone], data=folder, limits=Limits(0.5))
    write_corner_photos(folder, per_class=2, seed=5)
    scored = held_out_photos(find_model_files([alone]), folder).photos
    assert [photo.path.name[:2] for photo in scored] == ["5-"] * 8


def test_a_copied_file_leaves_out_a_near_duplicate_beside_its_original(exported, photos, tmp_path):
    alone, entry = Path(shutil.copy(exported.path / INT8_FILE, ".")), exported.manifest().seen[0]
    folder = copy_photos([entry], photos, write_corner_photos(tmp_path / "new", 2, seed=5))
    with Image.open(photos / entry.path) as photo:
        photo.save(folder / entry.label / "again.png")
    assert len(held_out_photos(find_model_files([alone]), folder).photos) == 8


def test_an_imported_file_is_not_tested_on_its_training_photos(exported, photos):
    alone = Path(shutil.copy(exported.path / FLOAT_FILE, "."))
    run = Run(
        import_model(alone, photos, settings=TrainSettings(test_fraction=0.4), out=Path("again"))
    )
    tested, seen = set(run.baseline().answers), {e.sha256 for e in exported.manifest().seen}
    assert tested == {entry.sha256 for entry in run.manifest().in_split("test")}
    assert tested
    assert not tested & seen
    assert seen <= SeenPhotos.of(run).hashes


@pytest.mark.parametrize(("count", "message"), [(99, "Every photo"), (1, "cannot rule out")])
def test_an_old_file_does_not_pass_on_its_training_photos(count, message, tmp_path):
    with tarfile.open(ROOT / "tests/released/0.3.0.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    photos, run = write_corner_photos(tmp_path / "photos", per_class=30), Run(tmp_path / "run")
    alone = Path(shutil.copy(run.path / INT8_FILE, tmp_path))
    [model_file] = find_model_files([alone])
    known = HashRange.read(model_file.model.card).trained_on
    others = [e for e in run.manifest().in_split("train") if not e.sha256.startswith(known)]
    for label in run.record().classes:
        copy_photos([e for e in others if e.label == label][:count], photos, tmp_path / "part")
    with pytest.raises(InputError, match=message):
        bench([alone], data="part", limits=Limits(0.5))
    assert len(held_out_photos([model_file], photos).photos) == len(run.manifest().in_split("test"))


def test_an_old_file_seldom_suspects_new_photos():
    folders = [hashes_of(f"folder {number} ", 100) for number in range(300)]
    assert sum(bool(HashRange(0.15, (), ()).suspects(folder)) for folder in folders) <= 6
    assert binomial_cdf(1, 4, 0.5) == pytest.approx(5 / 16)
