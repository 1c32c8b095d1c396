import json
import math
import signal
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from edgecnn.benchmark.limits import LimitsMissedError, Miss
from edgecnn.devices.connection import Connection
from edgecnn.devices.saved import find_device
from edgecnn.locking import holding_locks
from edgecnn.models.build import build_backbone, with_head
from edgecnn.models.registry import MODELS
from edgecnn.runs.folder import INT8_FILE, Run
from edgecnn.runs.searches import Architecture, Budget
from edgecnn.runtime import Classifier
from edgecnn.runtime.card import CLASSIFICATION, read_card
from edgecnn.runtime.errors import InputError
from edgecnn.runtime.timing import summarise_latency
from edgecnn.search.latency_cache import LatencyCache
from edgecnn.search.latency_proxy import LatencyProxy
from edgecnn.search.pipeline import Target, start_search
from edgecnn.search.verification import Verifier
from edgecnn.settings import ExportSettings, TrainSettings
from edgecnn.tasks import TASKS
from edgecnn.tflite.flatbuffer import unpack
from edgecnn.trainers.lifecycle import NewRun
from edgecnn.workflows.bench import bench
from edgecnn.workflows.export import export
from edgecnn.workflows.run import run as run_workflow
from tests.support import (
    EDGECNN,
    edgecnn_json,
    error_of,
    in_chromium,
    square_card,
    write_corner_photos,
)

FAST = summarise_latency([1.0] * 100)


def test_a_killed_search_resumes_with_its_teacher_and_ships_a_file_within_its_budget(
    weights_of, fake_board
):
    name = "mobilenetv4-small"
    weights_of(name)  # with --weights, a search would train no teacher
    photos = write_corner_photos(Path("data"), per_class=40, side=66)
    fake_board("pi")
    fixed = 'epochs = 2\nsize = 48\ndepth = 0.3\nhead = "mean"\nunfreeze = 1.0\n[augment]\n'
    Path("r.toml").write_text(f"{fixed}[export]\nmax_drop = 100")
    options = "--model", name, "--recipe", "r.toml"
    budget = "--latency", 50, "--max-size", "100kB", "--device", "pi"
    command = [*EDGECNN, *map(str, ("run", photos, *options, *budget, "--out", "runs/best"))]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        for start in ("Training a teacher", f"Training {name}", "Epoch 1/"):
            next(line for line in process.stdout if line.startswith(start))
        process.send_signal(signal.SIGKILL)
    assert "edgecnn run --resume" in error_of("train", "--resume", code=2)
    assert "latency_ms = 50" in error_of("run", "--resume", "--latency", 9, code=2)

    run = Run(Path("runs/best"))
    ranked = {c.shape: c.head for c in run.search().candidates if c.head}
    teacher = run.teacher.history().kept.metrics
    assert run.teacher.record().finished
    result = edgecnn_json("run", "--resume")
    search = run.search()
    shipped = result["bench"]["results"][-1]
    assert ranked == {c.shape: c.head for c in search.candidates if c.head}
    assert search.teacher == Architecture(name, pretrained=True, size=224), "not the student's size"
    assert search.teacher_standing.brier == teacher["val_brier"]
    assert teacher["val_brier"] < min(score.brier for score in ranked.values())
    assert run.record().settings.teacher.resolve() == run.teacher.path.resolve()
    assert (shipped["file"], shipped["device"]) == (str(run.path / INT8_FILE), "pi")
    assert shipped["bytes"] == (run.path / INT8_FILE).stat().st_size <= 100_000
    assert search.winner.width < 1, "only a pruned network is small enough"
    assert search.ranked[0].p95_ms == shipped["latency_ms"]["p95"]
    assert run.record().settings.width == search.winner.width
    assert Classifier(run.path / INT8_FILE).predict(next(photos.glob("2/*"))).label == "2"
    assert list(run.search_folder.iterdir()) == [run.teacher.path], "no finalist is left"
    page = in_chromium(run.report_file)
    assert str(search.winner) in page
    assert "Every candidate's accuracy" in page
    assert json.loads(run.search_file.read_text())["winner"] == result["search"]["winner"]


def search_with(photos, budget, settings, change_first_result):
    """Run a real search, in which the first real file's figures are changed.

    Return the search's record, and the settings of each run whose file was measured.
    """
    measured = []

    def bench_within(path, limits):
        measured.append(Run(path).record().settings)
        benched = bench([path], limit=8)
        result = replace(benched.results[-1], unstable=False, latency_ms=FAST)
        if len(measured) == 1:
            result = change_first_result(result)
        benched = replace(benched, results=(result,))
        too_slow = result.latency_ms.p95 > (limits.latency_ms or math.inf)
        if too_slow or result.bytes > (limits.max_bytes or math.inf):
            raise LimitsMissedError([Miss(result.file, result.device, "it is over")], benched)
        return benched

    with holding_locks():
        outcome = start_search(
            NewRun.of(photos, None, False, TASKS[CLASSIFICATION]),
            settings,
            ExportSettings(max_drop=100),
            Target(budget, "local", threads=1),
            Verifier(export, bench_within),
        )
    assert not outcome.failure
    assert outcome.run.record().settings == measured[-1]
    return outcome.run.search(), measured


@pytest.mark.slow
def test_a_real_file_that_is_too_slow_gives_way_to_a_smaller_input(photos, monkeypatch):
    def too_slow(result):
        return replace(result, latency_ms=replace(FAST, p95=9.5))

    def p95_ms(_, content):
        return 9.5 if read_card(content, "") else input_size(content) / 3  # a proxy has no card

    monkeypatch.setattr(LatencyCache, "p95_ms", p95_ms)
    settings = TrainSettings(pretrained=False, epochs=4, width=0.5)
    search, measured = search_with(photos, Budget(latency_ms=9), settings, too_slow)
    assert [settings.size for settings in measured] == [24, 16]
    assert search.winner.size == 16
    outcomes = sorted(c.dropped or "" for c in search.ranked)
    assert outcomes == ["", "its real file is over the budget", "outscored"]


@pytest.mark.slow
def test_a_busy_spell_on_the_device_does_not_cost_the_winner(photos, monkeypatch):
    def disturbed(result):
        return replace(result, latency_ms=replace(FAST, p50=12, p95=13))

    monkeypatch.setattr(LatencyCache, "p95_ms", lambda _, content: input_size(content) / 3)
    settings = TrainSettings(model="resnet8", pretrained=False, epochs=1, width=0.5, depth=1.0)
    _, measured = search_with(photos, Budget(latency_ms=9), settings, disturbed)
    assert [settings.size for settings in measured] == [24, 24]


@pytest.mark.slow
def test_a_real_file_that_is_too_large_gives_way_to_a_network_that_leaves_room(photos):
    def too_large(result):
        return replace(result, bytes=result.bytes + 55_000)

    settings = TrainSettings(model="resnet8", pretrained=False, epochs=1)
    search, measured = search_with(photos, Budget(max_bytes=100_000), settings, too_large)
    # Width 0.7 takes about 52 kB, which would be too much with the same error.
    assert [settings.width for settings in measured] == [1, 0.5]
    assert search.winner.width == 0.5
    assert search.ranked[0].bytes < 45_000


def input_size(content):
    [graph] = unpack(content).subgraphs
    return float(graph.tensors[graph.inputs[0]].shape[1])


@pytest.mark.slow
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


@pytest.mark.slow
def test_a_timing_is_kept_for_its_board_and_threads(monkeypatch):
    proxy = LatencyProxy(with_head(build_backbone(MODELS["resnet8"], 32), 7))
    jobs, real_run = [], Connection.run
    monkeypatch.setattr(
        Connection,
        "run",
        lambda self, job, *a, **k: jobs.append(job) or real_run(self, job, *a, **k),
    )
    for threads, timings in ((1, 1), (1, 1), (2, 2)):
        latency_cache = LatencyCache(
            find_device("local"), threads, proxy.flatbuffer(square_card(16))
        )
        assert latency_cache.p95_ms(proxy.flatbuffer(square_card(48))) > 0
        assert jobs.count("time_interleaved") == timings
