from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from edgecnn.cli import options
from edgecnn.cli.terminal import terminal

if TYPE_CHECKING:
    from rich.console import Console

    from edgecnn.workflows.audit import AuditResult

_EXAMPLES = 5


def audit(
    data: Annotated[str, Argument(metavar="DATA", help=options.DATA_HELP)],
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
    """Check photos for copies, leaks, bad boxes and files that do not belong."""
    with terminal(as_json=as_json, verbose=verbose) as screen:
        from edgecnn.recipes import load_recipe
        from edgecnn.text import shell_path
        from edgecnn.workflows import audit as workflow

        settings = load_recipe(recipe, model=model, group_by=group_by, split_from=split_from).train
        words = {
            "": data,
            "--model ": model,
            "--group-by ": group_by,
            "--split-from ": split_from,
            "--recipe ": recipe,
        }
        following = " ".join(option + shell_path(value) for option, value in words.items() if value)
        screen.show(
            workflow.audit(data, settings, out=out),
            lambda console, result: _render(console, result, f"edgecnn train {following}"),
        )


def _render(console: "Console", result: "AuditResult", following: str) -> None:
    from edgecnn.cli.display import print_table
    from edgecnn.data.findings import KINDS
    from edgecnn.data.photos import SPLIT_NAMES
    from edgecnn.data.readers.annotations.faults import FAULTS
    from edgecnn.text import counted, listed

    classes = result.classes
    console.print(f"{counted(result.photos, 'photo')} in {counted(len(classes), 'class')}.\n")
    sides = [SPLIT_NAMES[split].capitalize() for row in classes[:1] for split in row.sides]
    rows = [[c.label, *(f"{n:,}" for n in (c.photos, *c.sides.values()))] for c in classes]
    print_table(console, [["Class", "Photos", *sides], *rows])

    def section(title: str, count: str, lines: list[str]) -> None:
        console.print(f"{title}: {count if lines else 'none.'}", style="yellow" if lines else "")
        for line in lines[:_EXAMPLES]:
            console.print(f"  {line}")
        if lines[_EXAMPLES:]:
            console.print(f"  and {len(lines) - _EXAMPLES:,} more")

    console.print()
    unreadable = [f"{file.path!r}: {file.reason}" for file in result.unreadable]
    section("Unreadable files", f"{len(unreadable):,}. They are skipped.", unreadable)
    for kind, sets in result.findings.items():
        title, action = KINDS[kind]
        count = counted(len(sets), "file" if kind == "not_photos" else "set")
        section(title, f"{count}. {action}", [listed(paths, 3) for paths in sets])
    for fault_kind, faults in result.box_faults.items():
        title, action = FAULTS[fault_kind]
        section(title, f"{len(faults):,}. {action}", [f"{f.path!r}: {f.detail}" for f in faults])
    console.print()
    for note in result.notes:
        console.print(note, style="yellow")
    for problem in result.problems:
        console.print(f"Not ready to train. {problem}", style="red")
    if result.left_out:
        console.print(f"Training will leave out {counted(len(result.left_out), 'photo')}.")
    console.print(f"Wrote {result.page}.")
    if not result.problems:
        console.print(f"Next: {following}", style="bold")
