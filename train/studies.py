"""Every run and sweep of the studies. One that is finished is kept, and one that was cut resumes."""

import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edgecnn.recipes import Recipe, load_recipe
from edgecnn.runs.folder import Run
from edgecnn.runs.sweeps import Sweep, SweepFolder
from edgecnn.workflows.pretrain import pretrain
from edgecnn.workflows.sweep import sweep
from edgecnn.workflows.train import train

FEW_LABELS = 100
_FEW_CHANGES = {"flip": True, "shift": 0.1, "zoom_out": 0.0}
_FEW_LABEL_RUNS: dict[str, dict[str, Any]] = {
    "random-frozen": {"model": "resnet8", "freeze": True},
    "scratch": {"model": "resnet8", "epochs": 100, "augment": _FEW_CHANGES},
    "simsiam-frozen": {"freeze": True},
    "simsiam-tuned": {"augment": _FEW_CHANGES},
}


@dataclass(frozen=True)
class Studies:
    data: Path
    work: Path

    def run(self, name: str) -> Run:
        if name == "animals10-simsiam":
            encoder = self._encoder(name, self.data)
            return self._trained(
                name, self.data, load_recipe(None, weights=encoder.path, freeze=True)
            )
        if name in _FEW_LABEL_RUNS:
            few, settings = self._few_labels(), _FEW_LABEL_RUNS[name]
            if name.startswith("simsiam"):
                settings = settings | {"weights": self._encoder("cifar10-simsiam", few).path}
            return self._trained(name, few, load_recipe(None, **settings))
        return self._trained(name, self.data, recipe(name))

    def sweep(self, name: str) -> Sweep:
        folder, given = SweepFolder(self.work / name), recipe(name)
        if not (folder.exists() and folder.record().full_run):
            sweep(self.data, given.train, given.sweep, out=folder.path)
        return folder.record()

    def _trained(self, name: str, data: Path, given: Recipe) -> Run:
        run = Run(self.work / name)
        if not (run.exists() and run.record().finished):
            train(data, given.train, out=run.path, resume=run.exists())
        return run

    def _encoder(self, name: str, labels: Path) -> Run:
        run = Run(self.work / f"{name}-encoder")
        if not (run.exists() and run.record().finished):
            settings = recipe(name).train
            pretrain(self.data, settings, labels=labels, out=run.path, resume=run.exists())
        return run

    def _few_labels(self) -> Path:
        """The validation photos are among the few, since their labels cost as much."""
        few = self.work / "few-labels"
        if not few.exists():
            for folder in (self.data / "train").iterdir():
                (few / "train" / folder.name).mkdir(parents=True)
                for photo in sorted(folder.iterdir())[:FEW_LABELS]:
                    shutil.copyfile(photo, few / "train" / folder.name / photo.name)
            (few / "test").symlink_to((self.data / "test").resolve())
        return few


def recipe(name: str) -> Recipe:
    return load_recipe(Path(__file__).with_name(f"{name}.toml"))
