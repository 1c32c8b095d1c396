"""How often a model answers for photos of other things. Writes docs/results.md's table.

    python -m train.unfamiliar_benchmark DATA DATA... --work FOLDER

Each data set gets a default run, which is shown the test photos of the others. The first must be
class folders: it also gets a run without its last three classes, which is then shown those.
"""

import argparse
from pathlib import Path
from statistics import fmean

import numpy as np
from numpy.typing import NDArray

from edgecnn.data.photos import Photo
from edgecnn.runs.folder import INT8_FILE, Run
from edgecnn.runs.photos import find_photos
from edgecnn.runtime import Classifier
from edgecnn.runtime.interpreter import TfliteModel
from edgecnn.runtime.postprocessing import UNFAMILIAR, reason_to_abstain
from edgecnn.runtime.preprocessing import preprocess_with_size
from edgecnn.runtime.text import percent
from edgecnn.runtime.timing import interleaved_medians_ms
from edgecnn.tflite.flatbuffer import pack, unpack, without_card
from edgecnn.tflite.unfamiliarity import remove_unfamiliarity
from quantize.baselines import edgecnn
from quantize.benchmark import Row
from quantize.tables import markdown, publish

_HELD_OUT = 3
_COLUMNS = {
    "familiar": "Own photos that are familiar",
    "by_score": "Others answered, by score alone",
    "shipped": "As shipped",
    "at_95": "With 95% familiar",
    "bytes": "Bytes added",
    "latency": "Latency added",
}


def exported(data: Path, work: Path) -> Run:
    run = Run(work / f"{data.stem}-default")
    if not (run.exists() and run.record().finished):
        edgecnn("train", data, "--out", run.path, "--force")
    export = run.shipped_export()
    if not (export and export.unsure and export.unsure.unfamiliar_check):
        edgecnn("export", run.path, "--int8")
    return run


def without_last_classes(data: Path, work: Path) -> Path:
    folder = work / f"{data.stem}-but-{_HELD_OUT}"
    if not folder.exists():
        folder.mkdir()
        for kept_class in sorted(path for path in data.iterdir() if path.is_dir())[:-_HELD_OUT]:
            (folder / kept_class.name).symlink_to(kept_class.resolve())
    return folder


def photos_to_test(run: Run) -> list[Photo]:
    [test] = find_photos(run, None, "test")
    return list(test.photos)


def pair_row(run: Run, others: list[Photo]) -> Row:
    classifier = Classifier(run.path)
    card = classifier.card

    def look(
        photos: list[Photo],
    ) -> tuple[NDArray[np.float32], NDArray[np.bool_], list[str | None]]:
        """Return each photo's unfamiliarity, whether its score is enough, and its reason."""
        frames = [preprocess_with_size(photo.path, card.preprocessing)[0] for photo in photos]
        pairs = [(classifier.model.run(pixels), pixels) for pixels in frames]
        return (
            np.array([outputs[1].item() for outputs, _ in pairs]),
            np.array(
                [not reason_to_abstain(outputs[:1], pixels, card) for outputs, pixels in pairs]
            ),
            [reason_to_abstain(outputs, pixels, card) for outputs, pixels in pairs],
        )

    own, _, own_reasons = look(photos_to_test(run))
    other, is_sure, reasons = look(others)
    return {
        "familiar": 1 - own_reasons.count(UNFAMILIAR) / len(own),
        "by_score": is_sure.mean(),
        "shipped": reasons.count(None) / len(reasons),
        "at_95": np.mean(is_sure & (other <= np.quantile(own, 0.95))),
        **costs(run),
    }


def costs(run: Run) -> Row:
    content = (run.path / INT8_FILE).read_bytes()
    plain = unpack(without_card(content))
    remove_unfamiliarity(plain)
    plain.signatureDefs = []
    models = [TfliteModel(INT8_FILE, content=each) for each in (pack(plain), content)]
    before_ms, after_ms = interleaved_medians_ms([model.invoke for model in models], seconds=5)
    export = run.shipped_export()
    check = export and export.unsure and export.unsure.unfamiliar_check
    assert check
    return {
        "bytes": check.bytes / (len(content) - check.bytes),
        "latency": after_ms / before_ms - 1,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="+")
    parser.add_argument("--work", required=True, type=Path)
    arguments = parser.parse_args()
    work, first = arguments.work, arguments.data[0]
    work.mkdir(parents=True, exist_ok=True)
    runs = {data.stem: exported(data, work) for data in arguments.data}
    fewer = exported(without_last_classes(first, work), work)
    rows = {
        (own, other): pair_row(run, photos_to_test(runs[other]))
        for own, run in runs.items()
        for other in runs
        if other != own
    }
    rows["Mean", ""] = {key: fmean(row[key] for row in rows.values()) for key in _COLUMNS}
    held_out = [
        p for p in photos_to_test(runs[first.stem]) if p.label not in fewer.record().classes
    ]
    rows[f"{first.stem} without {_HELD_OUT} classes", "Those classes"] = pair_row(fewer, held_out)
    lines = [[*names, *(percent(row[key]) for key in _COLUMNS)] for names, row in rows.items()]
    publish("unfamiliar", markdown(["Model", "Other photos", *_COLUMNS.values()], lines))


if __name__ == "__main__":
    main()
