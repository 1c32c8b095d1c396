"""Put a frame's answer into words and bars, for both the terminal and the live page."""

from __future__ import annotations

import math
from typing import Any

from edgecnn.runtime.camera.inference import FrameResult
from edgecnn.runtime.postprocessing import BLANK, UNFAMILIAR
from edgecnn.runtime.text import tallied

UNSURE = "unsure"

_MAX_BARS = 5


def answer_text(frame: FrameResult) -> str:
    """Return the frame's unsmoothed answer, such as "cat", "unsure" or "2 cat, 1 dog"."""
    if "objects" in frame:
        return tallied(_name(box) for box in frame["objects"])
    return _name(frame)


def labels_in(frame: FrameResult) -> list[str]:
    """Return the frame's class, or those of its objects from the best down, or else "unsure"."""
    sure = [answer["label"] for answer in frame.get("objects", [frame]) if not answer["unsure"]]
    return list(dict.fromkeys(sure)) or [UNSURE]


def new_labels_in(frame: FrameResult, in_view: list[str]) -> list[str]:
    """Return those that were not in view at the last event. A separate photo's are all new."""
    return [label for label in labels_in(frame) if "file" in frame or label not in in_view]


def event_text(frame: FrameResult) -> str:
    """Return the line that announces an event, with its photo or its place in the video."""
    line = f"Frame {frame['frame']}: {answer_text(frame)}"
    if "file" in frame:
        return f"{line} ({frame['file']})"
    if "video_time" in frame:
        return f"{line} (at {frame['video_time']:.2f} s)"
    return line


def answer_panel(frame: FrameResult, min_score: float) -> dict[str, Any]:
    """Return the page's headline, the scores behind it, and the reason for any doubt."""
    bars = frame["top"]
    reason = ""
    if "objects" in frame:
        bars = _best_of_each_class(frame["objects"])
    elif frame["reason"] == BLANK:
        bars = []
        reason = "The picture is blank. Is the camera covered?"
    elif frame["reason"] == UNFAMILIAR:
        reason = "This is unlike the photos that the model was trained on."
    elif frame["unsure"]:
        # Rounded apart, so that no bar seems to reach the threshold.
        bars = [(label, math.floor(100 * score) / 100) for label, score in bars]
        needed = math.ceil(round(1000 * min_score, 6)) / 10
        reason = f"No class reaches the {needed:g}% that an answer needs."
    return {"answer": answer_text(frame), "bars": bars, "reason": reason}


def _name(prediction: dict[str, Any]) -> str:
    return UNSURE if prediction["unsure"] else str(prediction["label"])


def _best_of_each_class(boxes: list[dict[str, Any]]) -> list[tuple[str, float]]:
    scores: dict[str, float] = {}
    for box in sorted(boxes, key=lambda box: -box["score"]):
        if not box["unsure"]:
            scores.setdefault(box["label"], box["score"])
    return list(scores.items())[:_MAX_BARS]
