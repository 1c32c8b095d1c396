"""Which files in a run edgecnn can show that it wrote. It deletes and overwrites no others.

A name is not enough. A record must parse as one, and any other file must be vouched for by such a
record, by its hash where the record has one. So the runs of every release need no list of files.
"""

import re
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from edgecnn.file_marks import is_own_page
from edgecnn.runs.benchmarks import Benchmark
from edgecnn.runs.exports import Export
from edgecnn.runs.records import Baseline, History, Manifest, RunRecord
from edgecnn.runs.searches import Search
from edgecnn.storage import file_sha256, is_scratch, record_or_none, remove_files, set_aside
from edgecnn.tasks.review import Review

if TYPE_CHECKING:
    from edgecnn.runs.folder import Run

_EXPORT_RECORDS = ("export.json", "rejected.json")
_RECIPE_NAME = re.compile(r"(prune|sparsity|clusters|float|int8).*")
_BENCHMARK_NAME = re.compile(r"[0-9a-f]{12}\.json")
_COPYING_SECONDS = 2  # copying a run may date its files in any order
_C_SUFFIXES = (".c", ".h")
_EVENTS_NAME = re.compile(r"events\.out\.tfevents\.(\d+)\..+")
# What the profilers of TensorFlow, JAX and PyTorch write.
_TRACES = ("plugins/profile/*/*.xplane.pb", "plugins/profile/*/*.trace.json.gz", "*.pt.trace.json")


def holds_a_run(run: "Run") -> bool:
    """Tell whether this is one of edgecnn's runs, even a damaged one."""
    return any(record_or_none(path, kind) for path, kind in _record_kinds(run).items())


def owned_files(run: "Run") -> list[Path]:
    """List every file that edgecnn wrote here. Each comes before the record that vouches for it."""
    paths = [
        *_scratch_files(run),
        *([run.report_file] if is_own_page(run.report_file) else []),
        *_benchmark_files(run),
        *export_files(run),
        *_thumbnails(run),
        *_tensorboard_files(run),
        *finalists_files(run),
        *(_files_of_subrun(run.teacher) if record_or_none(run.search_file, Search) else []),
        *training_files(run),
    ]
    return _regular_files(paths)


def clear(run: "Run") -> None:
    """Delete edgecnn's files, and set aside leftovers that would pass for the next run's."""
    remove_files(owned_files(run), below=run.path)
    with suppress(OSError):
        run.search_folder.rmdir()
    damaged = [path for path, export in export_records(run).items() if export is None]
    # Its export's record is lost, and under this name it would pass for the next run's model.
    stale = [path for path in run.path.glob("model-*.tflite") if _is_stale_model(path)]
    for path in (*damaged, *stale):
        set_aside(path)


def training_files(run: "Run") -> list[Path]:
    """List the trained model, the checkpoint and the records at the top of the run."""
    paths: list[Path] = []
    if record := record_or_none(run.record_file, RunRecord):
        paths += _trained_models(run, record)
    if "history.npy" in _zip_members(run.checkpoint_file):
        paths.append(run.checkpoint_file)
    kinds = {run.search_file: Search, run.review_file: Review, **_record_kinds(run)}
    paths += [path for path, kind in kinds.items() if record_or_none(path, kind)]
    return _regular_files(paths)


def export_records(run: "Run") -> dict[Path, Export | None]:
    """Read each export's record, with None for a damaged one. A user's copies are left out."""
    records = {}
    for path in sorted(run.exports_folder.glob("*/*.json")):
        if path.name in _EXPORT_RECORDS and _RECIPE_NAME.fullmatch(path.parent.name):
            export = record_or_none(path, Export)
            if export is None or export.recipe == path.parent.name:
                records[path] = export
    return records


def hashes_of(export: Export) -> dict[str, str]:
    """Return the SHA-256 of each model file that an export wrote, by name."""
    onnx_files = [file for file in export.onnx if file.verdict.passed]
    hashes = {file.name: file.sha256 for file in export.files}
    return hashes | {file.name: file.sha256 for file in onnx_files} if export.verdict.passed else {}


def export_files(run: "Run") -> list[Path]:
    """List the exports' copies at the top of the run, their files, and their records."""
    copies = []
    originals = []
    records = {path: export for path, export in export_records(run).items() if export}
    for record_file, export in records.items():
        hashes = hashes_of(export) | _c_hashes(record_file.parent, export)
        for name, sha256 in hashes.items():
            copies += _if_unchanged(run.path / name, sha256)
            originals += _if_unchanged(record_file.parent / name, sha256)
    return _regular_files([*copies, *originals, *records])


def benchmark_records(folder: Path) -> dict[Path, Benchmark | None]:
    """Read the benchmarks of one model file, with None for a damaged one."""
    paths = (path for path in folder.glob("*.json") if _BENCHMARK_NAME.fullmatch(path.name))
    return {path: record_or_none(path, Benchmark) for path in sorted(paths)}


def finalists_files(run: "Run") -> Iterator[Path]:
    """Yield the files of the runs that a search trained for its candidates."""
    search = record_or_none(run.search_file, Search)
    for candidate in search.candidates if search else ():
        path = run.search_folder / candidate.shape.folder_name
        yield from _files_of_subrun(replace(run, path=path))


def has_card(path: Path) -> bool:
    """Tell whether this is a model file that edgecnn exported, from whichever run."""
    return "edgecnn.json" in _zip_members(path)


def _record_kinds(run: "Run") -> dict[Path, type[object]]:
    return {
        run.baseline_file: Baseline,
        run.history_file: History,
        run.manifest_file: Manifest,
        run.record_file: RunRecord,
    }


def _scratch_files(run: "Run") -> list[Path]:
    folders = (*run.exports_folder.glob("*"), *run.benchmarks_folder.glob("*"))
    places = (run.path, run.thumbnails_folder, *folders)
    return [path for place in places for path in place.glob(".*") if is_scratch(path)]


def _files_of_subrun(run: "Run") -> list[Path]:
    if run.path.is_symlink() or not run.path.is_dir():
        return []
    return _regular_files([run.start_file, *owned_files(run)])


def _trained_models(run: "Run", record: RunRecord) -> Iterator[Path]:
    """Leave out a model that the user has saved over the trained one."""
    for path in _regular_files(run.model_paths(record)):
        if record.model_sha256:
            yield from _if_unchanged(path, record.model_sha256.get(path.name, ""))
            continue
        # Releases up to 0.4 recorded no hash, but wrote the model before the record.
        seconds_newer = path.stat().st_mtime - run.record_file.stat().st_mtime
        if record.finished and seconds_newer <= _COPYING_SECONDS:
            yield path


def _is_stale_model(path: Path) -> bool:
    return bool(re.fullmatch(r"model-(float|float16|int8)", path.stem)) and has_card(path)


def _c_hashes(folder: Path, export: Export) -> dict[str, str]:
    """An export records no hash of its C files, so their text has to vouch for them."""
    if not (export.verdict.passed and export.mcu):
        return {}
    paths = (path for path in folder.glob("edgecnn_model.?") if path.suffix in _C_SUFFIXES)
    return {
        path.name: file_sha256(path)
        for path in _regular_files(list(paths))
        if b"edgecnn_model[EDGECNN_MODEL_BYTES]" in path.read_bytes()
    }


def _benchmark_files(run: "Run") -> Iterator[Path]:
    for folder in run.benchmarks_folder.glob("*"):
        for path, benchmark in benchmark_records(folder).items():
            if benchmark and folder.name == benchmark.measurement.sha256[:16]:
                yield path


def _thumbnails(run: "Run") -> Iterator[Path]:
    """Each is named by the hash of one of the run's photos."""
    present = {*run.thumbnails_folder.glob("*.jpg")}
    if present and (manifest := record_or_none(run.manifest_file, Manifest)):
        hashes = [entry.sha256 for entry in manifest.photos]
        hashes += [photo.sha256 for photo in manifest.pool.to_label] if manifest.pool else []
        yield from present & set(map(run.thumbnail_file, hashes))


def _tensorboard_files(run: "Run") -> Iterator[Path]:
    """An events file is named by the second in which it was begun, which the run must span."""
    record = record_or_none(run.record_file, RunRecord)
    if not (record and record.settings.tensorboard):
        return
    for path in run.tensorboard_folder.glob("*"):
        if match := _EVENTS_NAME.fullmatch(path.name):
            second = int(match[1])
            is_later = record.finished and second > record.finished.timestamp()
            if second >= int(record.started.timestamp()) and not is_later:
                yield path
    for pattern in _TRACES:
        yield from run.tensorboard_folder.glob(pattern)


def _if_unchanged(path: Path, sha256: str) -> list[Path]:
    return [path] if path.is_file() and file_sha256(path) == sha256 else []


def _regular_files(paths: list[Path]) -> list[Path]:
    """Keep each once. edgecnn makes no links, so a link is the user's."""
    return [path for path in dict.fromkeys(paths) if path.is_file() and not path.is_symlink()]


def _zip_members(path: Path) -> list[str]:
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.namelist()
    except (OSError, zipfile.BadZipFile):
        return []
