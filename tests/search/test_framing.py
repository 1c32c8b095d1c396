from pathlib import Path

import numpy as np
import pytest

from edgecnn.runs.folder import INT8_FILE
from edgecnn.runs.searches import Budget
from edgecnn.runtime import Classifier
from edgecnn.search.framing import is_better_cropped, is_clear_gain
from edgecnn.settings import ExportSettings, TrainSettings
from edgecnn.workflows.preparing import Start
from edgecnn.workflows.run import run
from tests.support import save


def wide_photos(mark_at):
    """Clutter, ten times as wide as it is high, with the class's mark somewhere in it."""
    rng = np.random.default_rng(0)
    for number in range(240):
        pixels = rng.integers(0, 256, (32, 320, 3), np.uint8)
        if mark_at == "centre":  # too thin to survive a stretch
            square = pixels[:, 144:176]
            square[:] = 110 + square // 8
            square[:, 4:14] = 255 * (number % 2)
            square[:, 14:24] = 255 * (1 - number % 2)
            pixels[:, :144], pixels[:, 176:] = (
                np.kron(rng.integers(0, 256, (4, 9, 3)), np.ones((8, 16, 1))) for _ in "lr"
            )
        else:
            pixels[:, :80] = 255 * (number % 2)
        save(Path("data") / str(number % 2) / f"{number}.bmp", pixels)
    return Path("data")


@pytest.fixture
def settings(weights_of):
    weights_of("mobilenetv4-small")
    return TrainSettings(model="mobilenetv4-small", size=32, depth=0.3, epochs=0, val_fraction=0.3)


def test_a_search_crops_where_the_centre_is_clearly_better_and_the_file_says_so(settings):
    result = run(wide_photos("centre"), settings, ExportSettings(max_drop=100), budget=Budget(1e3))
    assert result.search.cropped
    assert Classifier(result.train.run / INT8_FILE).card.preprocessing.resize == "crop"
    assert "centre" in (result.train.run / "report.html").read_text()


def test_a_mark_at_the_edge_keeps_the_whole_frame(settings):
    _, _, (train, val, _) = Start.of(wide_photos("edge"), None, force=False).prepared(settings)
    assert not is_better_cropped([settings], train, val)


def test_a_gain_must_be_clear_and_cost_no_class():
    targets, noise = np.arange(400) % 10, np.random.default_rng(0).normal(0, 0.1, 400)
    noise -= noise.mean()
    assert is_clear_gain(noise + 0.1, targets)
    assert not is_clear_gain(noise + 0.005, targets)
    assert not is_clear_gain(noise + np.where(targets == 3, -0.1, 0.1), targets)
