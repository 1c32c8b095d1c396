"""Calibrate a judged file's scores, give it its threshold, and report on how that works out."""

from dataclasses import dataclass

import numpy as np

from edgecnn.compress.candidates import Candidate, Converter
from edgecnn.data.samples import Samples
from edgecnn.runs.records import Unsure
from edgecnn.runtime.card import Caution
from edgecnn.runtime.decoding import is_blank, is_unsure
from edgecnn.tasks import Outputs
from edgecnn.tasks.caution import (
    Answered,
    Probabilities,
    choose_threshold,
    fit_temperature,
    tempered,
)


@dataclass(frozen=True)
class Calibration:
    temperature: float
    caution: Caution
    confirmed: bool


def stacked(outputs: list[Outputs]) -> Probabilities:
    return np.stack([own[0] for own in outputs])


def shows_blanks(*sides: Samples) -> bool:
    """A class may be meant for black frames, and must then be allowed to claim them."""
    return any(is_blank(pixels) for side in sides for batch in side.batches() for pixels in batch)


def calibrated(
    converter: Converter,
    candidate: Candidate,
    on_val: Probabilities,
    val: Samples,
    precision: float,
    *,
    blank_is_unsure: bool,
) -> tuple[Candidate, Calibration]:
    """No answer changes, so the file's verdict stands."""
    temperature = fit_temperature(on_val, val.targets)
    threshold, confirmed = choose_threshold(tempered(on_val, temperature), val.targets, precision)
    calibration = Calibration(temperature, Caution(threshold, blank_is_unsure), confirmed)
    return converter.recalibrate(candidate, temperature, calibration.caution), calibration


def unsure_figures(
    calibration: Calibration,
    precision: float,
    test: tuple[Samples, Probabilities] | None,
    unrelated: tuple[Samples, Probabilities] | None,
) -> Unsure:
    def answered(samples: Samples, probabilities: Probabilities) -> list[bool]:
        frames = (pixels for batch in samples.batches() for pixels in batch)
        return [
            not is_unsure(score, pixels, calibration.caution)
            for score, pixels in zip(probabilities.max(axis=1).tolist(), frames, strict=True)
        ]

    on_test = None
    if test:
        samples, probabilities = test
        sure, right = answered(*test), probabilities.argmax(axis=1) == samples.targets
        on_test = Answered(len(samples), sum(sure), int(right[sure].sum()))
    return Unsure(
        target_precision=precision,
        temperature=calibration.temperature,
        threshold=calibration.caution.threshold,
        confirmed=calibration.confirmed,
        test=on_test,
        unrelated=Answered(len(unrelated[0]), sum(answered(*unrelated)), 0) if unrelated else None,
    )
