import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
from PIL import Image, ImageOps

from edgecnn.data.readers.formats import read_classes
from edgecnn.leakage.held_out import unseen_by_run
from edgecnn.runs.finding import finished_run
from edgecnn.runs.folder import Run
from edgecnn.runtime.errors import GateError, InputError
from edgecnn.settings import Augmentation, TrainSettings
from edgecnn.trainers import encoder_trainer
from edgecnn.training.augment import augment
from edgecnn.training.callbacks import Callback, using_callback
from edgecnn.training.defaults import choose_schedule
from edgecnn.training.simsiam import siamese_loss, spread
from edgecnn.workflows.pretrain import pretrain
from edgecnn.workflows.train import train
from tests.support import edgecnn_json, in_chromium, write_corner_photos, write_noise, write_scenes

SMALL = {"model": "resnet8", "size": 16, "depth": 0.4, "epochs": 3, "views": 2}


class Interrupter(Callback):
    def after_epoch(self, epoch):
        raise KeyboardInterrupt


def hashes(entries):
    return {entry.sha256 for entry in entries}


def first_kernel(run):
    return keras.saving.load_model(Run(run).keras_file).get_layer("conv1").kernel.numpy()


@pytest.fixture(scope="module")
def encoder(photos, tmp_path_factory):
    """Pretrained on the labelled photos in one flat folder, with no word on the labels."""
    folder = tmp_path_factory.mktemp("pretraining")
    (folder / "pool").mkdir()
    for number, path in enumerate(photos.glob("*/*")):
        shutil.copy(path, folder / "pool" / f"{number}.bmp")
    return Run(pretrain(folder / "pool", TrainSettings(**SMALL), out=folder / "encoder").run)


@pytest.mark.slow
def test_an_encoder_leaves_the_test_photos_unseen_down_a_chain_of_runs(encoder, photos):
    set_aside = hashes(read_classes(photos).photos) - hashes(encoder.manifest().unlabelled)
    assert len(set_aside) == 40
    frozen = train(photos, TrainSettings(weights=encoder.path, freeze=True, per_class=10))
    assert (frozen.settings.model, frozen.photos["train"]) == ("resnet8", 40)
    assert [epoch.phase for epoch in frozen.history.epochs] == ["head"]
    tests = hashes(Run(frozen.run).manifest().in_split("test"))
    assert tests <= set_aside
    assert len(tests) >= 30
    assert not Run(frozen.run).manifest().left_out
    # Folding its BatchNorm scales each filter, and nothing else has touched it.
    ratios = (first_kernel(frozen.run) / first_kernel(encoder.path)).reshape(27, -1)
    np.testing.assert_allclose(ratios, np.tile(ratios[0], (27, 1)), rtol=1e-4)

    other = write_noise(Path("other"), {"train/a": 20, "train/b": 20, "test/a": 3, "test/b": 3})
    planted = next(
        e for e in encoder.manifest().unlabelled if e in Run(frozen.run).manifest().inherited
    )
    shutil.copy(encoder.path.parent / "pool" / planted.path, other / "test/a/old.bmp")
    tuned = Run(train(other, TrainSettings(weights=frozen.run, size=24, epochs=1)).run)
    assert tuned.record().classes == ("a", "b")
    assert hashes(tuned.manifest().left_out) == {planted.sha256}
    assert tests <= hashes(unseen_by_run(tuned, read_classes(photos))) <= set_aside


def test_an_encoder_is_no_classifier_and_has_one_architecture(encoder, photos):
    with pytest.raises(InputError, match=r"is an encoder.*train DATA --weights"):
        finished_run(encoder.path)
    with pytest.raises(InputError, match="whose model is 'resnet8' and not"):
        train(photos, TrainSettings(weights=encoder.path, model="lenet5"))
    page = in_chromium(encoder.report_file)
    assert "Spread in each epoch" in page
    assert "kNN accuracy in" not in page


@pytest.mark.slow
def test_with_labels_it_tracks_knn_spares_their_test_photos_and_resumes(photos):
    data = Path("data")
    shutil.copytree(photos, "pool")
    write_corner_photos(data / "train", per_class=20, seed=1)
    shutil.copytree(write_corner_photos(data / "test", per_class=3, seed=2), "pool/more")
    whole = pretrain("pool", TrainSettings(**SMALL), labels=data)
    with using_callback(Interrupter()), pytest.raises(KeyboardInterrupt, match="pretrain --resume"):
        pretrain("pool", TrainSettings(**SMALL), labels=data)
    with pytest.raises(InputError, match="is a pretraining"):
        train(resume=True)
    resumed = edgecnn_json("pretrain", "--resume")
    assert resumed["photos"] == 240
    assert resumed["history"]["epochs"][-1]["metrics"] == whole.history.epochs[-1].metrics
    assert whole.history.kept.metrics["knn_accuracy"] > 0.6, "chance is 0.25"
    assert whole.history.kept.metrics["loss"] < whole.history.epochs[0].metrics["loss"]


@pytest.mark.slow
def test_a_constant_encoder_trips_the_collapse_check_and_is_not_used(photos, monkeypatch):
    real = encoder_trainer.initial_encoder

    def constant(settings):
        graph = real(settings)
        graph["bn1"].weights["beta"][:] = -1e3  # its ReLU lets nothing through
        return graph

    monkeypatch.setattr(encoder_trainer, "initial_encoder", constant)
    with pytest.raises(GateError, match="collapsed in epoch 1"):
        pretrain(photos, TrainSettings(**SMALL | {"epochs": 1}), out=Path("run"))
    with pytest.raises(InputError, match="has not finished"):
        train(photos, TrainSettings(weights=Path("run")))


@pytest.mark.parametrize("views", [2, 4])
def test_the_loss_is_the_papers_and_sends_no_gradient_to_the_targets(views):
    import tensorflow as tf

    outputs = tf.constant(np.random.default_rng(0).normal(size=(3, views, 2, 5)), tf.float32)
    with tf.GradientTape() as tape:
        tape.watch(outputs)
        loss = siamese_loss(None, outputs)
    expected = np.zeros(3)
    for photo, view in np.ndindex(3, views):
        of_photo = outputs.numpy()[photo]
        p, z = of_photo[view, 0], np.delete(of_photo[:, 1], view, axis=0).mean(axis=0)
        expected[photo] -= p @ z / np.linalg.norm(p) / np.linalg.norm(z) / views
    np.testing.assert_allclose(loss, expected, atol=1e-6)
    assert not tape.gradient(loss, outputs).numpy()[:, :, 1].any()


def test_spread_is_one_on_the_sphere_and_zero_at_a_point():
    scattered = np.random.default_rng(0).normal(size=(2000, 64))
    assert spread(scattered) == pytest.approx(1, abs=0.01)
    assert spread(np.ones((9, 64)) * np.arange(1, 10)[:, None]) == pytest.approx(0, abs=1e-6)


def test_cutout_and_colour_change_only_what_they_should():
    still, rng = {"shift": 0, "zoom_out": 0}, np.random.default_rng(0)
    red = np.full((200, 20, 20, 3), (200, 40, 40), np.uint8)
    holes = (augment(red, Augmentation(**still, cutout=0.5), rng) != red).any(axis=-1).sum((1, 2))
    assert (holes.min() >= 25, holes.max()) == (True, 100)
    greyed = augment(red, Augmentation(**still, grey=0.25), rng)[:, 0, 0]
    assert {*map(tuple, greyed.tolist())} == {(200, 40, 40), (88, 88, 88)}
    assert (greyed[:, 0] == 88).mean() == pytest.approx(0.25, abs=0.1)


@pytest.mark.slow
def test_a_mirrored_copy_of_a_test_photo_is_set_aside():
    data = write_scenes(Path("data"), {"train/a": 20, "train/b": 20, "test/a": 2, "test/b": 2})
    write_scenes(Path("pool"), {".": 16}, seed=1)
    ImageOps.mirror(Image.open(data / "test/a/0-0.png")).save("pool/flipped.jpg", quality=95)
    result = pretrain("pool", TrainSettings(**SMALL), labels=data)
    assert "flipped.jpg" not in {entry.path for entry in Run(result.run).manifest().unlabelled}
    assert result.photos == 16
    with pytest.raises(InputError, match="Give the labelled photos as --labels"):
        pretrain("pool", TrainSettings(**SMALL, group_by="subfolder"))


def test_a_run_does_not_resume_on_other_weights(encoder, photos):
    start = shutil.copytree(encoder.path, Path("start"))
    with using_callback(Interrupter()), pytest.raises(KeyboardInterrupt):
        train(photos, TrainSettings(weights=start))
    with Run(start).keras_file.open("ab") as file:
        file.write(b"retrained")
    with pytest.raises(InputError, match="not started with this teacher or these weights"):
        train(resume=True)


def test_an_encoder_is_fine_tuned_further_than_a_classifier(encoder, exported):
    after_encoder, after_classifier = (
        choose_schedule(
            TrainSettings(model="resnet8", size=32, pretrained=True, weights=run.path), 1000
        )
        for run in (encoder, exported)
    )
    assert (after_encoder.epochs, after_encoder.unfreeze) == (3 * after_classifier.epochs, 1)
