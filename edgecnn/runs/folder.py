"""Read and write one run folder. Nothing in it depends on where the folder is."""

import hashlib
import platform
import shutil
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from importlib import import_module
from pathlib import Path

from edgecnn.data.photos import Photo
from edgecnn.data.thumbnails import thumbnail
from edgecnn.runs.records import (
    RUN_FORMAT,
    Baseline,
    Benchmark,
    Export,
    History,
    Manifest,
    RunRecord,
)
from edgecnn.runs.searches import SEARCH_FORMAT, Search
from edgecnn.storage import file_sha256, read_record, write_bytes, write_record
from edgecnn.tasks.mistakes import Mistake
from edgecnn.tasks.review import GALLERY_PHOTOS, Review

FLOAT_FILE = "model-float.tflite"
INT8_FILE = "model-int8.tflite"
# By precision, from the largest file to the smallest.
MODEL_FILES = {"float32": FLOAT_FILE, "float16": "model-float16.tflite", "int8": INT8_FILE}
ONNX_FILES = {"float32": "model-float.onnx", "int8": "model-int8.onnx"}
C_FILE, HEADER_FILE = "edgecnn_model.c", "edgecnn_model.h"

_COMPANIONS = (*ONNX_FILES.values(), C_FILE, HEADER_FILE)
_THUMBNAILS = "report-photos"
_FOLDERS = ("exports", "benchmarks", _THUMBNAILS)


@dataclass(frozen=True)
class Run:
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
        """What export starts from, in a run that has no Keras model."""
        return self.path / "source.tflite"

    @property
    def weights_file(self) -> Path:
        """What another run can start from."""
        return self.torch_file if self.record().is_yolo else self.keras_file

    @property
    def checkpoint_file(self) -> Path:
        return self.path / "checkpoint.npz"

    @property
    def report_file(self) -> Path:
        return self.path / "report.html"

    @property
    def start_file(self) -> Path:
        """Only a search's finalist has one."""
        return self.path / "start.keras"

    @property
    def knows_its_photos(self) -> bool:
        return not (self.record().imported_from or self.manifest().inherited_unknown)

    @property
    def search_file(self) -> Path:
        return self.path / "search.json"

    @property
    def search_folder(self) -> Path:
        """Holds a run for the teacher and, while the search lasts, one for each finalist."""
        return self.path / "search"

    @property
    def teacher(self) -> "Run":
        return Run(self.search_folder / "teacher")

    @property
    def tensorboard_folder(self) -> Path:
        return self.path / "tensorboard"

    @property
    def lock_file(self) -> Path:
        return self.path / ".lock"

    def exists(self) -> bool:
        return self.record_file.is_file()

    def owns(self, entry: Path) -> bool:
        """Whether edgecnn, and not the user, put this file or folder in the run."""
        if entry in (self.search_file, self.search_folder):
            return self.search() is not None
        if entry == self.source_file:
            return self.record().from_tflite
        if entry == self.tensorboard_folder:
            return self.record().settings.tensorboard
        names = (*MODEL_FILES.values(), *self._companions(), *_FOLDERS)
        return entry.name in names or entry.match(".*.partial*") or entry in (
            self.record_file, self.manifest_file, self.history_file, self.baseline_file,
            self.weights_file, self.checkpoint_file, self.report_file, self.lock_file,
            self.review_file,
        )  # fmt: skip

    def begin(self, record: RunRecord, manifest: Manifest, search: Search | None = None) -> None:
        """Start afresh, without what an abandoned attempt left here."""
        self.checkpoint_file.unlink(missing_ok=True)
        if self.search():
            shutil.rmtree(self.search_folder, ignore_errors=True)
            self.search_file.unlink()
        if self.exists() and self.owns(self.tensorboard_folder):
            shutil.rmtree(self.tensorboard_folder, ignore_errors=True)
        for folder in _FOLDERS:
            shutil.rmtree(self.path / folder, ignore_errors=True)
        write_record(self.manifest_file, manifest)
        if search:
            write_record(self.search_file, search)
        write_record(self.record_file, record)

    def mark_finished(self, record: RunRecord, frameworks: Mapping[str, str]) -> None:
        versions = {
            name: str(import_module(name).__version__) for name in ("edgecnn", "numpy", "PIL")
        }
        versions |= {**frameworks, "python": platform.python_version()}
        write_record(
            self.record_file, replace(record, versions=versions, finished=datetime.now(UTC))
        )

    def record(self) -> RunRecord:
        return read_record(self.record_file, RunRecord, newest_format=RUN_FORMAT)

    def manifest(self) -> Manifest:
        return read_record(self.manifest_file, Manifest)

    def history(self) -> History:
        return read_record(self.history_file, History)

    def baseline(self) -> Baseline:
        return read_record(self.baseline_file, Baseline)

    def review(self) -> Review | None:
        return read_record(self.review_file, Review) if self.review_file.exists() else None

    def search(self) -> Search | None:
        if not (self.search_file.exists() and self.exists() and self.record().searched):
            return None
        return read_record(self.search_file, Search, newest_format=SEARCH_FORMAT)

    def thumbnail_file(self, sha256: str) -> Path:
        return self.path / _THUMBNAILS / f"{sha256[:16]}.jpg"

    def save_thumbnails(self, gallery: Sequence[Mistake], photos: Iterable[Photo]) -> None:
        """So that the page can be drawn again when the photos are elsewhere."""
        shown = {mistake.sha256 for mistake in gallery[:GALLERY_PHOTOS]}
        for photo in photos:
            if photo.sha256 in shown and (content := thumbnail(photo.path)):
                write_bytes(self.thumbnail_file(photo.sha256), content)

    def save_review(self, review: Review, photos: Sequence[Photo]) -> None:
        for gallery in (review.mistakes, review.suspects):
            self.save_thumbnails(gallery, photos)
        paths = {photo.sha256: photo.path for photo in photos}
        for boxed in review.boxed:
            if content := thumbnail(paths[boxed.sha256], boxed.outlines):
                write_bytes(self.thumbnail_file(boxed.sha256), content)
        write_record(self.review_file, review)

    def model_files(self) -> list[Path]:
        return [path for name in MODEL_FILES.values() if (path := self.path / name).is_file()]

    def onnx_files(self) -> list[Path]:
        return [self.path / name for name in ONNX_FILES.values() if name in self._companions()]

    def exports(self) -> list[Export]:
        """Passed and rejected, oldest first."""
        paths = self.path.glob("exports/*/[!.]*.json")
        return sorted((read_record(path, Export) for path in paths), key=lambda e: e.created)

    def shipped_export(self) -> Export | None:
        """The export that the model file at the top of the run is a copy of."""
        hashes = [file_sha256(path) for path in self.model_files()[-1:]]
        matching = [e for e in self.exports() if e.verdict.passed and e.files[-1].sha256 in hashes]
        return matching[-1] if matching else None

    def save_export(self, export: Export, contents: Mapping[str, bytes]) -> None:
        """A rejected export leaves its record and touches no model file."""
        folder = self.path / "exports" / export.recipe
        if not export.verdict.passed:
            write_record(folder / "rejected.json", export)
            return
        int8_file = self.path / INT8_FILE
        if (
            INT8_FILE in contents
            and int8_file.is_file()
            and int8_file.read_bytes() != contents[INT8_FILE]
        ):
            # They are of the model that is being replaced. Their own export's folder keeps them.
            for name in self._companions():
                (self.path / name).unlink()
        for name, content in contents.items():
            write_bytes(folder / name, content)
        write_record(folder / "export.json", export)
        (folder / "rejected.json").unlink(missing_ok=True)
        for name, content in contents.items():
            write_bytes(self.path / name, content)

    def benchmarks(self, sha256: str) -> list[Benchmark]:
        paths = self._benchmark_folder(sha256).glob("[!.]*.json")
        return sorted((read_record(path, Benchmark) for path in paths), key=lambda b: b.created)

    def save_benchmark(self, benchmark: Benchmark) -> None:
        """Replaces only an earlier one of the same file, device, threads and photos."""
        measurement = benchmark.measurement
        setup = (benchmark.device, benchmark.machine.model, measurement.threads, benchmark.photos)
        name = hashlib.sha256(repr(setup).encode()).hexdigest()[:12]
        write_record(self._benchmark_folder(measurement.sha256) / f"{name}.json", benchmark)

    def _companions(self) -> list[str]:
        """The ONNX and C files at the top that an export wrote. Others are the user's."""
        return [
            name
            for name in _COMPANIONS
            if (self.path / name).is_file() and any(self.path.glob(f"exports/*/{name}"))
        ]

    def _benchmark_folder(self, sha256: str) -> Path:
        return self.path / "benchmarks" / sha256[:16]
