"""The look of every chart, and how a page embeds one."""

import base64
import io
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

ACCENT, WARM, MUTED, INK, RULE = "#1f5fbf", "#f4b08a", "#98a2b3", "#475467", "#e4e7ec"
SERIES = (ACCENT, "#d9480f", "#067647", "#7a5af8", "#06aed4", INK)
STYLE: dict[Any, Any] = {
    "axes.edgecolor": RULE,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.axisbelow": True,
    "axes.labelcolor": INK,
    "axes.spines.left": False,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "font.size": 9,
    "grid.color": RULE,
    "legend.frameon": False,
    "svg.hashsalt": "edgecnn",
    "text.color": INK,
    "text.parse_math": False,
    "xtick.color": INK,
    "ytick.color": INK,
    "ytick.left": False,
}


def data_uri(axes: Axes) -> str:
    stream = io.BytesIO()
    assert isinstance(axes.figure, Figure)
    axes.figure.savefig(stream, format="svg", metadata={"Date": None, "Creator": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(stream.getvalue()).decode()}"
