"""The studies' recipes, beside the papers' own figures. Writes the tables in docs/papers.md.

    python -m train.papers_benchmark DATA STUDY... --work FOLDER

`staged` and `animals10` take Animals-10, and the others CIFAR-10 as class folders.
"""

import argparse
import logging
from contextlib import suppress
from pathlib import Path

from edgecnn.reports.sweep import trial_label
from edgecnn.runs.folder import Run
from edgecnn.runtime.errors import GateError
from edgecnn.runtime.text import NOT_MEASURED, counted, file_size, milliseconds, percent
from edgecnn.settings import ExportSettings
from edgecnn.workflows.bench import bench
from edgecnn.workflows.export import export
from quantize.tables import RESULTS_PAGE, markdown, publish
from train.studies import Studies

PAGE = RESULTS_PAGE.with_name("papers.md")
_HEADER = ["Model", "Trained on", "Paper", "Float", "int8", "File", "p50, ms"]


def row(title: str, paper: str, run: Run) -> list[str]:
    settings = run.record().settings
    taught = Run(settings.start_run) if settings.start_run and settings.freeze else run
    epochs = taught.record().settings.epochs
    scale = f"{len(run.manifest().in_split('train')):,} photos, {settings.size} px"
    if not run.exports():
        with suppress(GateError):
            export(run.path, ExportSettings(method="refine"))
    figures = ["refused", NOT_MEASURED, NOT_MEASURED]
    if run.shipped_export():
        int8 = bench([run.model_files()[-1]]).results[0]
        figures = [percent(int8.accuracy), file_size(int8.bytes), milliseconds(int8.latency_ms.p50)]
    scale += f", {counted(epochs, 'epoch')}" if epochs else ""
    return [title, scale, paper, percent(run.baseline().scores.accuracy), *figures]


def full(studies: Studies) -> str:
    papers = {"cifar-cnn": "77.29%", "simple-cnn": "about 70%"}
    return markdown(_HEADER, [row(f"`{n}`", paper, studies.run(n)) for n, paper in papers.items()])


def animals10(studies: Studies) -> str:
    papers = {
        "lenet5": ("LeNet-5", "31.7%"),
        "alexnet": ("AlexNet", "78.75%"),
        "googlenet": ("GoogLeNet", "82.86%"),
        "simsiam": ("GoogLeNet by SimSiam, frozen", "44.73%"),
        "yolov8": ("YOLOv8n-cls, here from scratch", "its best"),
        "transfer": ("MobileNetV4 from ImageNet, frozen", NOT_MEASURED),
    }
    return markdown(
        _HEADER, [row(*paper, studies.run(f"animals10-{name}")) for name, paper in papers.items()]
    )


def simple_cnn(studies: Studies) -> str:
    rows = []
    for name in ("rate-dropout", "batch", "epochs"):
        [stage] = studies.sweep(f"simple-cnn-{name}").stages
        for trial in sorted(stage.trials, key=lambda trial: trial.number):
            last = trial.history.epochs[-1].metrics if trial.history else {}
            figures = trial.accuracy, last.get("val_accuracy"), last.get("accuracy")
            rows.append([trial_label(stage, trial), *map(percent, figures)])
    return markdown(["Trial", "Validation, kept epoch", "Last epoch", "Training"], rows)


def staged(studies: Studies) -> str:
    rows = [
        [trial_label(stage, t), percent(t.accuracy), t.state if t.m_e is None else f"{t.m_e:.2f}"]
        for stage in studies.sweep("animals10-staged").stages
        for t in stage.trials
    ]
    if last := studies.sweep("animals10-staged").full_run:
        rows.append(["The winner's full run", percent(last.accuracy), ""])
    return markdown(["Trial, best first in each stage", "Validation accuracy", "M_e"], rows)


def simsiam(studies: Studies) -> str:
    def accuracy(name: str) -> str:
        return percent(studies.run(name).baseline().scores.accuracy)

    rows = [
        ["Random", accuracy("random-frozen"), accuracy("scratch")],
        ["SimSiam", accuracy("simsiam-frozen"), accuracy("simsiam-tuned")],
    ]
    epochs = Run(studies.work / "cifar10-simsiam-encoder").history().epochs
    rows[1][0] += f", {sum(epoch.seconds for epoch in epochs) / 60:.0f} minutes"
    return markdown(["ResNet-8's start", "Frozen", "All layers trained"], rows)


def main() -> None:
    tables = {study.__name__: study for study in (full, simple_cnn, simsiam, staged, animals10)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("studies", nargs="+", choices=tables)
    parser.add_argument("--work", required=True, type=Path)
    arguments = parser.parse_args()
    logging.getLogger("edgecnn").addHandler(logging.StreamHandler())
    logging.getLogger("edgecnn").setLevel(logging.INFO)
    for name in arguments.studies:
        publish(name, tables[name](Studies(arguments.data, arguments.work)), PAGE)


if __name__ == "__main__":
    main()
