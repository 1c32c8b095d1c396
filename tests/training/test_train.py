import csv
import os
import resource
import shutil
import signal
import subprocess
from pathlib import Path
from types import SimpleNamespace

import keras
import numpy as np
import pytest
from PIL import Image

from edgecnn.graph.fold import fold_batch_norm
from edgecnn.leakage.held_out import held_out_photos
from edgecnn.models.build import build_backbone, with_head
from edgecnn.models.registry import MODELS
from edgecnn.runs.finding import finished_run
from edgecnn.runs.folder import Run
from edgecnn.runs.model_files import ModelFile
from edgecnn.runs.photos import find_photos
from edgecnn.runtime.errors import InputError
from edgecnn.settings import PLACEHOLDERS, TrainSettings
from edgecnn.training import hardware
from edgecnn.training.inference import predict
from edgecnn.training.linear_probe import LinearProbe
from edgecnn.training.supervised import train_network
from edgecnn.training.validation import validation_metrics
from edgecnn.workflows.train import train
from tests.support import (
    CORNERS,
    EDGECNN,
    edgecnn,
    error_of,
    interruptible,
    snapshot,
    write_corner_photos,
)

QUICK = TrainSettings(model="lenet5", epochs=1)


def weights(run):
    return keras.saving.load_model(run.keras_file).get_weights()


def test_defaults_learn_classes_that_differ_only_in_a_corner(exported):
    baseline = exported.baseline()
    assert baseline.scores.accuracy >= 0.95
    assert [row.label for row in baseline.scores.classes] == sorted(CORNERS)
    assert baseline.scores.images == len(exported.manifest().in_split("test"))
    assert baseline.latency_ms.p50 > 0
    assert "CPU" in baseline.hardware or "GPU" in baseline.hardware


def test_the_kept_model_is_the_best_epochs(exported):
    history = exported.history()
    [best] = [epoch for epoch in history.epochs if epoch.number == history.best]
    briers = [epoch.metrics["val_brier"] for epoch in history.epochs]
    limit = min(briers) * (1 + 2 / len(exported.manifest().in_split("val")) ** 0.5)
    assert best.number == max(e.number for e in history.epochs if e.metrics["val_brier"] < limit)
    [val] = find_photos(exported, None, "val")
    probabilities = predict(keras.saving.load_model(exported.keras_file), val)
    losses = -np.log(probabilities[np.arange(len(val)), val.targets])
    mean_of_classes = np.mean([losses[val.targets == target].mean() for target in range(4)])
    exact = exported.baseline().trained_in == "float32"
    assert mean_of_classes == pytest.approx(best.metrics["val_loss"], rel=1e-3 if exact else 0.05)


@pytest.mark.slow
def test_a_run_stopped_twice_ends_as_an_unbroken_one_does(photos):
    arguments = ["train", str(photos), "--epochs", "12", "--size", "32", "--out", "broken"]
    for stop, extra, epoch in ((signal.SIGINT, [], 1), (signal.SIGKILL, ["--resume"], 4)):
        with subprocess.Popen(
            [*EDGECNN, *arguments, *extra],
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            preexec_fn=interruptible,
            text=True,
        ) as process:
            next(line for line in process.stdout if line.startswith(f"Epoch {epoch}/"))
            process.send_signal(stop)
            errors = process.stderr.read()
        if stop == signal.SIGINT:
            assert process.returncode == 130
            assert "edgecnn train --resume --out broken" in errors
    assert "has not finished" in error_of("export", "broken", "--int8", code=2)
    assert "epochs = 12" in error_of("train", "--resume", "--out", "broken", "--epochs", 5, code=2)

    assert "Resuming after epoch" in edgecnn("train", "--resume", "--out", "broken").stdout
    train(photos, TrainSettings(epochs=12, size=32), out=Path("whole"))
    broken, whole = Run(Path("broken")), Run(Path("whole"))
    assert [e.metrics for e in broken.history().epochs] == [
        e.metrics for e in whole.history().epochs
    ]
    assert all(map(np.array_equal, weights(broken), weights(whole)))
    assert not broken.checkpoint_file.exists()


@pytest.mark.slow
def test_another_seed_gives_other_weights_and_the_same_split(photos):
    before = snapshot(photos)
    first, second = (Run(train(photos, QUICK.model_copy(update={"seed": n})).run) for n in (1, 2))
    assert first.manifest() == second.manifest()
    assert not np.array_equal(weights(first)[-2], weights(second)[-2])
    assert snapshot(photos) == before


def test_transfer_starts_from_a_fitted_head_and_keeps_it_if_fine_tuning_is_worse(
    weights_of, tmp_path
):
    root = write_corner_photos(tmp_path / "data", per_class=30, side=48)
    name = "mobilenetv4-small"
    settings = TrainSettings(
        model=name, weights=weights_of(name), size=48, epochs=1, learning_rate=0.5
    )
    result = train(root, settings)
    assert [epoch.phase for epoch in result.history.epochs] == ["head", "fine-tune"]
    assert result.history.best == 0
    assert result.baseline.accuracy > 0.7
    model = keras.saving.load_model(Run(result.run).keras_file)
    # With no BatchNorm left, there are no statistics for fine-tuning to move.
    assert not any(isinstance(layer, keras.layers.BatchNormalization) for layer in model.layers)


def test_fine_tuning_improves_on_the_head_and_leaves_frozen_layers_alone(exported):
    keras.utils.set_random_seed(0)
    graph = with_head(build_backbone(MODELS["resnet8"], 24), 4)
    fold_batch_norm(graph)
    training, val = find_photos(exported, None, "train", "val")
    settings = TrainSettings(
        size=24, epochs=8, batch_size=16, learning_rate=0.01, unfreeze=0.7
    ).resolve(PLACEHOLDERS)
    tuned, history = train_network(
        graph, training, val, settings, LinearProbe(graph, training, val, settings)
    )
    assert (
        history.epochs[history.best].metrics["val_loss"]
        < 0.8 * history.epochs[0].metrics["val_loss"]
    )
    kept = validation_metrics(predict(tuned.build(), val), val.targets)
    assert kept["val_loss"] == pytest.approx(
        history.epochs[history.best].metrics["val_loss"], rel=1e-3
    )
    for name, frozen in (("conv1", True), ("layer3.0.conv2", False)):
        assert (
            np.array_equal(tuned[name].weights["kernel"], graph[name].weights["kernel"]) == frozen
        )


@pytest.mark.slow
def test_mixed_precision_trains_and_leaves_a_float32_model(photos):
    result = train(photos, TrainSettings(model="lenet5", epochs=6, precision="mixed_float16"))
    assert Run(result.run).baseline().trained_in == "mixed_float16"
    assert result.baseline.accuracy > 0.9
    model = keras.saving.load_model(Run(result.run).keras_file)
    assert {layer.compute_dtype for layer in model.layers} == {"float32"}


@pytest.mark.slow
@pytest.mark.parametrize("optimizer", ["sgd", "muon"])
def test_each_other_optimizer_learns(photos, optimizer):
    settings = TrainSettings(model="tinyconv", size=16, epochs=8, optimizer=optimizer)
    assert train(photos, settings).baseline.accuracy > 0.9


def test_a_gpu_that_cannot_be_used_is_reported(monkeypatch, caplog):
    monkeypatch.setattr(hardware, "_driver_gpus", lambda: ["NVIDIA T4"])
    monkeypatch.setattr(keras.distribution, "list_devices", lambda: ["cpu:0"])
    graph = with_head(build_backbone(MODELS["lenet5"], 32), 2)
    assert hardware.find_hardware().dtype_policy("auto", graph) == "float32"
    assert "NVIDIA T4" in caplog.text
    assert "pip install '.[gpu]'" in caplog.text

    monkeypatch.setattr(keras.distribution, "list_devices", lambda: ["gpu:0"])
    chosen = hardware.find_hardware()
    assert (chosen.name, chosen.dtype_policy("auto", graph)) == ("NVIDIA T4 (GPU)", "mixed_float16")


def test_a_cpu_uses_bfloat16_only_where_it_gains():
    cpu = hardware.Hardware("CPU", gpu=False, bfloat16=True)
    plain, strided = (
        with_head(build_backbone(MODELS[n], 32), 2) for n in ("tinyconv", "mobilenetv2")
    )
    assert cpu.dtype_policy("auto", plain) == "mixed_bfloat16"
    assert cpu.dtype_policy("float32", plain) == cpu.dtype_policy("auto", strided) == "float32"
    fold_batch_norm(plain)
    assert cpu.dtype_policy("auto", plain) == "float32"


@pytest.mark.slow
def test_weights_that_cannot_be_had_are_an_error(photos, tmp_path):
    offline = os.environ | {"HF_HOME": str(tmp_path / "hub"), "HF_HUB_OFFLINE": "1"}
    message = error_of("train", photos, "--model", "mobilenetv2", code=3, env=offline)
    assert "--weights FILE" in message
    assert "--no-pretrained" in message
    assert not Path("runs").exists()


def test_a_finished_run_is_replaced_only_by_force_and_only_by_a_finished_one(run, photos):
    (run.path / "my notes.txt").write_text("mine")
    before = snapshot(run.path)
    with pytest.raises(InputError, match="--force"):
        train(photos, QUICK, out=run.path)
    diverging = TrainSettings(model="lenet5", epochs=3, optimizer="sgd", learning_rate=1e12)
    with pytest.raises(InputError, match="diverged"):
        train(photos, diverging, out=run.path, force=True)
    assert snapshot(run.path) == before

    assert train(photos, QUICK, out=run.path, force=True).run == run.path
    assert run.record().settings.model == "lenet5"
    assert not run.model_files()
    assert (run.path / "my notes.txt").read_text() == "mine"
    assert list(run.path.parent.iterdir()) == [run.path]


def test_a_run_never_goes_into_the_photos_or_over_other_files(photos, tmp_path):
    with pytest.raises(InputError, match="inside the photo folder"):
        train(photos, QUICK, out=photos / "run")
    shutil.copytree(photos / "2", tmp_path / "precious")
    with pytest.raises(InputError, match="is not a run"):
        train(photos, QUICK, out=tmp_path / "precious", force=True)


def test_a_disk_that_takes_no_more_gives_one_message_and_the_run_resumes(exported, photos):
    def small_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))

    message = error_of("train", photos, "--epochs", 1, code=3, preexec_fn=small_files)
    assert "Cannot write" in message
    assert not list(Path("runs").glob("*/.*partial*"))
    assert len(train(resume=True).history.epochs) == 1


def test_a_missing_folder_is_named():
    assert "no such place does not exist" in error_of("train", "no such place", code=2)


@pytest.mark.slow
def test_a_csv_with_groups_trains_and_a_later_run_keeps_its_sides(tmp_path, caplog):
    def write_table():
        paths = sorted(Path("data").glob("*/*.bmp"))
        rows = [(p, p.parent.name, f"lot {p.stem.split('-')[0]}") for p in paths]
        with Path("labels.csv").open("w", encoding="utf-8", newline="") as stream:
            csv.writer(stream).writerows([("path", "label", "group"), *rows])

    for lot in range(4):
        write_corner_photos(Path("data"), per_class=6, seed=lot)
    write_table()
    first = Run(train("labels.csv", QUICK).run).manifest()
    assert len({(entry.group, entry.split) for entry in first.photos}) == 4

    for lot in range(4, 12):
        write_corner_photos(Path("data"), per_class=6, seed=lot)
    held_out = first.in_split("test")[0]
    trained_lot = first.in_split("train")[0].group.split()[1]
    with Image.open(held_out.path) as photo:
        photo.convert("RGBA").save(Path("data", held_out.label, f"{trained_lot}-bridge.bmp"))
    write_table()
    second = Run(train("labels.csv", QUICK).run).manifest()
    assert set(first.photos) < set(second.photos)
    assert [Path(photo.path).stem for photo in second.left_out] == [f"{trained_lot}-bridge"]
    assert "bridge.bmp" in caplog.text

    write_corner_photos(Path("new"), per_class=9, seed=int(trained_lot))
    for path in Path("new").glob("*/*-8.bmp"):
        path.rename(Path("data", *path.parts[1:]))
    write_table()
    subject = ModelFile(
        Path(), SimpleNamespace(card=None, task="classification"), finished_run(None)
    )
    scored = held_out_photos([subject], "labels.csv")
    assert len(scored.photos) == len(second.in_split("test"))
