"""Every run and sweep of the studies. One that was stopped goes on from where it was."""

import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edgecnn.recipes import Recipe, load_recipe
from edgecnn.runs.folder import Run
from edgecnn.runs.sweeps import Sweep, SweepFolder
from edgecnn.storage import building
from edgecnn.workflows.pretrain import pretrain
from edgecnn.workflows.sweep import sweep
from edgecnn.workflows.train import train

# What makes each study fit on two cores.
REDUCED: dict[str, dict[str, Any]] = {
    "simple-cnn-rate-dropout": {"epochs": 10},
    "animals10-staged": {"sweep": {"trial": {"epochs": 10, "per_class": 100}}},
    "animals10-alexnet": {"size": 67, "epochs": 6},
    "animals10-googlenet": {"size": 48, "epochs": 6},
    "animals10-simsiam": {"size": 48, "epochs": 1},
    "animals10-yolov8": {"size": 64, "epochs": 15, "pretrained": False, "freeze": False},
}
SWEEP_PHOTOS = 300  # of each CIFAR-10 class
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
            few, settings = self._part("few-labels", FEW_LABELS), _FEW_LABEL_RUNS[name]
            if name.startswith("simsiam"):
                settings = settings | {"weights": self._encoder("cifar10-simsiam", few).path}
            return self._trained(name, few, load_recipe(None, **settings))
        return self._trained(name, self.data, recipe(name))

    def sweep(self, name: str) -> Sweep:
        folder, given = SweepFolder(self.work / name), recipe(name)
        if not (folder.exists() and folder.record().full_run):
            data = self._part("part", SWEEP_PHOTOS, tests=False) if "simple" in name else self.data
            sweep(data, given.train, given.sweep, out=folder.path)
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

    def _part(self, name: str, per_class: int, *, tests: bool = True) -> Path:
        """Of CIFAR-10. Its validation photos are among those, since their labels cost as much."""
        part = self.work / name
        if not part.exists():
            with building(part) as staged:
                for split in ("train", "test"):
                    for folder in (self.data / split).iterdir():
                        (staged / split / folder.name).mkdir(parents=True)
                        count = per_class if split == "train" else None if tests else 10
                        for photo in sorted(folder.iterdir())[:count]:
                            shutil.copyfile(photo, staged / photo.relative_to(self.data))
        return part


def recipe(name: str) -> Recipe:
    return load_recipe(Path(__file__).with_name(f"{name}.toml"), **REDUCED.get(name, {}))
