"""The time of every command and of its Python call. Writes its table in docs/results.md.

    python -m train.commands_benchmark PHOTOS --work FOLDER

PHOTOS is a folder of class folders. A set a tenth as large and one ten times as large are made from
it. Each column starts from an empty cache. Delete a cell's JSON file in FOLDER to time it again.
Run this on an idle machine.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from quantize.benchmark import Row, kept
from quantize.tables import markdown, publish
from train.data_benchmark import tenfold

_PYTHON_CALL = """
import json, sys, edgecnn
name, arguments, options = json.loads(sys.argv[1])
getattr(edgecnn, name)(*arguments, **options)
"""
_SWEEP = 'model = "resnet8"\nsize = 16\nepochs = 1\n[sweep.space]\nbatch_size = [64, 128]\n'


@dataclass(frozen=True)
class Call:
    """One command, which can be typed or called."""

    command: str
    arguments: tuple[str, ...] = ()
    options: dict[str, object] = field(default_factory=dict)
    function: str = ""  # if its name is not the command's
    note: str = ""

    @property
    def title(self) -> str:
        return f"`{self.command}`{self.note}"

    def typed(self) -> list[str]:
        words = ["-m", "edgecnn", *self.command.split(), *self.arguments]
        for name, value in self.options.items():
            words += [f"--{name.replace('_', '-')}", *([] if value is True else [str(value)])]
        return words

    def called(self) -> list[str]:
        call = [self.function or self.command, self.arguments, self.options]
        return ["-c", _PYTHON_CALL, json.dumps(call)]


def calls(data: str) -> list[Call]:
    """Return the commands, in an order in which each finds what it needs."""
    quick = {"size": 96, "epochs": 1, "force": True}
    return [
        Call("audit", (data,)),
        Call("audit", (data,), note=", again"),
        Call("train", (data,), quick | {"out": "first"}),
        Call("export", ("first",), {"int8": True, "max_drop": 100, "force": True}),
        Call("bench", ("first",)),
        Call("run", (data,), quick | {"out": "second", "max_drop": 100, "seed": 1}),
        Call("compare", ("first", "second"), {"max_drop": 100}),
        Call("predict", ("first", data)),
        Call("camera", ("first",), {"source": data}),
        Call("deploy", ("first",), {"device": "local"}),
        Call("report", ("first",)),
        Call("pretrain", (data,), quick | {"model": "resnet8", "size": 16, "out": "encoder"}),
        Call("sweep", (data,), {"recipe": "sweep.toml", "out": "sweep"}),
        Call("device check", ("local",), function="check_device"),
        Call("models", function="list_models"),
        Call("cache"),
    ]


def tenth(photos: Path, folder: Path) -> Path:
    for source in sorted(photos.iterdir()):
        (folder / source.name).mkdir(parents=True, exist_ok=True)
        for path in sorted(source.iterdir())[::10]:
            shutil.copyfile(path, folder / source.name / path.name)
    return folder


def timed(words: list[str], folder: Path) -> Row:
    """Time a whole Python process. Its cache, its runs and what it deploys stay in `folder`."""
    weights = os.environ.get("HF_HOME", Path.home() / ".cache" / "huggingface")
    places = {"HF_HOME": weights, "HOME": folder, "XDG_CACHE_HOME": folder / "cache"}
    environment = os.environ | {name: str(path) for name, path in places.items()}
    start = time.monotonic()
    with (folder / "output.log").open("ab") as log:
        command = [sys.executable, *words]
        subprocess.run(command, cwd=folder, env=environment, stdout=log, stderr=log, check=True)
    return {"seconds": time.monotonic() - start}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--work", required=True, type=Path)
    arguments = parser.parse_args()
    work, photos = arguments.work.resolve(), arguments.photos
    sets = (
        tenth(photos, work / f"{photos.name}-tenth"),
        tenfold(photos, work / f"{photos.name}-tenfold"),
    )
    header = ["Command"]
    rows = [[call.title] for call in calls("")]
    for data in sets:
        for interface, words in (("command", Call.typed), ("Python", Call.called)):
            header.append(f"{len(list(data.glob('*/*'))):,} photos, {interface}")
            folder = work / f"{data.name}-{interface}"
            folder.mkdir(exist_ok=True)
            (folder / "sweep.toml").write_text(_SWEEP)
            for number, (row, call) in enumerate(zip(rows, calls(str(data)), strict=True)):
                cell = folder / f"{number}-{call.command}.json"
                row.append(f"{kept(cell, partial(timed, words(call), folder))['seconds']:.1f} s")
                print(header[-1], *row[:1], row[-1], flush=True)
    publish("commands", markdown(header, rows))


if __name__ == "__main__":
    main()
