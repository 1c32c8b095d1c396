"""The full-precision figures that every exported file is compared with."""

import keras
import numpy as np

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
        photo = test.pixels(range(1)).astype(np.float32)
        # The result comes back as NumPy, so a GPU has finished by the time the call returns.
        samples_ms = time_calls(lambda: model.predict_on_batch(photo))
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
