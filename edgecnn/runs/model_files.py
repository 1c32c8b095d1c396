"""The model files that a benchmark is asked about."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from edgecnn.runs.finding import finished_run, run_of_file
from edgecnn.runs.folder import Run
from edgecnn.runtime.errors import InputError
from edgecnn.runtime.interpreter import TfliteModel
from edgecnn.storage import file_sha256
from edgecnn.tasks import TASKS, Task
from edgecnn.text import shell_path


@dataclass(frozen=True)
class ModelFile:
    path: Path
    model: TfliteModel  # loaded here first, so that a bad file never costs a trip to the board
    run: Run | None
    reference: bool = False  # a run brought it along, to compare its shipped file with
    onnx_files: tuple[Path, ...] = ()  # that its run brought, for a Jetson's GPU

    @property
    def knows_its_photos(self) -> bool:
        return bool(self.run and self.run.knows_its_photos)

    def best_threads(self, device: str) -> int:
        """By p95, in the run's benchmarks of this file on that device. Without any, one."""
        kept = self.run.benchmarks(file_sha256(self.path)) if self.run else []
        measured = [benchmark.measurement for benchmark in kept if benchmark.device == device]
        return min(measured, key=lambda m: m.latency_ms.p95).threads if measured else 1


def find_model_files(targets: Sequence[Path]) -> list[ModelFile]:
    """A run brings its float and int8 files. With no targets, the newest run does."""
    subjects = []
    for target in targets or [finished_run(None).path]:
        if not target.is_dir():
            subjects.append(ModelFile(target, TfliteModel(target), run_of_file(target)))
            continue
        run = finished_run(target)
        *others, shipped = exported_files(run)
        subjects += [ModelFile(path, TfliteModel(path), run, reference=True) for path in others]
        subjects.append(
            ModelFile(shipped, TfliteModel(shipped), run, False, tuple(run.onnx_files()))
        )
    return subjects


def common_task(subjects: Sequence[ModelFile]) -> Task:
    paths = {s.model.task: s.path for s in subjects}
    if len(paths) > 1:
        kinds = " and ".join(f"{path} is for {task}" for task, path in paths.items())
        raise InputError(f"{kinds}, so they cannot share photos. Give one kind at a time.")
    return TASKS[next(iter(paths))]


def exported_files(run: Run) -> list[Path]:
    if not run.model_files():
        raise InputError(
            f"{run.path} has no exported model yet. "
            f"Run `edgecnn export {shell_path(run.path)} --int8` first."
        )
    return run.model_files()
