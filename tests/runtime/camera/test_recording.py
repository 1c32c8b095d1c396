from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from edgecnn.runtime.errors import InputError
from edgecnn.runtime.live import unsure_photos
from edgecnn.runtime.live.log import Log
from edgecnn.runtime.live.pictures import RepeatFilter
from tests.runtime.camera.test_camera import read_log
from tests.support import scene


def test_a_capped_log_keeps_its_newest_lines_across_restarts():
    for start in range(0, 300, 60):
        log = Log(Path("events"), max_bytes=2000)
        for number in range(start, start + 60):
            log.write({"time": number, "note": "x"})
        log.close()
    times = [line["time"] for name in ("events.1", "events") for line in read_log(name)]
    assert times == list(range(times[0], 300))
    assert 900 < sum(path.stat().st_size for path in Path().glob("events*")) <= 2000


def test_a_capped_log_never_replaces_a_users_file():
    Path("events.1").write_text("mine")
    with pytest.raises(InputError, match="is not a log"):
        Log(Path("events"), max_bytes=2000)


def test_noise_is_a_repeat_and_a_small_mark_is_not():
    rng = np.random.default_rng(0)
    still = np.asarray(scene(0, (640, 480)))
    marked = still.copy()
    marked[200:206, 300:306] ^= 128
    noisy = (still + rng.normal(0, 8, still.shape)).clip(0, 255).astype(np.uint8)
    repeats = RepeatFilter(count=2)
    frames = still, noisy, marked, still, np.asarray(scene(1)), marked, still
    is_new = [repeats.is_new(Image.fromarray(frame)) for frame in frames]
    assert is_new == [True, False, True, False, True, False, True]


def test_a_full_folder_fills_again_once_its_photos_are_fetched(monkeypatch):
    monkeypatch.setattr(unsure_photos, "RECOUNT_SECONDS", 0)
    warnings = []
    photos = unsure_photos.UnsurePhotos(Path("kept"), 25, warnings.append)
    for number in range(4):
        photos.save(10 * b"x", {"frame": number, "label": "../cat"})
    assert (photos.saved, len(warnings)) == (2, 1)
    next(Path("kept").iterdir()).unlink()
    photos.save(10 * b"x", {"frame": 4, "label": "cat"})
    assert (photos.saved, len(list(Path("kept").iterdir()))) == (3, 2)
