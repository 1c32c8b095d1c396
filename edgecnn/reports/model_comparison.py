"""The comparison's page."""

from collections.abc import Sequence
from pathlib import Path

from edgecnn.benchmark.model_comparison import ModelComparison, change_table, cost_table
from edgecnn.benchmark.results import describe_setup
from edgecnn.data.thumbnails import COLOURS, Outline, thumbnail
from edgecnn.reports.pages import embedded, write_page
from edgecnn.tasks.compare import LostCase

_MOST_PICTURES = 120


def write_comparison(page: Path, versus: ModelComparison, newly_wrong: Sequence[LostCase]) -> None:
    write_page(
        page,
        "compare.html",
        versus=versus,
        setup=describe_setup(versus.device, [versus.old, versus.new]),
        change_table=change_table(versus),
        cost_table=cost_table(versus),
        pictures=[embedded(_thumbnail(loss)) for loss in newly_wrong[:_MOST_PICTURES]],
    )


def _thumbnail(loss: LostCase) -> bytes | None:
    return thumbnail(loss.photo.path, [Outline(loss.edges, COLOURS[1])] if loss.edges else ())
