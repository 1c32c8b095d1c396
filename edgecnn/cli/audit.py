"""`edgecnn audit`"""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import edgecnn
from edgecnn.cli import options
from edgecnn.cli.terminal import terminal

if TYPE_CHECKING:
    from rich.console import Console

    from edgecnn.workflows.audit import AuditResult

_EXAMPLES = 5


def audit(
    data: Annotated[str, Argument(metavar="DATA", help=options.DATA_HELP)],
    more_data: options.MoreData = None,
    model: Annotated[
        str | None,
        Option(metavar="NAME", help="A detector's name reads the boxes in class folders."),
    ] = None,
    group_by: options.GroupBy = None,
    split_from: options.SplitFrom = None,
    recipe: options.Recipe = None,
    out: Annotated[
        Path | None, Option(metavar="PAGE", help="Default: audit-NAME.html, here.")
    ] = None,
    as_json: options.Json = False,
    verbose: options.Verbose = False,
) -> None:
    """Check photos for duplicates, leakage, bad boxes and files that do not belong."""
    with terminal(as_json=as_json, verbose=verbose) as screen:
        from edgecnn.runtime.text import shell_path

        shared = {"model": model, "group_by": group_by, "split_from": split_from, "recipe": recipe}
        sources = [data, *(more_data or ())]
        result = edgecnn.audit(
            *sources, model=model, group_by=group_by, split_from=split_from, recipe=recipe, out=out
        )
        next_command = f"edgecnn train {' '.join(map(shell_path, sources))}"
        for name, value in shared.items():
            if value:
                next_command += f" --{name.replace('_', '-')} {shell_path(value)}"
        screen.show(result, partial(_render, next_command=next_command))


def _render(console: "Console", result: "AuditResult", next_command: str) -> None:
    from edgecnn.runtime.text import counted

    _print_classes(console, result)
    console.print()
    _print_findings(console, result)
    console.print()
    for note in result.notes:
        console.print(note, style="yellow")
    for problem in result.problems:
        console.print(f"These photos are not ready for training. {problem}", style="red")
    if result.left_out:
        console.print(f"Training will leave out {counted(len(result.left_out), 'photo')}.")
    console.print(f"Wrote {result.page}.")
    if not result.problems:
        console.print(f"Next: {next_command}", style="bold")


def _print_classes(console: "Console", result: "AuditResult") -> None:
    from edgecnn.cli.tables import print_table
    from edgecnn.data.photos import SPLIT_NAMES
    from edgecnn.runtime.text import counted

    classes = result.classes
    console.print(f"{counted(result.photos, 'photo')} in {counted(len(classes), 'class')}.")
    console.print(f"Format of the labels: {result.format}.\n")
    splits = classes[0].sides if classes else {}
    rows = [["Class", "Photos", *(SPLIT_NAMES[split].capitalize() for split in splits)]]
    for row in classes:
        rows.append([row.label, *(f"{count:,}" for count in (row.photos, *row.sides.values()))])
    print_table(console, rows)


def _print_findings(console: "Console", result: "AuditResult") -> None:
    from edgecnn.data.findings import KINDS
    from edgecnn.data.readers.annotations.faults import FAULTS
    from edgecnn.runtime.text import counted, listed

    unreadable = [f"{file.path!r}: {file.reason}" for file in result.unreadable]
    _print_section(
        console, "Unreadable files", f"{len(unreadable):,}. They are skipped.", unreadable
    )
    for kind, groups in result.findings.items():
        title, action = KINDS[kind]
        count = counted(len(groups), "file" if kind == "not_photos" else "set")
        _print_section(console, title, f"{count}. {action}", [listed(paths, 3) for paths in groups])
    for fault_kind, faults in result.box_faults.items():
        title, action = FAULTS[fault_kind]
        examples = [f"{fault.path!r}: {fault.detail}" for fault in faults]
        _print_section(console, title, f"{len(faults):,}. {action}", examples)


def _print_section(console: "Console", title: str, summary: str, examples: list[str]) -> None:
    if not examples:
        console.print(f"{title}: none.")
        return
    console.print(f"{title}: {summary}", style="yellow")
    for example in examples[:_EXAMPLES]:
        console.print(f"  {example}")
    if len(examples) > _EXAMPLES:
        console.print(f"  and {len(examples) - _EXAMPLES:,} more")
