"""The time from a frame to its answer, as a multiple of `invoke()`. Writes docs/results.md's table.

    python -m firmware_bench.frame MODEL.tflite

It takes a few seconds, and times each way of resizing, whichever one the file names.
"""

import argparse
import itertools
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from edgecnn.runtime import Classifier
from edgecnn.runtime.camera.backends import opencv_frames
from edgecnn.runtime.camera.inference import run_on_frames
from edgecnn.runtime.preprocessing import Pixels
from quantize.tables import markdown, publish

BLOCK_SAMPLES = {"Every pixel": None, "4×4 samples": 4, "2×2 samples": 2}

_FRAME_SIZES = ((640, 480), (1280, 720), (1920, 1080))
# So many that a frame has left the CPU's cache before its next turn.
_BYTES_OF_FRAMES = 300_000_000
_ROUNDS = 40

Call = Callable[[], object]


def with_block_samples(model: Path, samples: int | None) -> Classifier:
    classifier = Classifier(model)
    preprocessing = replace(classifier.card.preprocessing, block_means=True, block_samples=samples)
    classifier.card = replace(classifier.card, preprocessing=preprocessing)
    return classifier


def ways_to_answer(classifier: Classifier, next_frame: Callable[[], Pixels]) -> list[Call]:
    """Return a call of `predict`, and a turn of the camera's loop from OpenCV's BGR frame."""
    capture = SimpleNamespace(read=lambda: (True, next_frame()), release=lambda: None)
    results = run_on_frames(classifier, opencv_frames(capture))
    return [lambda: classifier.predict(next_frame()), lambda: next(results)]


def lower_quartiles_ms(calls: list[Call]) -> list[float]:
    """Time the calls in turns, so that a busy moment slows all alike."""
    samples = np.empty((len(calls), _ROUNDS, 5))
    for turn, which, repeat in np.ndindex(_ROUNDS, len(calls), 5):
        start = time.perf_counter()
        calls[which]()
        samples[which, turn, repeat] = 1000 * (time.perf_counter() - start)
    # The first of a turn brings the model's weights back into the cache.
    return list(np.percentile(samples[..., 1:], 25, axis=(1, 2)))


def frame_row(model: Path, width: int, height: int) -> list[str]:
    frame = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
    frames = itertools.cycle([frame.copy() for _ in range(_BYTES_OF_FRAMES // frame.nbytes)])
    classifiers = [with_block_samples(model, samples) for samples in BLOCK_SAMPLES.values()]
    calls = [call for each in classifiers for call in ways_to_answer(each, frames.__next__)]
    *answers_ms, invoke_ms = lower_quartiles_ms([*calls, classifiers[0].model.model.invoke])
    ratios = np.reshape(answers_ms, (-1, 2)) / invoke_ms
    cells = [f"{predict:.2f}×, {loop:.2f}×" for predict, loop in ratios]
    return [f"{width}×{height}", f"{invoke_ms:.2f} ms", *cells]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    model = parser.parse_args().model
    rows = [frame_row(model, *size) for size in _FRAME_SIZES]
    publish("frame", markdown(["Frame", "`invoke()`", *BLOCK_SAMPLES], rows))


if __name__ == "__main__":
    main()
