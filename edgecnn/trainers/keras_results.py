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
from edgecnn.runs.records import History
from edgecnn.runtime.timing import summarise_latency, time_calls
from edgecnn.storage import replacing, write_record
from edgecnn.tasks import Outputs
from edgecnn.trainers.baseline import ModelProfile, save_baseline
from edgecnn.trainers.protocol import Trainer
from edgecnn.training.inference import predict
from edgecnn.training.linear_probe import LinearProbe


def save_classifier(
    trainer: Trainer,
    graph: Graph,
    history: History,
    splits: Splits,
    probe: LinearProbe | None = None,
) -> None:
    """Finish the trainer's run with a graph that gives logits. The saved model adds a softmax."""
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
    save_baseline(
        trainer.run, trainer.record, splits, partial(_outputs, model), profile, out_of_fold
    )
    _prefer_teachers_suspects(trainer.run, history, splits)
    _mark_finished(trainer)


def save_encoder(trainer: Trainer, encoder: Graph, history: History) -> None:
    """Finish the trainer's run with an encoder, which has no classes and so no baseline."""
    _save_model(trainer.run, encoder.build(), history)
    _mark_finished(trainer)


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


def _mark_finished(trainer: Trainer) -> None:
    packages = ("keras", keras.backend.backend())
    versions = {name: str(import_module(name).__version__) for name in packages}
    trainer.run.mark_finished(trainer.record, versions)


def _outputs(model: keras.Model, samples: Samples, advance: Advance) -> list[Outputs]:
    return [[probabilities] for probabilities in predict(model, samples, advance)]


def _single_inference(model: keras.Model, photo: NDArray[np.float32]) -> Callable[[], object]:
    """Return the call to time. It returns NumPy, so a GPU has finished by the time it ends."""
    if keras.backend.backend() != "tensorflow":
        return lambda: model.predict_on_batch(photo)
    from edgecnn.graph.frozen import freeze

    # For one image and weights that are variables, oneDNN takes kernels 40 times slower.
    frozen = freeze(model, photo.shape[1:])
    tensor = keras.ops.convert_to_tensor(photo)
    return lambda: frozen(tensor)[0].numpy()
