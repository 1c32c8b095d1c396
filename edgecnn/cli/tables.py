"""Print tables in the terminal."""

from collections.abc import Sequence

from rich import box
from rich.console import Console
from rich.table import Table


def print_table(
    console: Console, rows: Sequence[Sequence[str]], left: Sequence[int] = (0,)
) -> None:
    """Print `rows`, of which the first is the header. Columns not in `left` are right-aligned."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for column, title in enumerate(rows[0]):
        table.add_column(title, justify="left" if column in left else "right", overflow="fold")
    for row in rows[1:]:
        table.add_row(*row)
    console.print(table, soft_wrap=False)
