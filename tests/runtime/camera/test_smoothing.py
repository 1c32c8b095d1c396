"""Only frames that come close together are smoothed, and every output tells the same story."""

import json
import math
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgecnn.runtime import Found, Prediction
from edgecnn.runtime.agent.environment import HOME
from edgecnn.runtime.camera.frames import Frame
from edgecnn.runtime.camera.inference import run_on_frames
from edgecnn.runtime.camera.sources import open_source
from edgecnn.runtime.errors import InputError
from edgecnn.runtime.live.answers import answer_panel, event_text
from edgecnn.workflows.camera import camera
from edgecnn.workflows.deploy import deploy
from tests.runtime.camera.test_camera import read_log, write_video
from tests.support import CORNERS, browser, camera_page, corner_picture, edgecnn, eventually, save

GOOD, _, DEFECT, _ = CORNERS
PARTS = [DEFECT if number in (3, 9, 10, 17, 29) else GOOD for number in range(30)]
# Its "picture" is the prediction to give.
ECHO = SimpleNamespace(predict=lambda image: image, resize_ms=0, inference_ms=0)


def says(label):
    return Prediction(label, 0.9, ((label, 0.9),), unsure=label == "?")


def sees(*labels):
    boxes = tuple(Found(label, 0.9 - n / 10, (0, 0, 1, 1)) for n, label in enumerate(labels))
    return Prediction(labels[0], 0.9, ((labels[0], 0.9),), objects=boxes, size=(1, 1))


def log_of(predictions, gaps, **options):
    times = np.cumsum(np.broadcast_to(gaps, len(predictions))).tolist()
    frames = (Frame(p, live=True, captured=t) for p, t in zip(predictions, times, strict=True))
    return [line for line, _ in run_on_frames(ECHO, frames, **options)]


def event_frames(log):
    return [line["frame"] for line in log if "event" in line]


def pictures(labels):
    rng = np.random.default_rng(0)
    return [corner_picture(label, rng) for label in labels]


def test_one_odd_frame_is_no_event():
    log = log_of([says(label) for label in "aaabaaaabbbbab"], 1 / 25)
    assert event_frames(log) == [0, 10]
    assert [line["frame"] for line in log if line["outvoted"]] == [3, 8, 9, 12]


@given(
    st.lists(st.tuples(st.sampled_from("abc?"), st.floats(0.001, 0.3) | st.just(6.0)), min_size=1),
    st.sampled_from([0, 0.2, 1, 60]),
)
def test_the_smoothed_answer_is_recent_and_its_events_are_its_changes(frames, smooth):
    labels, gaps = zip(*frames, strict=True)
    log = log_of([says(label) for label in labels], gaps, smooth=smooth)
    reported = None
    unseen_for = 0
    for line, gap in zip(log, gaps, strict=True):
        answer = None if line["unsure"] else line["label"]
        assert line["outvoted"] == (line["smoothed"] != answer)
        if gap > min(0.51 * smooth, 5):
            assert line["smoothed"] == answer
        unseen_for = unseen_for + gap if line["outvoted"] else 0
        assert unseen_for <= smooth
        if "event" in line:
            assert line["event"] == {"from": reported, "to": answer}
            assert answer != reported or line["frame"] == 0
            reported = answer
        assert line["smoothed"] == reported


def test_a_class_that_appears_beside_a_better_box_is_an_event():
    log = log_of(5 * [sees("part")] + 5 * [sees("part", "crack")], 1 / 25)
    lines = [event_text(line) for line in log if "event" in line]
    assert lines == ["Frame 0: 1 part", "Frame 7: 1 part, 1 crack"]


def test_a_streams_frames_are_as_far_apart_as_either_clock_says():
    first = Frame(None, video_time=3, live=True, captured=10)
    backlog = Frame(None, video_time=5, live=True, captured=10.01)
    stalled = Frame(None, video_time=3.04, live=True, captured=12)
    reopened = Frame(None, video_time=0, live=True, captured=10.01)
    assert [f.seconds_since(first) for f in (backlog, stalled, reopened)] == [2, 2, math.inf]


def test_a_video_without_timestamps_goes_by_its_frame_rate(monkeypatch):
    reads = iter(3 * [(True, np.zeros((2, 2, 3), np.uint8))] + [(False, None)])
    properties = {cv2.CAP_PROP_FPS: 2, cv2.CAP_PROP_POS_MSEC: 0}
    capture = SimpleNamespace(read=lambda: next(reads), get=properties.get, release=list)
    monkeypatch.setattr(cv2, "VideoCapture", lambda _: capture)
    Path("raw.h264").touch()
    assert [frame.video_time for frame in open_source("raw.h264", print)] == [0, 0.5, 1]


def test_each_photo_has_its_own_answer_and_event(exported):
    for number, pixels in enumerate(pictures(PARTS)):
        save(Path("parts", f"{number}.png"), pixels)
    options = "--source", "parts", "--smooth", 10, "--log", "log"
    printed = edgecnn("camera", exported.path, *options).stdout.splitlines()
    log = read_log("log")
    assert [line["smoothed"] for line in log] == [line["event"]["to"] for line in log] == PARTS
    assert printed[1:31] == [f"Frame {n}: {label} ({n}.png)" for n, label in enumerate(PARTS)]


@pytest.mark.parametrize("name", ["part.JPG", "part.heic", "part.avif"])
def test_one_photo_is_not_read_as_a_video(name):
    Path(name).touch()
    assert [(frame.image, frame.name) for frame in open_source(name, print)] == [(Path(name), name)]


@pytest.mark.parametrize(
    ("fps", "smooth", "events"),
    [
        (25, None, [0]),
        (25, 0, [0, 3, 4, 9, 11, 17, 18, 29]),
        (2, None, [0, 3, 4, 9, 11, 17, 18, 29]),
    ],
)
def test_a_video_is_smoothed_by_its_own_times(fps, smooth, events, exported):
    video = write_video("parts.avi", pictures(PARTS), fps)
    result = camera(exported.path, source=video, smooth=smooth, log=Path("log"))
    log = read_log("log")
    assert event_frames(log) == events
    assert log[-1]["video_time"] == pytest.approx(29 / fps)
    assert (result.events, result.outvoted) == (len(events), 5 if events == [0] else 0)


def test_unsure_frames_are_kept_for_each_second_of_a_video(exported):
    video = write_video("dark.avi", 20 * [np.zeros((24, 24, 3), np.uint8)], fps=5)
    assert camera(exported.path, source=video, save_unsure=Path("kept")).saved == 4


def test_the_deployed_runtime_takes_its_smoothing_from_the_unit(exported, fake_board):
    home = fake_board()
    deploy(exported.path, "pi")
    video = write_video("parts.avi", pictures(PARTS))
    runtime = home / HOME / "current" / "edgecnn.pyz"
    command = [sys.executable, "-I", runtime, "camera", "--source", video]
    for variables, defects in (({}, []), ({"EDGECNN_SMOOTH": "0.0"}, [3, 9, 17, 29])):
        printed = subprocess.check_output(command, env=os.environ | variables)
        lines = map(json.loads, printed.splitlines())
        assert [line["frame"] for line in lines if line["event"]["to"] == DEFECT] == defects


@pytest.mark.parametrize("smooth", [-1, 200, math.nan])
def test_an_impossible_smoothing_is_refused(smooth, exported):
    with pytest.raises(InputError, match="--smooth takes 0 to 60 seconds"):
        camera(exported.path, source="parts", smooth=smooth)


def test_the_bars_never_contradict_the_headline():
    blank = {"label": "good", "score": 0.99, "unsure": True, "top": [["good", 0.99]]}
    blank["reason"] = "ambiguous"
    panel = answer_panel(blank | {"reason": "blank"}, 0.8)
    assert (panel["answer"], panel["bars"], "blank" in panel["reason"]) == ("unsure", [], True)
    panel = answer_panel(blank | {"score": 0.998, "top": [["good", 0.998]]}, 0.999)
    assert (panel["bars"], "99.9%" in panel["reason"]) == ([("good", 0.99)], True)
    boxes = [
        {"label": "bent", "score": 0.4, "unsure": True},
        {"label": "good", "score": 0.9, "unsure": False},
        {"label": "defect", "score": 0.98, "unsure": False},
    ]
    panel = answer_panel(blank | {"objects": boxes}, 0.8)
    assert panel["answer"] == "1 unsure, 1 good, 1 defect"
    assert panel["bars"] == [("defect", 0.98), ("good", 0.9)]


RECORD_THE_PAGE = """
window.shown = [];
new MutationObserver(() => shown.push([
  answer.textContent, bars.querySelector("span").textContent, events.firstChild.textContent,
])).observe(answer, { childList: true });
"""


def test_the_page_agrees_with_itself_through_odd_frames_and_changes(exported):
    scene = 4 * [GOOD] + [DEFECT] + 4 * [GOOD] + 6 * [DEFECT]
    video = write_video("belt.avi", 100 * pictures(scene))
    with camera_page(exported.path, "--source", video) as (url, _), browser() as page:
        page.get(url)
        page.execute_script(RECORD_THE_PAGE)
        eventually(lambda: page.execute_script("return shown.length") > 30)
        shown = page.execute_script("return shown")
    assert {headline for headline, _, _ in shown} == {GOOD, DEFECT}
    for headline, best_bar, last_event in shown:
        assert headline == best_bar
        assert f": {headline} (at " in last_event
