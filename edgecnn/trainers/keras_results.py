"""Save a Keras model and its results in a run, and mark the run finished."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from importlib import import_module

import keras
import numpy as np
from numpy.typing import NDArray

from edgecnn.data.samples import Samples, Splits
from edgecnn.graph.from_keras import read_graph
from edgecnn.graph.graph import Graph
from edgecnn.models.build import with_softmax
from edgecnn.progress import Advance, working
from edgecnn.runs.folder import Run
from edgecnn.runs.records import History, RunRecord
from edgecnn.runtime.boxes import decode_boxes, own_detector_card
from edgecnn.runtime.card import DETECTION
from edgecnn.runtime.timing import summarise_latency, time_calls
from edgecnn.storage import replacing, write_record
from edgecnn.tasks import Outputs
from edgecnn.tasks.detection.operating_point import choose_min_score
from edgecnn.trainers.baseline import ModelProfile, save_baseline
from edgecnn.trainers.protocol import Trainer
from edgecnn.training.detection.validation import as_file_outputs
from edgecnn.training.inference import predict
from edgecnn.training.linear_probe import LinearProbe


def save_trained(
    trainer: Trainer,
    graph: Graph,
    history: History,
    splits: Splits,
    probe: LinearProbe | None = None,
) -> None:
    """Finish the trainer's run with a graph that gives logits. A classifier gets a softmax."""
    record = trainer.record
    if record.task == DETECTION:
        model = graph.build()
        record = _with_threshold(record, model, splits.val)
    else:
        model = with_softmax(graph)
    _save_model(trainer.run, model, history)
    with working("Timing the baseline"):
        photo = splits.test.pixels([0]).astype(np.float32)
        samples_ms = time_calls(_single_inference(model, photo))
    profile = ModelProfile(
        latency_ms=summarise_latency(samples_ms),
        hardware=trainer.hardware_name,
        framework=f"Keras {keras.__version__} on {keras.backend.backend()}",
        trained_in=trainer.dtype_policy,
        parameters=graph.parameters,
        macs=read_graph(model).macs,
    )
    out_of_fold = probe.out_of_fold() if probe else None
    save_baseline(trainer.run, record, splits, partial(_outputs, model), profile, out_of_fold)
    _prefer_teachers_suspects(trainer.run, history, splits)
    _mark_finished(trainer.run, record)


def save_encoder(trainer: Trainer, encoder: Graph, history: History) -> None:
    """Finish the trainer's run with an encoder, which has no classes and so no baseline."""
    _save_model(trainer.run, encoder.build(), history)
    _mark_finished(trainer.run, trainer.record)


def _with_threshold(record: RunRecord, model: keras.Model, val: Samples) -> RunRecord:
    """Record how a detector's outputs are decoded, with the threshold that validation chooses."""
    card = own_detector_card(record.classes, record.preprocessing)
    answers = [decode_boxes(as_file_outputs(grid), card, 0) for grid in predict(model, val)]
    min_score = choose_min_score(answers, val)
    return replace(record, strides=card.strides, box_coding=card.box_coding, min_score=min_score)


def _prefer_teachers_suspects(run: Run, history: History, splits: Splits) -> None:
    """Let DINOv2 say which labels are probably wrong, if it knows the classes better."""
    pool = run.manifest().pool
    review = run.review()
    if not (pool and pool.trial and pool.review and review):
        return
    if pool.trial.teacher.brier < history.kept.metrics["val_brier"]:
        merged = replace(pool.review, mistakes=review.mistakes, examples=review.examples)
        run.save_review(merged, splits.photos)


def _save_model(run: Run, model: keras.Model, history: History) -> None:
    with replacing(run.keras_file) as scratch:
        model.save(scratch)
    write_record(run.history_file, history)


def _mark_finished(run: Run, record: RunRecord) -> None:
    packages = ("keras", keras.backend.backend())
    versions = {name: str(import_module(name).__version__) for name in packages}
    run.mark_finished(record, versions)


def _outputs(model: keras.Model, samples: Samples, advance: Advance) -> list[Outputs]:
    rows = predict(model, samples, advance)
    return [as_file_outputs(row) if samples.task == DETECTION else [row] for row in rows]


def _single_inference(model: keras.Model, photo: NDArray[np.float32]) -> Callable[[], object]:
    """Return the call to time. It returns NumPy, so a GPU has finished by the time it ends."""
    if keras.backend.backend() != "tensorflow":
        return lambda: model.predict_on_batch(photo)
    from edgecnn.graph.frozen import freeze

    # For one image and weights that are variables, oneDNN takes kernels 40 times slower.
    frozen = freeze(model, photo.shape[1:])
    tensor = keras.ops.convert_to_tensor(photo)
    return lambda: frozen(tensor)[0].numpy()
