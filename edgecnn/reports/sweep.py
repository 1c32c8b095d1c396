"""A sweep's ranking, as the terminal and its page both give it."""

from pathlib import Path

from edgecnn.reports.pages import write_page
from edgecnn.runs.assessment import assess_winner
from edgecnn.runs.sweeps import Stage, SweepFolder, Trial
from edgecnn.runtime.text import NOT_MEASURED, counted, described, percent

RANKED_BY = {"accuracy": "accuracy", "int8_accuracy": "int8 accuracy", "m_e": "M_e, lowest first"}


def write_sweep_report(folder: SweepFolder) -> Path:
    """Write the sweep's report.html, and return its path."""
    record = folder.record()
    write_page(
        folder.report_file,
        "sweep.html",
        sweep=record,
        assessment=assess_winner(folder),
        ranked_by=RANKED_BY[record.settings.rank_by],
        stage_table=stage_table,
        described=described,
        label=lambda stage: [trial_label(stage, trial) for trial in stage.trials],
    )
    return folder.report_file


def trial_label(stage: Stage, trial: Trial) -> str:
    """Describe the settings that set a trial apart within its stage."""
    picks = {stage.name: trial.picks[stage.name]} if stage.name in trial.picks else trial.picks
    return described(picks)


def stage_table(stage: Stage) -> list[list[str]]:
    """Tabulate a stage's trials, without the columns that no trial has a value for."""

    def figure(value: float | None, style: str) -> str:
        return NOT_MEASURED if value is None else style.format(value)

    def row(trial: Trial) -> list[str]:
        loads = ("cpu_percent", "ram_percent", "gpu_percent", "gpu_memory_percent")
        outcome: str = "" if trial.state == "finished" else trial.state
        if outcome and trial.history:
            outcome += f" after {counted(trial.history.epochs[-1].number, 'epoch')}"
        return [
            trial_label(stage, trial),
            percent(trial.accuracy),
            percent(trial.int8_accuracy),
            figure(trial.loss, "{:.3f}"),
            figure(trial.seconds or None, "{:,.0f} s"),
            *(figure(getattr(trial.usage, name, None), "{:.0f}%") for name in loads),
            figure(trial.m_e, "{:.2f}"),
            outcome,
        ]

    metrics = {trial.history.kept.main_metric for trial in stage.trials if trial.history}
    header = [
        "Trial",
        "mAP50" if "val_map50" in metrics else "Accuracy",
        "int8",
        "Loss",
        "Time",
        "CPU",
        "RAM",
        "GPU",
        "GPU memory",
        "M_e",
        "",
    ]
    columns = zip(header, *map(row, stage.trials), strict=True)
    shown = [column for column in columns if {*column[1:]} - {NOT_MEASURED, ""}]
    return [list(cells) for cells in zip(*shown, strict=True)]
