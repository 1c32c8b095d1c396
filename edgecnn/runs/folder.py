"""Read and write one run folder. Nothing in it depends on where the folder is."""

import hashlib
import logging
import platform
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from importlib import import_module
from pathlib import Path

from edgecnn.data.photos import Photo
from edgecnn.data.thumbnails import LARGE_PX, close_up, thumbnail
from edgecnn.runs import ownership
from edgecnn.runs.benchmarks import Benchmark
from edgecnn.runs.exports import Export
from edgecnn.runs.pool import PhotoToLabel
from edgecnn.runs.records import RUN_FORMAT, Baseline, History, Manifest, RunRecord
from edgecnn.runs.searches import SEARCH_FORMAT, Search
from edgecnn.settings import ExportSettings
from edgecnn.storage import (
    Record,
    file_sha256,
    read_record,
    record_or_none,
    refuse_overwriting,
    remove_files,
    set_aside,
    write_bytes,
    write_record,
)
from edgecnn.tasks.classification.mistakes import Mistake
from edgecnn.tasks.review import GALLERY_PHOTOS, Review

logger = logging.getLogger(__name__)

FLOAT_FILE = "model-float.tflite"
INT8_FILE = "model-int8.tflite"
# By precision, from the largest file to the smallest.
MODEL_FILES = {"float32": FLOAT_FILE, "float16": "model-float16.tflite", "int8": INT8_FILE}
ONNX_FILES = {"float32": "model-float.onnx", "int8": "model-int8.onnx"}
C_FILE = "edgecnn_model.c"
HEADER_FILE = "edgecnn_model.h"

_EXTRA_FORMAT_FILES = (*ONNX_FILES.values(), C_FILE, HEADER_FILE)


@dataclass(frozen=True)
class Run:
    """A run's folder: the path of each file in it, and methods to read and write those."""

    path: Path

    @property
    def record_file(self) -> Path:
        return self.path / "run.json"

    @property
    def manifest_file(self) -> Path:
        return self.path / "manifest.json"

    @property
    def history_file(self) -> Path:
        return self.path / "history.json"

    @property
    def baseline_file(self) -> Path:
        return self.path / "baseline.json"

    @property
    def review_file(self) -> Path:
        return self.path / "review.json"

    @property
    def keras_file(self) -> Path:
        return self.path / "model.keras"

    @property
    def torch_file(self) -> Path:
        return self.path / "model.pt"

    @property
    def source_file(self) -> Path:
        """The float .tflite that export starts from, in a run that has no Keras model."""
        return self.path / "source.tflite"

    @property
    def weights_file(self) -> Path:
        """The weights that another run can start from."""
        return self.torch_file if self.record().family == "ultralytics" else self.keras_file

    @property
    def checkpoint_file(self) -> Path:
        return self.path / "checkpoint.npz"

    @property
    def report_file(self) -> Path:
        return self.path / "report.html"

    @property
    def start_file(self) -> Path:
        """The weights that a search's finalist starts from. Other runs have none."""
        return self.path / "start.keras"

    @property
    def knows_its_photos(self) -> bool:
        """Whether the manifest lists every photo that shaped the model."""
        return self.record().kind != "imported" and not self.manifest().inherited_unknown

    @property
    def search_file(self) -> Path:
        return self.path / "search.json"

    @property
    def search_folder(self) -> Path:
        """The folder of a search's teacher run and, while it lasts, its finalists' runs."""
        return self.path / "search"

    @property
    def teacher(self) -> "Run":
        """The run in which a search trains its teacher."""
        return Run(self.search_folder / "teacher")

    @property
    def tensorboard_folder(self) -> Path:
        return self.path / "tensorboard"

    @property
    def exports_folder(self) -> Path:
        return self.path / "exports"

    @property
    def benchmarks_folder(self) -> Path:
        return self.path / "benchmarks"

    @property
    def thumbnails_folder(self) -> Path:
        return self.path / "report-photos"

    def exists(self) -> bool:
        return self.record_file.is_file()

    def model_paths(self, record: RunRecord) -> list[Path]:
        """Return where a run of this kind keeps its trained model."""
        if record.family == "ultralytics":
            return [self.torch_file, self.source_file]
        return [self.source_file if record.family != "keras" else self.keras_file]

    def begin(self, record: RunRecord, manifest: Manifest, search: Search | None = None) -> None:
        """Start afresh, without what an abandoned attempt left here."""
        ownership.clear(self)
        for path in (self.record_file, self.manifest_file, self.checkpoint_file):
            set_aside(path)
        if search:
            set_aside(self.search_file)
        self.make_way_for_results(record)
        write_record(self.manifest_file, manifest)
        if search:
            write_record(self.search_file, search)
        write_record(self.record_file, record)

    def make_way_for_results(self, record: RunRecord) -> None:
        """Set aside any file of the user's that the end of training would overwrite."""
        owned = ownership.training_files(self)
        results = (self.history_file, self.baseline_file, self.review_file)
        for path in (*results, *self.model_paths(record)):
            if path not in owned:
                set_aside(path)

    def mark_finished(self, record: RunRecord, frameworks: Mapping[str, str]) -> None:
        """Write the record with the time, the libraries' versions and the model's hashes."""
        versions = {
            name: str(import_module(name).__version__) for name in ("edgecnn", "numpy", "PIL")
        }
        versions |= {**frameworks, "python": platform.python_version()}
        hashes = {path.name: file_sha256(path) for path in self.model_paths(record)}
        record = replace(record, versions=versions, finished=datetime.now(UTC), model_sha256=hashes)
        write_record(self.record_file, record)

    def record(self) -> RunRecord:
        return read_record(self.record_file, RunRecord, newest_format=RUN_FORMAT)

    def manifest(self) -> Manifest:
        return read_record(self.manifest_file, Manifest)

    def history(self) -> History:
        return read_record(self.history_file, History)

    def baseline(self) -> Baseline:
        return read_record(self.baseline_file, Baseline)

    def review(self) -> Review | None:
        """Read the model's mistakes and suspected label errors, if they were stored."""
        if not self.review_file.exists():
            return None
        review = read_record(self.review_file, Review)
        if review.suspects and review.unchecked_classes is None:
            # Up to 0.4.0, a weak model's mistakes were stored as suspects too.
            classes = self.baseline().scores.classes
            return review.limited_to_known_classes({row.label: row.recall for row in classes})
        return review

    def search(self) -> Search | None:
        """Read the budget search that made this run, if one did."""
        if not (self.search_file.exists() and self.exists() and self.record().kind == "searched"):
            return None
        return read_record(self.search_file, Search, newest_format=SEARCH_FORMAT)

    def thumbnail_file(self, sha256: str) -> Path:
        return self.thumbnails_folder / f"{sha256[:16]}.jpg"

    def save_thumbnails(
        self,
        gallery: Sequence[Mistake | PhotoToLabel],
        photos: Iterable[Photo],
        most: int | None = GALLERY_PHOTOS,
    ) -> None:
        """Store a gallery's thumbnails, so that the report can be drawn without the photos."""
        shown = {item.sha256 for item in gallery[:most]}
        for photo in photos:
            if photo.sha256 in shown and (content := thumbnail(photo.path, size_px=LARGE_PX)):
                write_bytes(self.thumbnail_file(photo.sha256), content)

    def save_review(self, review: Review, photos: Sequence[Photo]) -> None:
        """Store a review with the thumbnails that it shows."""
        shown = (
            *review.mistakes[:GALLERY_PHOTOS],
            *review.suspects[:GALLERY_PHOTOS],
            *review.examples,
        )
        self.save_thumbnails(shown, photos, most=None)
        paths = {photo.sha256: photo.path for photo in photos}
        for boxed in review.boxed:
            if content := thumbnail(paths[boxed.sha256], boxed.outlines):
                write_bytes(self.thumbnail_file(boxed.sha256), content)
        for error in review.box_errors:
            if content := close_up(paths[error.sha256], error.outline):
                write_bytes(self.thumbnail_file(error.picture_name), content)
        write_record(self.review_file, review)

    def model_files(self) -> list[Path]:
        """List the exported .tflite files at the top of the run, largest first."""
        return self._exported(MODEL_FILES.values())

    def onnx_files(self) -> list[Path]:
        """List the exported ONNX files at the top of the run, the float one first."""
        return self._exported(ONNX_FILES.values())

    def exports(self) -> list[Export]:
        """Read all exports, oldest first, without test scores against outdated labels."""
        exports = sorted(_readable(ownership.export_records(self)), key=lambda e: e.created)
        rescored = self._rescored() if exports else None
        return [e.unscored() if rescored and e.created < rescored else e for e in exports]

    def shipped_export(self) -> Export | None:
        """Return the export that the smallest model file at the top of the run came from."""
        hashes = [file_sha256(path) for path in self.model_files()[-1:]]
        matching = [e for e in self.exports() if e.verdict.passed and e.files[-1].sha256 in hashes]
        return matching[-1] if matching else None

    def check_room_for_export(self, settings: ExportSettings) -> None:
        """Refuse, before the work, if a file of the user's has a name that this export needs."""
        names = [FLOAT_FILE]
        if settings.float16:
            names.append(MODEL_FILES["float16"])
        if settings.int8:
            names.append(INT8_FILE)
        if settings.onnx:
            names += ONNX_FILES.values()
        if settings.mcu:
            names += [C_FILE, HEADER_FILE]
        for path in (self.path / name for name in names):
            # A file that edgecnn once wrote may only be damaged, so `save_export` sets that aside.
            was_exported = any(self.exports_folder.glob(f"*/{path.name}"))
            if path.exists() and not (was_exported or ownership.has_card(path)):
                refuse_overwriting(path, "Move or rename it, since the export needs its name.")

    def save_export(self, export: Export, contents: Mapping[str, bytes]) -> None:
        """Store an export's record and files, and copy the files to the top of the run.

        A rejected export leaves its record and touches no model file.
        """
        folder = self.exports_folder / export.recipe
        owned = ownership.export_files(self)
        rejection = folder / "rejected.json"
        record_file = folder / "export.json" if export.verdict.passed else rejection
        if record_file not in owned:
            set_aside(record_file)
        if not export.verdict.passed:
            write_record(record_file, export)
            return
        for path in (place / name for place in (folder, self.path) for name in contents):
            if path not in owned:
                set_aside(path)
        # What this recipe wrote last time and not now would be left without a record.
        outdated = [path for path in owned if path.parent == folder and path != record_file]
        int8_file = self.path / INT8_FILE
        keeps_int8 = int8_file in owned and int8_file.read_bytes() == contents.get(INT8_FILE)
        if INT8_FILE in contents and not keeps_int8:
            # They are of the model that is being replaced. Their own export's folder keeps them.
            outdated += [
                self.path / name for name in _EXTRA_FORMAT_FILES if self.path / name in owned
            ]
        for name, content in contents.items():
            write_bytes(folder / name, content)
        write_record(record_file, export)
        remove_files((path for path in outdated if path.name not in contents), below=self.path)
        for name, content in contents.items():
            write_bytes(self.path / name, content)

    def benchmarks(self, sha256: str) -> list[Benchmark]:
        """Read the benchmarks of the model file with this hash, oldest first.

        Those from before the test labels changed keep only their timings.
        """
        records = ownership.benchmark_records(self._benchmark_folder(sha256))
        benchmarks = sorted(_readable(records), key=lambda b: b.created)
        rescored = self._rescored() if benchmarks else None
        return [b.unscored() if rescored and b.created < rescored else b for b in benchmarks]

    def save_benchmark(self, benchmark: Benchmark) -> None:
        """Store a benchmark, in place of any with the same file, device, threads and photos."""
        measurement = benchmark.measurement
        setup = (benchmark.device, benchmark.machine.model, measurement.threads, benchmark.photos)
        name = hashlib.sha256(repr(setup).encode()).hexdigest()[:12]
        path = self._benchmark_folder(measurement.sha256) / f"{name}.json"
        if not record_or_none(path, Benchmark):
            set_aside(path)
        write_record(path, benchmark)

    def _exported(self, names: Iterable[str]) -> list[Path]:
        """Return these files at the top, but for those that no export wrote: the user's."""
        exports = ownership.export_records(self).values()
        exported = {name for export in exports if export for name in ownership.hashes_of(export)}
        paths = (self.path / name for name in names if name in exported)
        return [path for path in paths if path.is_file()]

    def _rescored(self) -> datetime | None:
        baseline = record_or_none(self.baseline_file, Baseline)
        return baseline.rescored if baseline else None

    def _benchmark_folder(self, sha256: str) -> Path:
        return self.benchmarks_folder / sha256[:16]


def _readable(records: Mapping[Path, Record | None]) -> list[Record]:
    for path, record in records.items():
        if record is None:
            logger.warning(f"Leaving out {path}, which is damaged. Restore it, or delete it.")
    return [record for record in records.values() if record]
