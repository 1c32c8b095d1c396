import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import keras
import numpy as np
import pytest

from edgecnn.data.pixel_cache import PixelCache
from edgecnn.data.readers.formats import read_classes
from edgecnn.leakage.held_out import unseen_by_run
from edgecnn.runs.folder import Run
from edgecnn.runs.photos import find_photos
from edgecnn.runs.records import Epoch, History
from edgecnn.runtime.card import Preprocessing
from edgecnn.runtime.errors import InputError
from edgecnn.settings import PLACEHOLDERS, Augmentation, TrainSettings
from edgecnn.trainers.keras_trainer import load_teacher
from edgecnn.training.batches import LabelledBatches
from edgecnn.training.finetune import finetune_model
from edgecnn.training.initial_model import build_base_graph
from edgecnn.training.loop import FitConfig
from edgecnn.training.scratch import learned_graph, scratch_model
from edgecnn.training.wise_ft import apply_wise_ft
from edgecnn.workflows.train import train
from tests.support import CORNERS, outside, write_corner_photos, write_noise

STUDENT = {"model": "lenet5", "epochs": 15}


def hashes(entries):
    return {entry.sha256 for entry in entries}


def test_a_student_is_never_tested_on_what_its_teacher_saw(exported, photos):
    taught, data = exported.manifest(), Path("data")
    write_corner_photos(data / "train", per_class=25, seed=7)
    write_corner_photos(data / "test", per_class=5, seed=8)
    planted = taught.in_split("train")[:3] + taught.in_split("val")[:2]
    for entry in planted:
        shutil.copy(photos / entry.path, data / "test" / entry.path)

    result = train(data, TrainSettings(**STUDENT, teacher=exported.path))
    student = Run(result.run)
    assert result.baseline.images == 20
    assert result.baseline.accuracy > 0.8
    assert hashes(student.manifest().left_out) == hashes(planted)
    # Nor later, by `bench` or `compare`, on photos that only the teacher has seen.
    assert hashes(unseen_by_run(student, read_classes(photos))) == hashes(taught.in_split("test"))


def test_a_student_takes_its_teachers_halves_whatever_its_own_fractions(exported, photos):
    settings = TrainSettings(**STUDENT, teacher=exported.path, test_fraction=0.4, split_from="none")
    assert Run(train(photos, settings).run).manifest().photos == exported.manifest().photos


def test_a_group_that_the_teacher_has_seen_part_of_is_not_tested(exported, photos):
    data = Path("data")
    write_corner_photos(data / "train", per_class=25, seed=7)
    for lot in (8, 9):
        write_corner_photos(data / "test", per_class=2, seed=lot)
    seen = exported.manifest().in_split("train")[0]
    shutil.copy(photos / seen.path, data / "test" / seen.label / "9-seen.bmp")
    settings = TrainSettings(model="lenet5", epochs=1, teacher=exported.path, group_by=r"^([89])-")
    tested = Run(train(data, settings).run).manifest().in_split("test")
    assert {entry.group for entry in tested} == {"8"}


def test_a_teacher_of_other_classes_is_refused(exported):
    data = write_noise(Path("data"), {"2": 9, "10": 9, "cat": 9})
    with pytest.raises(InputError, match=r"only one of them has .*'cat'"):
        train(data, TrainSettings(teacher=exported.path))


def test_the_teacher_answers_for_the_very_view_that_the_student_sees(exported):
    [training] = find_photos(exported, None, "train")
    larger = replace(training, cache=PixelCache(Preprocessing(48, 48)))
    larger.cache.add(larger.photos)
    settings = TrainSettings(augment=Augmentation(flip=True, shift=0, zoom_out=0)).resolve(
        PLACEHOLDERS
    )
    teacher = load_teacher(exported, larger)
    labelled = LabelledBatches(samples=larger, settings=settings, size=32)
    batches = replace(teacher.teaching(labelled, (4,)), blend=None)
    for shown, targets in batches.epoch(1):
        on_the_right = shown[:, :, 16:].max(axis=(1, 2, 3)) > 200
        answers = targets[:, :4].argmax(axis=1)
        assert np.mean([CORNERS[larger.classes[n]][1] for n in answers] == on_the_right) > 0.9
    first, second = (labelled.views(number).matrices[:, 0, 0] for number in (1, 2))
    assert (first == -second).all(), "each photo is mirrored every other epoch"


def test_fused_batch_norm_learns_what_kerass_own_does():
    graph = build_base_graph(
        TrainSettings(model="resnet8", size=16, pretrained=False, depth=0.4).resolve(PLACEHOLDERS),
        3,
    )
    rng = np.random.default_rng(0)
    pixels, wanted = rng.uniform(0, 255, (32, 16, 16, 3)), rng.normal(size=(32, 3))
    learned = []
    for model in (scratch_model(graph, "float32"), graph.build()):
        model.compile(keras.optimizers.SGD(0.1), "mse")
        model.train_on_batch(pixels, wanted)
        learned.append(learned_graph(graph, model))
    for before, fused, plain in zip(graph.nodes, *(copy.nodes for copy in learned), strict=True):
        for name, weight in fused.weights.items():
            assert not np.array_equal(weight, before.weights[name])
            np.testing.assert_allclose(weight, plain.weights[name], atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("backend", ["jax", "torch"])
def test_other_backends_train_with_a_teacher_and_muon(backend, exported, photos):
    code = (
        "import sys\nfrom pathlib import Path\n"
        "from edgecnn.settings import TrainSettings\nfrom edgecnn.workflows.train import train\n"
        "kind = dict(width=0.5, depth=0.6, epochs=6, optimizer='muon', teacher=Path(sys.argv[2]))\n"
        "train(sys.argv[1], TrainSettings(**kind), out=Path('run'))\n"
        # Swin V2's mask is a NumPy array, which PyTorch adds only through keras.ops.
        "from edgecnn.graph.position_layers import ContinuousPositionBias\n"
        "ContinuousPositionBias(size=4, window=2, shift=1, heads=1).values()"
    )
    env = os.environ | {"KERAS_BACKEND": backend, "PYTHONPATH": str(outside("EDGECNN_BACKENDS"))}
    subprocess.run([sys.executable, "-c", code, photos, exported.path], env=env, check=True)
    run = Run(Path("run"))
    assert run.baseline().framework.endswith(backend)
    first, *_, last = (epoch.metrics["loss"] for epoch in run.history().epochs)
    assert last < 0.95 * first
    assert keras.saving.load_model(run.keras_file).output_shape == (None, 4)


@pytest.mark.parametrize(("best_share", "kept"), [(1.1, 1), (0.65, 0.7), (0.1, 0.45)])
def test_the_share_of_a_fine_tuning_that_scores_best_is_kept(best_share, kept):
    graph = build_base_graph(
        TrainSettings(model="lenet5", size=16, pretrained=False).resolve(PLACEHOLDERS), 2
    )
    model = finetune_model(graph, ["logits"])
    change = model.get_layer("logits").bias_change
    change.assign([1, 1])

    def validate():
        return {"val_error": abs(float(change[0]) - best_share)}

    config = FitConfig(
        "fine-tune", 1, [], validate, selection_score=lambda metrics: (-metrics["val_error"],)
    )
    history = apply_wise_ft(model, config, History((Epoch(1, "fine-tune", validate(), 0),), 1))
    assert history.kept_share == kept == pytest.approx(float(change[0]))
    assert history.epochs[0].metrics == validate()
