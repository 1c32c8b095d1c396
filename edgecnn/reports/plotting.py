"""The look of every chart, and how a page embeds one."""

import base64
import io
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

ACCENT = "#1f5fbf"
WARM = "#f4b08a"
MUTED = "#98a2b3"
INK = "#475467"
GRID = "#e4e7ec"
SERIES = (ACCENT, "#d9480f", "#067647", "#7a5af8", "#06aed4", INK)
STYLE: dict[Any, Any] = {
    "axes.edgecolor": GRID,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.axisbelow": True,
    "axes.labelcolor": INK,
    "axes.spines.left": False,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "font.size": 9,
    "grid.color": GRID,
    "legend.frameon": False,
    "svg.hashsalt": "edgecnn",
    "text.color": INK,
    "text.parse_math": False,
    "xtick.color": INK,
    "ytick.color": INK,
    "ytick.left": False,
}


def data_uri(axes: Axes) -> str:
    """Return the figure that holds `axes` as an SVG data URI."""
    stream = io.BytesIO()
    assert isinstance(axes.figure, Figure)
    axes.figure.savefig(stream, format="svg", metadata={"Date": None, "Creator": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(stream.getvalue()).decode()}"
