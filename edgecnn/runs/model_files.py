"""Resolve the runs and .tflite paths that a command is given into model files."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from edgecnn.runs.finding import finished_run, run_of_file
from edgecnn.runs.folder import Run
from edgecnn.runtime.errors import InputError
from edgecnn.runtime.interpreter import TfliteModel
from edgecnn.runtime.text import shell_path
from edgecnn.storage import file_sha256
from edgecnn.tasks import TASKS, Task


@dataclass(frozen=True)
class ModelFile:
    """A loaded .tflite file, and the run that it belongs to, if any."""

    path: Path
    model: TfliteModel  # loaded here first, so that a bad file never costs a trip to the board
    run: Run | None
    reference: bool = False  # included only to compare its run's shipped file with
    onnx_files: tuple[Path, ...] = ()  # from its run, for a Jetson's GPU

    @property
    def knows_its_photos(self) -> bool:
        """Whether there is a full record of the photos that it was trained on."""
        return bool(self.run and self.run.knows_its_photos)

    def best_threads(self, device: str) -> int:
        """Return the thread count with the lowest stored p95 on a device, or 1 without any."""
        benchmarks = self.run.benchmarks(file_sha256(self.path)) if self.run else []
        measured = [benchmark.measurement for benchmark in benchmarks if benchmark.device == device]
        return min(measured, key=lambda m: m.latency_ms.p95).threads if measured else 1


def find_model_files(targets: Sequence[Path]) -> list[ModelFile]:
    """Load each target: a file, or a run's exported files with the shipped one last.

    With no targets, the newest run is used.
    """
    model_files = []
    for target in targets or [finished_run(None).path]:
        if not target.is_dir():
            model_files.append(ModelFile(target, TfliteModel(target), run_of_file(target)))
            continue
        run = finished_run(target)
        *others, shipped = exported_files(run)
        model_files += [ModelFile(path, TfliteModel(path), run, reference=True) for path in others]
        model_files.append(
            ModelFile(shipped, TfliteModel(shipped), run, onnx_files=tuple(run.onnx_files()))
        )
    return model_files


def find_model_file(target: str | Path) -> ModelFile:
    """Load a .tflite file, or the one that a run ships."""
    return find_model_files([Path(target)])[-1]


def common_task(model_files: Sequence[ModelFile]) -> Task:
    """Return the task that all the files share, or raise if they differ."""
    paths = {file.model.task: file.path for file in model_files}
    if len(paths) > 1:
        kinds = " and ".join(f"{path} is for {task}" for task, path in paths.items())
        raise InputError(f"{kinds}, so they cannot share photos. Give one kind at a time.")
    return TASKS[next(iter(paths))]


def exported_files(run: Run) -> list[Path]:
    """Return a run's .tflite files, largest first, or raise if it has not been exported."""
    if not run.model_files():
        raise InputError(
            f"{run.path} has no exported model yet. "
            f"Run `edgecnn export {shell_path(run.path)} --int8` first."
        )
    return run.model_files()
