import json
import signal
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from edgecnn.devices.connection import Connection
from edgecnn.devices.saved import find_device
from edgecnn.models.build import build_backbone, with_head
from edgecnn.models.registry import MODELS
from edgecnn.runs.folder import INT8_FILE, Run
from edgecnn.runs.searches import Budget
from edgecnn.runtime import Classifier
from edgecnn.runtime.errors import InputError
from edgecnn.search.latency_cache import LatencyCache
from edgecnn.search.latency_proxy import LatencyProxy
from edgecnn.settings import ExportSettings, TrainSettings
from edgecnn.tflite.flatbuffer import unpack
from edgecnn.workflows import proving
from edgecnn.workflows.run import run as run_workflow
from tests.support import (
    EDGECNN,
    edgecnn_json,
    error_of,
    in_chromium,
    write_corner_photos,
)


def test_a_killed_search_resumes_and_ships_a_file_within_its_budget(weights_of, fake_board):
    name = "mobilenetv4-small"
    photos = write_corner_photos(Path("data"), per_class=40, side=66)
    fake_board("pi")
    Path("r.toml").write_text("epochs = 2\nsize = 48\ndepth = 0.3\n[export]\nmax_drop = 100")
    options = "--model", name, "--weights", weights_of(name), "--recipe", "r.toml"
    budget = "--latency", 50, "--max-size", "100kB", "--device", "pi"
    command = [*EDGECNN, *map(str, ("run", photos, *options, *budget, "--out", "runs/best"))]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        next(line for line in process.stdout if line.startswith("Epoch 1/"))
        process.send_signal(signal.SIGKILL)
    assert "edgecnn run --resume" in error_of("train", "--resume", code=2)
    assert "latency_ms = 50" in error_of("run", "--resume", "--latency", 9, code=2)

    run = Run(Path("runs/best"))
    ranked = {c.shape: c.head for c in run.search().candidates if c.head}
    result = edgecnn_json("run", "--resume")
    found, shipped = run.search(), result["bench"]["results"][-1]
    assert ranked == {c.shape: c.head for c in found.candidates if c.head}
    assert (shipped["file"], shipped["device"]) == (str(run.path / INT8_FILE), "pi")
    assert shipped["bytes"] == (run.path / INT8_FILE).stat().st_size <= 100_000
    assert found.winner.width < 1, "only a pruned network is small enough"
    assert found.ranked[0].p95_ms == shipped["latency_ms"]["p95"]
    assert run.record().settings.width == found.winner.width
    assert Classifier(run.path / INT8_FILE).predict(next(photos.glob("2/*"))).label == "2"
    assert not list(run.search_folder.iterdir())
    page = in_chromium(run.report_file)
    assert str(found.winner) in page
    assert "Every candidate's accuracy" in page
    assert json.loads(run.search_file.read_text())["winner"] == result["search"]["winner"]


def test_a_real_file_that_is_too_slow_gives_way_to_a_smaller_one(photos, monkeypatch):
    real_bench, sizes = proving.bench, []

    def slow_at_first(runs, limits, **options):
        sizes.append(Run(runs[0]).record().settings.size)
        return real_bench(
            runs, limits=replace(limits, latency_ms=1e-6 if sizes == [24] else 9), **options
        )

    def as_measured(candidate, outcome):
        measured = real_as_measured(candidate, outcome)
        return replace(measured, p95_ms=9.5) if outcome.miss else measured

    real_as_measured = proving._as_measured
    monkeypatch.setattr(proving, "bench", slow_at_first)
    monkeypatch.setattr(proving, "_as_measured", as_measured)
    monkeypatch.setattr(
        proving.Result, "unstable", property(lambda _: False, lambda *_: None), False
    )
    monkeypatch.setattr(LatencyCache, "p95_ms", lambda _, content: input_side(content) / 3)
    settings = TrainSettings(pretrained=False, epochs=4, width=0.5)
    result = run_workflow(photos, settings, ExportSettings(max_drop=100), budget=Budget(9))
    assert sizes == [24, 16]
    assert result.search.winner.size == result.train.settings.size == 16
    outcomes = sorted(c.dropped or "" for c in result.search.ranked)
    assert outcomes == ["", "its real file is over the budget", "outscored"]


def input_side(content):
    [graph] = unpack(content).subgraphs
    return float(graph.tensors[graph.inputs[0]].shape[1])


def test_when_nothing_fits_it_says_what_came_closest_and_writes_nothing(photos):
    message = error_of("run", photos, "--latency", "0.0001", "--no-pretrained", code=1)
    assert "The fastest candidate (" in message
    assert "ms at p95" in message
    assert not Path("runs").exists()


def test_options_that_make_no_sense_with_or_without_a_budget(photos):
    with pytest.raises(InputError, match="Give it a budget"):
        run_workflow(photos, budget=Budget(minutes=5))
    with pytest.raises(InputError, match="Drop --prune"):
        run_workflow(photos, None, ExportSettings(prune=0.5), budget=Budget(max_bytes=10**6))


def test_a_timing_is_kept_for_its_board_and_threads(monkeypatch):
    stand_in = LatencyProxy(with_head(build_backbone(MODELS["resnet8"], 32), 7))
    jobs, real_run = [], Connection.run
    monkeypatch.setattr(
        Connection,
        "run",
        lambda self, job, *a, **k: jobs.append(job) or real_run(self, job, *a, **k),
    )
    for threads, races in ((1, 1), (1, 1), (2, 2)):
        stopwatch = LatencyCache(find_device("local"), threads, stand_in.flatbuffer(16))
        assert stopwatch.p95_ms(stand_in.flatbuffer(48)) > 0
        assert jobs.count("time_interleaved") == races
