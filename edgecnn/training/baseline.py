"""Keep a run's model, with the full-precision figures that its exports are compared with."""

from collections.abc import Callable
from importlib import import_module

import keras
import numpy as np
from numpy.typing import NDArray

from edgecnn.data.samples import Samples, Splits
from edgecnn.graph.from_keras import read_graph
from edgecnn.graph.graph import Graph
from edgecnn.models.build import with_softmax
from edgecnn.progress import working
from edgecnn.runs.folder import Run
from edgecnn.runs.records import Baseline, History, RunRecord
from edgecnn.runtime.timing import summarise_latency, time_calls
from edgecnn.storage import replacing, write_record
from edgecnn.tasks import TASKS
from edgecnn.tasks.classification.review import Scored, review_classifier
from edgecnn.text import counted
from edgecnn.training.hardware import Hardware
from edgecnn.training.inference import predict
from edgecnn.training.linear_probe import LinearProbe


def finish_run(
    run: Run,
    record: RunRecord,
    graph: Graph,
    history: History,
    splits: Splits,
    hardware: Hardware,
    policy: str = "float32",
    probe: LinearProbe | None = None,
) -> None:
    """Save the model and its baseline, and only then mark the run finished."""
    model = with_softmax(graph)
    _save(run, model, history)
    # A model has learned its training photos' labels, so a probe's second opinion is worth more.
    opinions = (
        (probe.photos, probe.out_of_fold_probabilities()) if probe else _scored(model, splits.train)
    )
    on_test = _scored(model, splits.test)
    review = review_classifier(opinions, _scored(model, splits.val), on_test)
    run.save_review(review, splits.photos)
    write_record(
        run.baseline_file,
        _measure(model, record, on_test, hardware, policy, graph.parameters),
    )
    _mark_finished(run, record)


def finish_encoder(run: Run, record: RunRecord, encoder: Graph, history: History) -> None:
    _save(run, encoder.build(), history)
    _mark_finished(run, record)


def _save(run: Run, model: keras.Model, history: History) -> None:
    with replacing(run.keras_file) as scratch:
        model.save(scratch)
    write_record(run.history_file, history)


def _mark_finished(run: Run, record: RunRecord) -> None:
    names = "keras", keras.backend.backend()
    run.mark_finished(record, {name: str(import_module(name).__version__) for name in names})


def _scored(model: keras.Model, samples: Samples) -> Scored:
    with working(f"Scoring {counted(len(samples), 'photo')}", len(samples)) as advance:
        return samples, predict(model, samples, advance)


def _measure(
    model: keras.Model,
    record: RunRecord,
    on_test: Scored,
    hardware: Hardware,
    trained_in: str,
    parameters: int,
) -> Baseline:
    (test, probabilities), task = on_test, TASKS[record.task]
    answers = [task.decode([output], record.card) for output in probabilities]
    with working("Timing the baseline"):
        samples_ms = time_calls(_one_inference(model, test.pixels([0]).astype(np.float32)))
    return Baseline(
        scores=task.score(answers, test),
        latency_ms=summarise_latency(samples_ms),
        hardware=hardware.name,
        framework=f"Keras {keras.__version__} on {keras.backend.backend()}",
        trained_in=trained_in,
        parameters=parameters,
        macs=read_graph(model).macs,
        answers={photo.sha256: answer for photo, answer in zip(test.photos, answers, strict=True)},
    )


def _one_inference(model: keras.Model, photo: NDArray[np.float32]) -> Callable[[], object]:
    """The result comes back as NumPy, so a GPU has finished by the time the call returns."""
    if keras.backend.backend() != "tensorflow":
        return lambda: model.predict_on_batch(photo)
    from edgecnn.graph.frozen import freeze

    # For one image and weights that are variables, oneDNN takes kernels 40 times slower.
    frozen, tensor = freeze(model, photo.shape[1:]), keras.ops.convert_to_tensor(photo)
    return lambda: frozen(tensor)[0].numpy()
