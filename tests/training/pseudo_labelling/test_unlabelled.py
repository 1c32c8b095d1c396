import shutil
from pathlib import Path

import pytest
from PIL import Image, ImageOps

from edgecnn.data.readers.formats import read_classes
from edgecnn.leakage.held_out import unseen_by_run
from edgecnn.runs.folder import Run
from edgecnn.runs.ownership import owned_files
from edgecnn.runtime.errors import InputError
from edgecnn.settings import Augmentation, TrainSettings
from edgecnn.storage import file_sha256
from edgecnn.training.callbacks import Callback, using_callback
from edgecnn.workflows.train import train
from tests.support import in_chromium, write_noise

ANIMALS = ("cane", "cavallo", "gatto", "pecora")


class StopAfterEpochOne(Callback):
    def after_epoch(self, epoch):
        if epoch.number == 1:
            raise KeyboardInterrupt


def copy_photos(paths, folder):
    folder.mkdir(parents=True, exist_ok=True)
    return [Path(shutil.copy(path, folder)) for path in paths]


def test_a_messy_pool_is_cleaned_labelled_and_learned_from(shared_data, weights_of):
    weights_of("mobilenetv4-small")
    weights_of("dinov2")
    truth = {}
    for label in ANIMALS:
        paths = sorted((shared_data / "animals10" / label).iterdir())
        copy_photos(paths[:6], Path("data/train", label))
        val = copy_photos(paths[6:16], Path("data/val", label))
        test = copy_photos(paths[16:26], Path("data/test", label))
        truth |= {file_sha256(p): label for p in copy_photos(paths[26:66], Path("pool/<b>", label))}
    rubbish = copy_photos(sorted(shared_data.glob("trashnet/*/*"))[::25], Path("pool/rubbish"))
    shutil.copy(val[0], "pool/val.jpg")
    ImageOps.mirror(Image.open(test[0]).convert("RGB")).save("pool/test.jpg", quality=70)
    shutil.copy(min(Path("data/train/gatto").iterdir()), "pool/train.jpg")
    Path("pool/broken.jpg").write_bytes(b"\xff\xd8\xff" + bytes(100))

    fixed = {"size": 96, "epochs": 2, "head": "mean", "unfreeze": 0.3, "augment": Augmentation()}
    run = Run(Path("run"))
    with using_callback(StopAfterEpochOne()), pytest.raises(KeyboardInterrupt):
        train("data", TrainSettings(**fixed, unlabelled=Path("pool")), out=run.path)
    Path("pool").rename("moved")
    with pytest.raises(InputError, match="Say where they are now with --unlabelled"):
        train(None, out=run.path, resume=True)
    result = train(None, TrainSettings(unlabelled=Path("moved")), out=run.path, resume=True)

    manifest = run.manifest()
    pool = manifest.pool
    assert (pool.repeats, pool.held_out) == (1, 2)
    assert not {"val.jpg", "test.jpg"} & {entry.path for entry in manifest.seen}
    assert sum(sha256 not in truth for sha256 in pool.pseudo_labels) < 0.1 * len(rubbish)
    right = [
        next(iter(scores)) == truth.get(sha256) for sha256, scores in pool.pseudo_labels.items()
    ]
    assert sum(right) > 0.85 * len(truth)
    assert pool.trial.with_pool.brier < pool.trial.without_pool.brier
    assert result.history.epochs[0].metrics["val_brier"] == pytest.approx(
        pool.trial.with_pool.brier, abs=0.01
    )
    assert run.review().checked_by == "DINOv2"
    # Once they have labels, the pool's photos are no test of this run.
    assert not unseen_by_run(run, read_classes(Path("moved/<b>")))
    page = in_chromium(run.report_file)
    assert "most worth labelling next" in page
    assert "<code>&lt;b&gt;/" in page
    assert run.thumbnail_file(pool.to_label[0].sha256) in owned_files(run)


@pytest.mark.parametrize(
    ("pool", "message"),
    [
        ("nowhere", "does not exist. Give --unlabelled"),
        ("data/new", "count as the class 'new'"),
        ("empty", "no photo"),
    ],
)
def test_a_folder_that_cannot_be_the_pool_is_refused_before_any_work(pool, message):
    write_noise(Path("data"), {"a": 10, "b": 10, "new": 10})
    Path("empty").mkdir()
    with pytest.raises(InputError, match=message):
        train("data", TrainSettings(unlabelled=Path(pool)), out=Path("run"))
    assert not Path("run/run.json").exists()
