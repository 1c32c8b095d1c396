"""What the runtime costs beside `invoke()`, on this machine. Writes docs/results.md's table.

    python -m firmware_bench.runtime MODEL.tflite PHOTO [--frames 100000] [--quick SMALL.tflite]

Run it on an idle machine.
"""

import argparse
import itertools
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

from edgecnn.runtime import Classifier
from edgecnn.runtime.agent.measure import FRAME_SIZE
from edgecnn.runtime.camera.frames import Frame
from edgecnn.runtime.camera.inference import run_on_frames
from edgecnn.runtime.card import Preprocessing
from edgecnn.runtime.preprocessing import preprocess
from quantize.tables import markdown, publish

_STARTS = 9
_TIMED_FRAMES = 2000
_FIRST_PREDICTION = """
import sys
from edgecnn.runtime import Classifier
Classifier(sys.argv[1]).predict(sys.argv[2])
from edgecnn.runtime.machine import peak_rss_bytes
print(peak_rss_bytes())
"""


def start_up(model: Path, photo: Path) -> tuple[float, int]:
    """Seconds from starting Python to its exit after one prediction, and its peak memory."""
    start = time.perf_counter()
    peak = subprocess.check_output(
        [sys.executable, "-c", _FIRST_PREDICTION, model, photo], stderr=subprocess.DEVNULL
    )
    return time.perf_counter() - start, int(peak)


def camera_frames(photo: Path) -> Iterator[Frame]:
    pixels = preprocess(photo, Preprocessing(*FRAME_SIZE))
    while True:
        yield Frame(pixels.copy(), live=True)


def overheads_ms(model: Path, photo: Path) -> list[float]:
    """Time each turn of the camera loop, without the capture and `invoke()`."""
    overheads = []
    last = time.perf_counter()
    for frame, _ in itertools.islice(
        run_on_frames(Classifier(model), camera_frames(photo)), _TIMED_FRAMES
    ):
        now = time.perf_counter()
        stages = frame["ms"]
        overheads.append(1000 * (now - last) - stages["capture"] - stages["inference"])
        last = now
    return overheads


def memory_mb(model: Path, photo: Path, frames: int) -> tuple[float, float]:
    """After the first thousand frames, and after the last."""
    sightings, sizes = run_on_frames(Classifier(model), camera_frames(photo)), []
    for count in (1000, frames - 1000):
        for _ in itertools.islice(sightings, count):
            pass
        sizes.append(psutil.Process().memory_info().rss / 1e6)
    return sizes[0], sizes[1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("photo", type=Path)
    parser.add_argument("--frames", type=int, default=100_000)
    parser.add_argument("--quick", type=Path, help="a faster model, for those frames")
    arguments = parser.parse_args()
    model, photo = arguments.model, arguments.photo
    seconds, peaks = zip(*(start_up(model, photo) for _ in range(_STARTS)), strict=True)
    overhead = statistics.median(overheads_ms(model, photo))
    early, late = memory_mb(arguments.quick or model, photo, arguments.frames)
    rows = [
        ["From starting Python to the first prediction", f"{statistics.median(seconds):.2f} s"],
        ["Peak memory by then", f"{max(peaks) / 1e6:.0f} MB"],
        ["A 640×480 frame, less its capture and `invoke()`", f"{overhead:.2f} ms"],
        [
            f"Memory after 1,000 frames, and after {arguments.frames:,}",
            f"{early:.1f} and {late:.1f} MB",
        ],
    ]
    publish("runtime", markdown(["Figure", "Result"], rows))


if __name__ == "__main__":
    main()
