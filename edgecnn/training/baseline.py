"""The full-precision figures that every exported file is compared with."""

from collections.abc import Callable

import keras
import numpy as np
from numpy.typing import NDArray

from edgecnn.data.samples import Samples
from edgecnn.models.build import count_macs
from edgecnn.progress import working
from edgecnn.runs.records import Baseline
from edgecnn.runtime.timing import summarise, time_calls
from edgecnn.tasks import Task
from edgecnn.training.hardware import Hardware
from edgecnn.training.inference import predict


def measure_baseline(
    model: keras.Model, task: Task, test: Samples, hardware: Hardware, trained_in: str
) -> Baseline:
    with working("Measuring the baseline", len(test)) as advance:
        answers = [task.decode([output]) for output in predict(model, test, advance)]
        samples_ms = time_calls(_one_inference(model, test.pixels([0]).astype(np.float32)))
    return Baseline(
        scores=task.score(answers, test),
        latency_ms=summarise(samples_ms),
        hardware=hardware.name,
        framework=f"Keras {keras.__version__} on {keras.backend.backend()}",
        trained_in=trained_in,
        parameters=model.count_params(),
        macs=count_macs(model),
        answers={photo.sha256: answer for photo, answer in zip(test.photos, answers, strict=True)},
    )


def _one_inference(model: keras.Model, photo: NDArray[np.float32]) -> Callable[[], object]:
    """The result comes back as NumPy, so a GPU has finished by the time the call returns."""
    if keras.backend.backend() != "tensorflow":
        return lambda: model.predict_on_batch(photo)
    from edgecnn.models.frozen import freeze

    # For one image and weights that are variables, oneDNN takes kernels 40 times slower.
    frozen, tensor = freeze(model, photo.shape[1:]), keras.ops.convert_to_tensor(photo)
    return lambda: frozen(tensor)[0].numpy()
