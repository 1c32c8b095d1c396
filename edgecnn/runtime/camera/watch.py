"""The loop over a camera's frames and events, for a user's own program."""

from __future__ import annotations

import logging
import os
from collections.abc import Generator
from contextlib import closing

from edgecnn.runtime.camera.inference import FrameResult, run_on_frames
from edgecnn.runtime.camera.smoothing import DEFAULT_SMOOTH, smoothing_seconds
from edgecnn.runtime.camera.sources import AUTO, open_source
from edgecnn.runtime.opening import open_model
from edgecnn.runtime.predictor import Predictor

logger = logging.getLogger(__name__)


def watch(
    model: str | os.PathLike[str] | Predictor,
    source: str | os.PathLike[str] | int = AUTO,
    *,
    smooth: float = DEFAULT_SMOOTH,
) -> Generator[FrameResult, None, None]:
    """Run a model on a camera of this machine, and yield a dictionary for each frame.

    It is the frame's line of `edgecnn camera --log`, with the RGB array or the photo's path as
    "image". It has an "event" when the smoothed answer changes. `model` is a .tflite file, a run,
    a `Classifier` or a `Detector`. A slow loop skips a live camera's frames, and never lags.
    """
    predictor = model if isinstance(model, Predictor) else open_model(model)
    seconds = smoothing_seconds(smooth)
    name = str(source) if isinstance(source, int) else os.fspath(source)
    with closing(open_source(name, logger.info)) as frames:
        for result, frame in run_on_frames(predictor, frames, logger.warning, seconds):
            yield {**result, "image": frame.image}
