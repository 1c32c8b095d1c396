"""What makes two sweeps the same one: the recipe, the photos and their split."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from edgecnn.data.readers.formats import read_classes
from edgecnn.data.split.exclusions import LeftOut
from edgecnn.data.split.splitter import limit_training_photos
from edgecnn.data.split.stratify import SplitFractions
from edgecnn.runs.photos import build_manifest
from edgecnn.runs.sweep_split import labels_and_splits, load_split, split_from_manifest, store_split
from edgecnn.runs.sweeps import SweepFolder
from edgecnn.runtime.errors import InputError
from edgecnn.settings import ExportSettings, SweepSettings, TrainSettings
from edgecnn.sweeps.identity import recipe_digest
from edgecnn.trainers.prepare import choose_splits, scan_dataset
from edgecnn.workflows.sweep import sweep
from tests.support import write_noise

SPACE = {"batch_size": [16, 32]}
TRAINING = {"model": "lenet5", "epochs": 12}
FOLDER = SweepFolder(Path("sweep"))


def identity(train=TRAINING, rules=(), export=()):
    settings = SweepSettings(space=SPACE, **dict(rules))
    return recipe_digest(TrainSettings(**train), settings, ExportSettings(**dict(export)))


def test_a_new_setting_changes_no_identity_until_it_is_given():
    class Training(TrainSettings):
        new: int = 0

    class Rules(SweepSettings):
        new: int = 0

    class Export(ExportSettings):
        new: int = 0

    later = Training(**TRAINING), Rules(space=SPACE), Export()
    assert recipe_digest(*later) == identity() == "04562a79b1"  # as 0.4.0 named it
    given = {
        recipe_digest(*(s.over({"new": 1}) if s is one else s for s in later)) for one in later
    }
    assert len(given - {identity()}) == 3


def test_only_what_changes_the_trials_changes_the_identity():
    assert identity(rules={"heartbeat": 5, "trials": 3, "method": "grid"}) == identity()
    assert identity(export={"max_drop": 1, "int8": True}) == identity()
    assert identity(export={"max_drop": 2}) != identity()
    assert identity(rules={"rank_by": "m_e"}) != identity()


def split_of(root, settings=None, runs_folder=Path("runs")):
    settings = settings or TrainSettings()
    return choose_splits(*scan_dataset(read_classes(Path(root)), settings), settings, runs_folder)


@pytest.fixture
def split_result():
    """Stored in FOLDER. One photo is left out as a repeat."""
    write_noise(Path("photos"), {"a": 20, "b": 20})
    first = split_of("photos").dataset.in_split("train")[0].path
    shutil.copy(first, first.with_name("repeat.bmp"))
    split_result = split_of("photos")
    assert [*split_result.left_out.values()] == ["repeat"]
    store_split(FOLDER, split_result, None, own_test_split=False)
    return split_result


def test_a_trial_takes_the_stored_split_and_not_those_of_a_new_split(split_result):
    other = split_of("photos", TrainSettings(test_fraction=0.4))
    assert other.dataset.photos != split_result.dataset.photos
    store_split(FOLDER, other, None, own_test_split=False)
    trial = split_of("photos", TrainSettings(split_from="sweep"), FOLDER.trials_folder)
    assert (trial.dataset.photos, trial.left_out) == (other.dataset.photos, other.left_out)


def test_the_whole_split_is_recovered_from_a_trial_with_a_teacher_and_fewer_photos(split_result):
    taught = split_result.dataset.in_split("test")[0]
    fewer = limit_training_photos(split_result.dataset, 1)
    fewer = replace(fewer, photos=tuple(photo for photo in fewer.photos if photo != taught))
    manifest = build_manifest(fewer, split_result.left_out, False, None)
    reason = (  # in the words that 0.4.0 stored
        "a run that this one learns from has seen it, a copy or its group, so it is no test"
    )
    manifest = replace(manifest, left_out=(*manifest.left_out, LeftOut(taught.sha256, "", reason)))
    assert split_from_manifest(manifest, read_classes(Path("photos"))) == split_result


def test_renamed_photos_keep_their_splits(split_result):
    for path in [*Path("photos").glob("*/*")]:
        path.rename(path.with_stem(f"new {path.stem}"))
    now = load_split(FOLDER, read_classes(Path("photos")))
    assert labels_and_splits(now.dataset.photos) == labels_and_splits(split_result.dataset.photos)


@pytest.mark.parametrize("change", ["added", "deleted", "relabelled", "split by the user"])
def test_changed_photos_do_not_fit_the_stored_split(split_result, change):
    photo = next(p.path for p in split_result.dataset.in_split("val") if p.label == "a")
    if change == "added":
        write_noise(Path("photos"), {"a": 1}, seed=1)
    elif change == "deleted":
        photo.unlink()
    elif change == "relabelled":
        photo.rename("photos/b/moved.bmp")
    else:
        for path in [*Path("photos").glob("*/*")]:
            split = "test" if path.stem.endswith("1") else "train"
            Path("photos", split, path.parent.name).mkdir(parents=True, exist_ok=True)
            path.rename(Path("photos", split, path.parent.name, path.name))
        for label in "ab":
            Path("photos", label).rmdir()
    with pytest.raises(InputError, match="have changed during the sweep"):
        load_split(FOLDER, read_classes(Path("photos")))


def test_a_sweep_takes_another_split_only_while_it_has_stored_none(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    def start(**options):
        settings = TrainSettings(**TRAINING), SweepSettings(space=SPACE)
        with pytest.raises(KeyboardInterrupt):
            sweep("photos", *settings, out=FOLDER.path, **options)
        return FOLDER.split_file.read_text()

    monkeypatch.setattr("edgecnn.sweeps.study.SharedStudy.work", interrupt)
    write_noise(Path("photos"), {"a": 20, "b": 20})
    first = start()
    monkeypatch.setattr(
        "edgecnn.trainers.prepare.SplitFractions", lambda *_: SplitFractions(0.3, 0.3)
    )
    assert start() == first

    FOLDER.split_file.unlink()  # as if 0.4.0 had been stopped before its first trial began
    second = start()
    assert second != first

    write_noise(Path("photos"), {"a": 1}, seed=1)
    with pytest.raises(InputError, match="started on other photos"):
        start()
    assert FOLDER.split_file.read_text() == second
    assert start(name="more photos") != second
