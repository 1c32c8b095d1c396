"""A frame's answer in words and bars. The terminal and the page both take theirs from here."""

import math
from typing import Any

from edgecnn.live.recording import FrameResult
from edgecnn.text import tallied

_UNSURE = "unsure"
_MOST_BARS = 5


def answer_text(sighting: FrameResult) -> str:
    """Return the frame's own answer, such as "cat", "unsure" or "2 cat, 1 dog"."""
    if "objects" in sighting:
        return tallied(_name(box) for box in sighting["objects"])
    return _name(sighting)


def event_text(sighting: FrameResult) -> str:
    """Return the line that announces an event, with its photo or its place in the video."""
    line = f"Frame {sighting['frame']}: {answer_text(sighting)}"
    if "file" in sighting:
        return f"{line} ({sighting['file']})"
    if "video_time" in sighting:
        return f"{line} (at {sighting['video_time']:.2f} s)"
    return line


def answer_panel(sighting: FrameResult, min_score: float) -> dict[str, Any]:
    """Return the page's headline, the bars that bear it out, and the reason for any doubt."""
    bars = sighting["top"]
    reason = ""
    if "objects" in sighting:
        bars = _best_of_each_class(sighting["objects"])
    elif sighting["unsure"] and sighting["score"] >= min_score:
        bars = []
        reason = "The picture is blank. Is the camera covered?"
    elif sighting["unsure"]:
        # Rounded apart, so that no bar seems to reach the threshold.
        bars = [(label, math.floor(100 * score) / 100) for label, score in bars]
        needed = math.ceil(round(1000 * min_score, 6)) / 10
        reason = f"No class reaches the {needed:g}% that an answer needs."
    return {"answer": answer_text(sighting), "bars": bars, "reason": reason}


def _name(prediction: dict[str, Any]) -> str:
    return _UNSURE if prediction["unsure"] else str(prediction["label"])


def _best_of_each_class(boxes: list[dict[str, Any]]) -> list[tuple[str, float]]:
    scores: dict[str, float] = {}
    for box in sorted(boxes, key=lambda box: -box["score"]):
        if not box["unsure"]:
            scores.setdefault(box["label"], box["score"])
    return list(scores.items())[:_MOST_BARS]
