"""The comparison's page."""

from collections.abc import Sequence
from pathlib import Path

from edgecnn.bench.comparison import describe_setup
from edgecnn.bench.versus import Versus, change_table, cost_table
from edgecnn.data.thumbnails import thumbnail
from edgecnn.report.pages import embedded, write_page

_MOST_PICTURES = 120


def write_comparison(page: Path, versus: Versus, newly_wrong: Sequence[Path]) -> None:
    write_page(
        page,
        "compare.html",
        versus=versus,
        setup=describe_setup(versus.device, [versus.old, versus.new]),
        change_table=change_table(versus),
        cost_table=cost_table(versus),
        pictures=[embedded(thumbnail(path)) for path in newly_wrong[:_MOST_PICTURES]],
    )
