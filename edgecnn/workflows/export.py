"""edgecnn export"""

import zipfile
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from edgecnn import __version__
from edgecnn.bench.held_out import split_sketch
from edgecnn.extras import require
from edgecnn.models.registry import find_model
from edgecnn.report.page import write_report
from edgecnn.runs.finding import finished_run
from edgecnn.runs.folder import Run
from edgecnn.runs.photos import find_photos
from edgecnn.runs.records import Export, ExportedFile
from edgecnn.runtime.card import ModelCard
from edgecnn.runtime.errors import GateError, InputError, MachineError
from edgecnn.settings import ExportSettings
from edgecnn.tasks import TASKS
from edgecnn.tasks.gate import Verdict

if TYPE_CHECKING:
    import keras

# The float file is checked against Keras on this many photos, to this error in a probability.
_FLOAT_CHECK_PHOTOS = 32
_FLOAT_TOLERANCE = 0.01


@dataclass(frozen=True)
class ExportResult:
    run: Path
    report: Path
    passed: bool
    files: tuple[ExportedFile, ...]  # in `run`, if the export passed
    calibration_photos: int | None
    verdict: Verdict  # on validation photos


def export(
    run_path: Path | None = None,
    settings: ExportSettings | None = None,
    *,
    int8: bool = True,
    data: str | Path | None = None,
) -> ExportResult:
    """Write the run's float and int8 files. If the gate fails, raise `GateError` and write none."""
    require("Export", "train", "tensorflow", "keras")
    settings = settings or ExportSettings()
    run = finished_run(run_path)
    record = run.record()
    training, val = find_photos(run, data, "train", "val")

    from edgecnn.compress.candidates import inference_graph, make_candidate
    from edgecnn.compress.converter import Converter
    from edgecnn.training.inference import predict

    calibration = training.balanced_sample(settings.calibration_photos, record.settings.seed)
    with Converter() as converter:
        model = _load_model(run)
        reference = predict(model, val)
        graph, card = inference_graph(model), _card(run)
        candidates = [make_candidate(converter, graph, card)]
        if int8:
            pixels = calibration.pixels(range(len(calibration)))
            candidates.append(make_candidate(converter, graph, card, pixels))

    some = replace(val, photos=val.photos[:_FLOAT_CHECK_PHOTOS])
    error = np.abs(np.array(candidates[0].run(some))[:, 0] - reference[: len(some)]).max()
    if not error <= _FLOAT_TOLERANCE:
        raise MachineError(
            f"The float file differs from the Keras model by {error:.3f} in a probability. "
            "No model file was changed."
        )
    verdict = TASKS[record.task].judge(
        [[output] for output in reference], candidates[-1].run(val), val, settings.max_drop
    )
    outcome = Export(
        recipe="int8" if int8 else "float",
        created=datetime.now(UTC),
        files=tuple(candidate.file for candidate in candidates),
        calibration_photos=len(calibration) if int8 else None,
        verdict=verdict,
    )
    run.save_export(outcome, {candidate.file.name: candidate.content for candidate in candidates})
    result = ExportResult(
        run.path,
        write_report(run),
        verdict.passed,
        outcome.files,
        outcome.calibration_photos,
        verdict,
    )
    if not verdict.passed:
        raise GateError(
            f"int8 scores {verdict.candidate.accuracy:.1%} against float's "
            f"{verdict.reference.accuracy:.1%} on {len(val):,} validation photos: "
            f"{'; '.join(verdict.failures[:3])}. No model file was changed; train a backbone that "
            "quantizes well, such as mobilenetv2, or raise --max-drop.",
            result,
        )
    return result


def _load_model(run: Run) -> "keras.Model":
    import keras

    try:
        return keras.saving.load_model(run.keras_file, compile=False, safe_mode=True)
    except (OSError, KeyError, ValueError, zipfile.BadZipFile) as error:
        raise InputError(
            f"{run.keras_file} is missing, truncated or damaged. Restore it, or train again."
        ) from error


def _card(run: Run) -> ModelCard:
    record = run.record()
    settings = record.settings
    provenance = {"edgecnn": __version__, "model": settings.model, "seed": settings.seed}
    checkpoint = find_model(settings.model).checkpoint
    if settings.weights:
        provenance["weights"] = "a local file"
    elif settings.pretrained and checkpoint:
        provenance |= {"weights": checkpoint.repository, "weights_licence": checkpoint.licence}
    provenance |= split_sketch(run.manifest(), settings.test_fraction)
    return ModelCard(
        record.classes, settings.preprocessing, task=record.task, provenance=provenance
    )
