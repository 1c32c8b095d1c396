"""Plans and the sharing of them, on a real database, with trials that take no time."""

import math
import threading
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest

from edgecnn.recipes import load_recipe
from edgecnn.runs.records import Epoch, History, Usage
from edgecnn.runs.sweeps import Trial
from edgecnn.runtime.errors import InputError, MachineError
from edgecnn.sweeps.database import explaining_errors, open_storage, storage_url
from edgecnn.sweeps.plan import SweepPlan
from edgecnn.sweeps.scoring import rank_trials
from edgecnn.sweeps.study import SharedStudy


def plan_of(text):
    Path("r.toml").write_text(text)
    recipe = load_recipe(Path("r.toml"))
    return SweepPlan.of(recipe.train, recipe.sweep)


def epoch(number, accuracy, loss=1.0, seconds=1):
    return Epoch(number, "scratch", {"val_accuracy": accuracy, "val_loss": loss}, seconds)


def run_plan(plan, score, log=None):
    def run_trial(slot, picks, should_continue):
        settings, epochs = plan.train_settings(picks, full=plan.is_full_run(slot)), []
        if log is not None:
            log.append((slot, settings))
        for number in range(1, 5):
            epochs.append(epoch(number, score(settings) * number / 4))
            if not should_continue(epochs[-1]):
                return Trial(*slot, picks, "stopped", History(tuple(epochs), number))
        return Trial(*slot, picks, "finished", History(tuple(epochs), 4))

    storage = open_storage(storage_url(None, Path("study.db")), heartbeat=30)
    study = SharedStudy(storage, "s", plan, Path("workers"))
    study.work(run_trial, lambda: None)
    return study.ended()


def test_the_staged_search_carries_each_winner_on_and_ends_with_a_full_run():
    plan = plan_of("epochs = 50\n[sweep]\nmethod = 'staged'\ntrial = {epochs = 25, per-class = 9}")

    def score(s):
        liked = s.batch_size == 16, s.activation == "elu", s.schedule == "plateau", s.momentum > 0
        return sum(liked) / 4

    ended = run_plan(plan, score, log := [])
    tried = [(s.batch_size, s.activation, s.optimizer, s.schedule) for _, s in log]
    assert tried[:3] == [(size, "relu", "adamw", "constant") for size in (8, 16, 32)]
    assert tried[3:6] == [(16, name, "adamw", "constant") for name in ("relu", "leaky_relu", "elu")]
    assert len({*tried[6:11]}) == 5
    assert tried[11:] == [(16, "elu", "adamw", "plateau")]
    assert [(s.epochs, s.per_class) for _, s in log] == 11 * [(25, 9)] + [(50, None)]
    assert log[1][1].given() == log[3][1].given(), "so that its run is used again"
    assert plan.full_run(ended).picks == plan.winner(ended).picks


@pytest.mark.slow
def test_tpe_stops_poor_trials_finds_the_peak_and_can_be_extended():
    text = "[sweep]\nmethod = 'tpe'\ntrials = {}\n[sweep.space]\n"
    space = "learning_rate = {low = 1e-5, high = 1, log = true}\naugment.flip = [true, false]"

    def score(settings):
        return math.exp(-abs(math.log10(settings.learning_rate) + 2))

    first = run_plan(plan_of(text.format(12) + space), score)
    ended = run_plan(plan := plan_of(text.format(24) + space), score)
    assert (ended[:12], len(ended)) == (first, 24)
    assert Counter(trial.state for trial in ended)["stopped"] >= 5
    assert 3e-3 < plan.winner(ended).picks["learning_rate"] < 3e-2


@pytest.mark.slow
def test_workers_that_start_together_try_each_point_once():
    plan, log = plan_of("[sweep.space]\nseed = [1, 2, 3, 4]\nbatch_size = [2, 4, 8]"), []
    workers = [
        threading.Thread(target=run_plan, args=(plan, lambda _: time.sleep(0.02) or 0.5, log))
        for _ in range(3)
    ]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    points = sorted((settings.seed, settings.batch_size) for _, settings in log)
    assert points == [(seed, size) for seed in (1, 2, 3, 4) for size in (2, 4, 8)]


def test_m_e_is_the_papers_formula_without_what_some_trial_lacks():
    def trial(number, accuracy, loss, seconds, usage):
        history = History((epoch(1, accuracy, loss, seconds),), 1)
        return Trial(0, number, {}, "finished", history, usage=usage)

    usage = Usage(15, 50, 1, gpu_percent=20, gpu_memory_percent=3)
    slow, quick = trial(0, 0.7, 1.0, 100, usage), trial(1, 0.6, 1.1, 50, usage)
    failed = Trial(0, 2, {}, "failed")
    by_score = rank_trials([failed, slow, quick], "m_e")
    assert [t.number for t in by_score] == [1, 0, 2]
    assert [t.m_e for t in by_score[:2]] == pytest.approx([5.5 + 0.88, 5.9 + 0.88])
    mixed = rank_trials([slow, replace(quick, usage=Usage(15, 50, 1))], "accuracy")
    assert [t.m_e for t in mixed] == pytest.approx([5.9 + 0.65, 5.5 + 0.65])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("epochs = 3", "nothing to sweep"),
        ("[sweep.space]\nlr = [0.1]", "Did you mean 'learning_rate'"),
        ("[sweep.space]\nbatch_size = [8, 1]", "batch_size cannot be 1"),
        ("[sweep.space]\nbatch_size = 8", "must be a list"),
        ("[sweep.space]\nbatch_size = [8, 8]", "twice"),
        ("[sweep.space]\ndropout = {low = 0.1, high = 0.5}", 'needs method = "tpe"'),
        ("[sweep.space]\ndropout = {low = 0, high = 0.5, log = true}", "above 0"),
        ("[sweep.space]\nval_fraction = [0.1, 0.2]", "the same throughout"),
        ("[sweep]\ntrials = 3\nspace.seed = [1]", "Drop trials"),
        (f"[sweep.space]\nseed = {[*range(99)]}\nepochs = {[*range(99)]}", "9,801 trials"),
    ],
)
def test_a_recipe_that_cannot_be_swept_is_refused(text, message):
    with pytest.raises(InputError, match=message):
        plan_of(text)


def test_no_error_shows_a_password(tmp_path):
    for text in (
        "postgresql://me:hun@ter2@host/db",
        "postgresql://me:hun@ter2/x@host/db",
        "mysql://me:hunter2@host/db",
        "hunter2",
    ):
        with pytest.raises(InputError) as refusal:
            storage_url(text, Path())
        assert "ter2" not in str(refusal.value)
    url = storage_url(f"postgresql://me:hunter2@/db?host={tmp_path}", Path())
    with (
        pytest.raises(MachineError, match="Cannot use the sweep's") as failure,
        explaining_errors(url),
    ):
        open_storage(url, 1)
    assert "hunter2" not in str(failure.value)
