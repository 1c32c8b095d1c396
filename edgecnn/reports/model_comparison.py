"""The page of `edgecnn compare`."""

from collections.abc import Sequence
from pathlib import Path

from edgecnn.benchmark.model_comparison import ModelComparison, change_table, cost_table
from edgecnn.benchmark.results import describe_setup
from edgecnn.data.thumbnails import COLOURS, Outline, thumbnail
from edgecnn.reports.pages import embedded, write_page
from edgecnn.tasks.compare import LostCase

_MOST_PICTURES = 120


def write_comparison(
    page: Path, comparison: ModelComparison, newly_wrong: Sequence[LostCase]
) -> None:
    """Write the changes between two models, with pictures of what the new one gets wrong."""
    write_page(
        page,
        "model_comparison.html",
        comparison=comparison,
        setup=describe_setup(comparison.device, [comparison.old, comparison.new]),
        change_table=change_table(comparison),
        cost_table=cost_table(comparison),
        pictures=[embedded(_thumbnail(case)) for case in newly_wrong[:_MOST_PICTURES]],
    )


def _thumbnail(case: LostCase) -> bytes | None:
    return thumbnail(case.photo.path, [Outline(case.edges, COLOURS[1])] if case.edges else ())
