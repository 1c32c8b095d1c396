import itertools
import json
import os
import signal
import subprocess
import sys
import threading
import urllib.error
import urllib.request
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import psutil
import pytest

from edgecnn.devices.zipapp import build_zipapp
from edgecnn.runs.folder import INT8_FILE
from edgecnn.runtime import Classifier
from edgecnn.runtime.camera import discovery, live
from edgecnn.runtime.camera.frames import Frame
from edgecnn.runtime.camera.sources import open_source
from edgecnn.runtime.card import Preprocessing
from edgecnn.runtime.errors import InputError, MachineError, without_password
from edgecnn.runtime.live.web import Web, serve_live_page
from edgecnn.runtime.preprocessing import preprocess
from edgecnn.workflows.camera import camera
from edgecnn.workflows.devices import add_device
from tests.support import (
    CORNERS,
    EDGECNN,
    browser,
    camera_page,
    corner_picture,
    edgecnn,
    eventually,
    interruptible,
    save,
)

RED = np.full((48, 64, 3), (255, 0, 0), np.uint8)
FAKE_PICAMERA2 = """
import time, numpy
class Picamera2:
    sensor_modes = [
        {"size": (640, 480), "crop_limits": (1000, 752, 1280, 960)},
        {"size": (1640, 1232), "crop_limits": (0, 0, 3280, 2464)},
        {"size": (1920, 1080), "crop_limits": (680, 692, 1920, 1080)},
        {"size": (3280, 2464), "crop_limits": (0, 0, 3280, 2464)},
    ]
    global_camera_info = staticmethod(lambda: [{"Model": "imx219", "Id": "/base/i2c"}])
    def __init__(self, number): pass
    def create_video_configuration(self, **streams): return streams
    def configure(self, streams): Picamera2.streams = streams
    def start(self): pass
    def close(self): pass
    def capture_array(self):
        time.sleep(0.03)
        red = {"BGR888": (255, 0, 0), "RGB888": (0, 0, 255)}[self.streams["main"]["format"]]
        return numpy.full((48, 64, 3), red, numpy.uint8)
"""


def write_video(path, frames, fps=25):
    height, width, _ = frames[0].shape
    video = cv2.VideoWriter(
        str(path), cv2.VideoWriter.fourcc(*"FFV1"), fps, (width, height)
    )  # lossless
    for frame in frames:
        video.write(np.ascontiguousarray(frame[..., ::-1]))
    video.release()
    return str(path)


def read_log(path):
    return [json.loads(line) for line in Path(path).read_text(encoding="utf-8").splitlines()]


@pytest.fixture
def picamera2(tmp_path, monkeypatch):
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "picamera2.py").write_text(FAKE_PICAMERA2)
    monkeypatch.syspath_prepend(tmp_path / "site")
    yield tmp_path / "site"
    sys.modules.pop("picamera2", None)


def test_a_pi_camera_is_found_and_gives_red_in_its_full_view(picamera2):
    assert np.array_equal(next(open_source("auto", print)).image, RED)
    assert sys.modules["picamera2"].Picamera2.streams["raw"] == {"size": (1640, 1232)}


@pytest.mark.parametrize("source", ["usb", "0", "/dev/video2", "csi:1"])
def test_opencvs_cameras_give_red(source, monkeypatch):
    opened = []
    capture = SimpleNamespace(read=lambda: (True, RED[..., ::-1].copy()), set=print, release=print)
    monkeypatch.setattr(cv2, "VideoCapture", lambda *a: opened.append(a[0]) or capture)
    assert np.array_equal(next(open_source(source, print)).image, RED)
    assert ("nvarguscamerasrc sensor-id=1" in str(opened[0])) == (source == "csi:1")


def test_only_real_usb_cameras_are_found(tmp_path):
    nodes = {
        "video0": ("csi", 0),
        "video10": ("usb1", 0),
        "video11": ("usb1", 1),
        "video2": ("usb2", 0),
    }
    for name, (bus, index) in nodes.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "device").symlink_to(f"/devices/{bus}")
        (tmp_path / name / "index").write_text(f"{index}\n")
    assert discovery.usb_cameras(tmp_path) == ["/dev/video2", "/dev/video10"]


def test_a_slow_reader_gets_the_newest_frame():
    made, waiting = threading.Semaphore(0), threading.Semaphore(0)

    def counting():
        for number in itertools.count():
            yield Frame(number)
            made.release()
            waiting.acquire()

    frames = live.newest_frames("camera", counting, print)
    assert next(frames).image == 0
    waiting.release(7)
    for _ in range(8):
        made.acquire()
    assert next(frames).image == 7


def test_a_stalled_camera_is_reopened_and_then_given_up(monkeypatch):
    monkeypatch.setattr(live, "STALL_SECONDS", 0.1)
    openings, notes, seen = itertools.count(), [], []

    def freezing():
        yield Frame(next(openings))
        threading.Event().wait()

    with pytest.raises(MachineError, match="reopened 2 times"):
        seen.extend(frame.image for frame in live.newest_frames("camera", freezing, notes.append))
    assert (seen, len(notes)) == ([0, 1, 2], 2)


def test_a_video_gives_every_frame_in_order_with_an_event_at_each_change(exported, tmp_path):
    rng = np.random.default_rng(0)
    labels = [label for label in CORNERS for _ in range(10)]
    video = write_video(tmp_path / "it's a clip.avi", [corner_picture(c, rng) for c in labels])
    printed = edgecnn("camera", exported.path, "--source", video, "--log", "log.jsonl").stdout
    log = read_log("log.jsonl")
    assert [line["label"] for line in log] == labels
    events = {line["frame"]: line["event"]["to"] for line in log if "event" in line}
    assert events == dict(zip((0, 12, 22, 32), CORNERS, strict=True))
    assert all(label in printed for label in CORNERS)
    with pytest.raises(InputError, match="is not a log"):
        camera(exported.path, source=video, log=Path(video))


def test_a_folder_is_sent_to_the_emulated_pi_and_logged_here(exported, emulated_pi, tmp_path):
    rng = np.random.default_rng(0)
    paths = [
        save(Path("frames", f"frame{number}.png"), corner_picture(label, rng))
        for number, label in zip((2, 9, 10, 100), CORNERS, strict=True)
    ]
    Path("frames/notes.txt").write_text("no picture")
    add_device("pi", "emulated-pi", ssh_config=emulated_pi / "ssh/config")
    assert camera(exported.path, source="frames", device="pi", log=Path("log")).emulated
    here = Classifier(exported.path / INT8_FILE)
    for line, path in zip(read_log("log"), paths, strict=True):
        wanted = here.predict(path)
        assert (line["file"], line["label"]) == (path.name, wanted.label)
        assert line["score"] == pytest.approx(wanted.score, abs=0.02)


def test_unsure_photos_are_kept_up_to_the_cap(exported):
    for number in range(9):
        save(Path("dark", f"{number}.png"), np.zeros((24, 24, 3), np.uint8))
    result = camera(exported.path, source="dark", save_unsure=Path("kept"), save_limit=2500)
    sizes = [path.stat().st_size for path in Path("kept").iterdir()]
    assert result.unsure == 9
    assert 2500 - sizes[0] < sum(sizes) <= 2500
    assert not camera(exported.path, source="dark", save_unsure=Path("kept"), save_limit=2500).saved


def test_a_streams_password_is_never_shown(exported, tmp_path):
    write_video(tmp_path / "clip.avi", 50 * [RED])
    with ThreadingHTTPServer(("127.0.0.1", 0), SimpleHTTPRequestHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://me:hunter2@127.0.0.1:{server.server_port}/clip.avi"
        options = "--frames", 1, "--log", "log", "--json", "--verbose"
        done = edgecnn("camera", exported.path, "--source", url, *options)
        server.shutdown()
    assert json.loads(done.stdout)["frames"] == 1
    assert "hunter2" not in done.stdout + done.stderr + Path("log").read_text()


@pytest.mark.parametrize(
    "url",
    [
        "rtsp://me:p@ss/w:secret@cam/1",
        "rtsp://me@example.com:secret@cam/1",
        "http://cam/v?user=me&loginpas=secret",
        "srt://cam:9000?passphrase=secret&mode=caller",
    ],
)
def test_passwords_of_any_spelling_are_hidden(url):
    assert "secret" not in without_password(url)
    assert "cam" in without_password(url)


@pytest.mark.parametrize("how", ["Ctrl-C", "dropped", "agent killed"])
def test_nothing_is_left_running_on_the_board(how, exported, fake_board, picamera2):
    home = fake_board(before=f"export PYTHONPATH={picamera2}")

    def on_board():
        processes = psutil.process_iter(["environ", "status"])
        return [p for p in processes if (p.info["environ"] or {}).get("HOME") == str(home)]

    command = [*EDGECNN, "camera", exported.path, "--device", "pi"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, preexec_fn=interruptible) as process:
        next(line for line in process.stdout if line.startswith(b"Frame 0"))
        agent, _ = sorted(on_board(), key=lambda member: len(member.parents()))
        if how == "Ctrl-C":
            process.send_signal(signal.SIGINT)
        else:
            (agent if how == "agent killed" else psutil.Process(process.pid).children()[0]).kill()
        process.stdout.read()
    assert process.returncode == (130 if how == "Ctrl-C" else 3)
    eventually(lambda: not on_board())


def test_the_agent_gives_up_on_a_caller_that_has_gone_silent(exported, picamera2, tmp_path):
    (tmp_path / "runtime.pyz").write_bytes(build_zipapp())
    code = (
        "import pathlib, sys; from edgecnn.runtime.agent import server\n"
        "server.SILENCE_TIMEOUT_SECONDS = 1\n"
        "server.serve(pathlib.Path('runtime.pyz').absolute(), sys.stdin.buffer)"
    )
    job = {"job": "camera", "model": str(exported.path / INT8_FILE), "detector": None}
    job |= {"model_options": {}, "options": {"source": "picamera"}}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL}
    env = os.environ | {"PYTHONPATH": str(picamera2)}
    with subprocess.Popen([sys.executable, "-c", code], env=env, **pipes) as agent:
        agent.stdin.write(json.dumps(job).encode() + b"\n")
        agent.stdin.flush()
        assert agent.wait(30) == -signal.SIGTERM


def test_the_page_shows_a_boards_video_and_answers(exported, shared_data, fake_board, tmp_path):
    fake_board()
    preprocessing, markup = Preprocessing(320, 240), "<img src=x onerror=alert(1)>"
    frames = [
        preprocess(p, preprocessing) // 3 for p in sorted(shared_data.glob("animals10/gatto/*"))[:5]
    ]
    for frame in frames:
        frame[-40:, :53] = 255  # the mark of that class
    video = write_video(tmp_path / "cats.avi", 200 * frames)
    options = "--source", video, "--device", "pi", "--on", markup, "--min-score", "0"
    with camera_page(exported.path, *options) as (url, process), browser() as page:

        def read(expression):
            return page.execute_script(f"return {expression}")

        page.get(url)
        eventually(lambda: read("answer.textContent") == markup and read("fps.textContent") != "–")
        assert read("video.decode().then(() => video.naturalWidth)") == 320
        assert (read("bars.children.length"), read("document.images.length")) == (4, 2)
        assert read("document.images[1].decode().then(() => document.images[1].naturalWidth)") == 96
        assert read("counts.textContent") == f"{markup}1"
        assert read("getComputedStyle(answer).color") == "rgb(255, 107, 107)"
        assert read("inference.textContent").endswith(" ms")
        process.terminate()
        eventually(lambda: "has stopped" in read("document.body.textContent"))


def test_the_page_is_for_this_machine_unless_a_token_is_given():
    def status(url, **headers):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            return opener.open(urllib.request.Request(url, headers=headers)).status
        except urllib.error.HTTPError as error:
            return error.code

    with serve_live_page(Web("127.0.0.1", 0)) as page:
        assert (status(page.url), status(page.url, Host="other.example")) == (200, 403)
    with serve_live_page(Web("0.0.0.0", 0)) as page:
        state = f"http://127.0.0.1:{page.server_address[1]}/state"
        statuses = [status(f"{state}{query}") for query in ("", "?token=x", f"?token={page.token}")]
        assert statuses == [403, 403, 200]
