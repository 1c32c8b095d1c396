"""Share a plan's trials between workers, through an Optuna study.

Optuna's own grid may give two workers the same point, and knows no stages. Here each new Optuna
trial claims one slot of the plan, in the order of the trials' numbers, so that no lock is needed.
A dead worker's trial fails without a result, which opens its slot again.
"""

import json
import secrets
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock
import optuna
from optuna.exceptions import ExperimentalWarning, UpdateFinishedTrialError
from optuna.trial import FrozenTrial, TrialState
from pydantic import TypeAdapter

from edgecnn.progress import working
from edgecnn.runs.records import Epoch
from edgecnn.runs.sweeps import Picks, Trial
from edgecnn.runtime.errors import InputError
from edgecnn.storage import to_json
from edgecnn.sweeps.database import MISSED_BEATS
from edgecnn.sweeps.plan import Slot, SweepPlan
from edgecnn.sweeps.scoring import objective_value, rank_trials
from edgecnn.sweeps.space import Range, is_integer_setting

# Trains one trial. Its last argument is called after each epoch, and says whether to continue.
RunTrial = Callable[[Slot, Picks, Callable[[Epoch], bool]], Trial]

_POLL_SECONDS = 1


class _NoValueError(Exception):
    """Optuna marks the trial failed, and the sweep goes on."""


class SharedStudy:
    """One worker's view of a sweep's Optuna study. `workers` is a folder for their lock files."""

    def __init__(
        self, storage: optuna.storages.BaseStorage, name: str, plan: SweepPlan, workers: Path
    ) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        pruner = optuna.pruners.MedianPruner(n_startup_trials=3, n_warmup_steps=2)
        self._study = optuna.create_study(
            storage=storage,
            study_name=name,
            direction="maximize",
            pruner=pruner,
            load_if_exists=True,
        )
        self._plan = plan
        self._workers = workers
        self._worker = secrets.token_hex(8)

    def agreed(self, key: str) -> str | None:
        """Return the value that the workers have agreed on, if any."""
        return self._study.user_attrs.get(key)

    def replace_agreed(self, key: str, value: str) -> None:
        """Overwrite an agreed value. That is safe only while no trial depends on it."""
        self._study.set_user_attr(key, value)

    def agree_on(self, key: str, value: str, refusal: str) -> None:
        """Set the value if this worker is the first, and raise `InputError` if it differs."""
        if key not in self._study.user_attrs:
            self._study.set_user_attr(key, value)
        if self._study.user_attrs[key] != value:
            raise InputError(refusal)

    def ended(self) -> list[Trial]:
        """Return the trials that have ended, on any worker."""
        return _ended(self._study.get_trials(deepcopy=False))

    def work(self, run_trial: RunTrial, after_each: Callable[[], object]) -> None:
        """Run trials until every one has ended, here or elsewhere."""
        with self._liveness_lock():
            while self._wait_for_a_slot():
                self._run_one_trial(run_trial)
                after_each()

    def _run_one_trial(self, run_trial: RunTrial) -> None:
        try:
            self._study.optimize(
                lambda trial: self._objective(trial, run_trial), 1, catch=_NoValueError
            )
        except (UpdateFinishedTrialError, ValueError) as error:
            # A worker that was taken for dead has lost its trial to another, and goes on.
            if isinstance(error, ValueError) and "Cannot tell a" not in str(error):
                raise

    def _wait_for_a_slot(self) -> bool:
        """Wait until a slot is free. Return False if the sweep is over instead."""
        with working("Waiting for other workers"):
            while True:
                trials = self._refresh_trials()
                if not self._plan.open_slots(_ended(trials)):
                    return False
                if self._free_slot(trials):
                    return True
                time.sleep(_POLL_SECONDS)

    def _objective(self, trial: optuna.Trial, run_trial: RunTrial) -> float:
        slot, trials = self._claim(trial)
        plan = self._plan
        ended = _ended(trials)
        # A slot that a dead worker began keeps its picks, so that its run can be resumed.
        begun = [t.user_attrs.get("picks") for t in trials if _slot_of(t) == slot]
        fixed = plan.picks(slot, ended) or next(filter(None, begun), None)
        picks = self._suggest_picks(trial, slot, fixed)
        trial.set_user_attr("picks", picks)

        def should_continue(epoch: Epoch) -> bool:
            trial.report(epoch.val_accuracy, epoch.number)
            may_stop_early = plan.settings.method == "tpe" and not plan.is_full_run(slot)
            return not (may_stop_early and trial.should_prune())

        result = run_trial(slot, picks, should_continue)
        trial.set_user_attr("result", json.dumps(to_json(result)))
        if result.state != "finished":
            raise optuna.TrialPruned if result.state == "stopped" else _NoValueError
        if plan.is_full_run(slot):
            return result.accuracy or 0
        # M_e depends on the slowest trial so far. It guides the sampler, and is worked out anew.
        rank_by = plan.settings.rank_by
        stage = rank_trials([result, *(t for t in ended if t.stage == slot.stage)], rank_by)
        return objective_value(next(t for t in stage if t.number == slot.number), rank_by)

    def _claim(self, trial: optuna.Trial) -> tuple[Slot, list[FrozenTrial]]:
        """Take a free slot, after every earlier trial has taken one. Also return all trials."""
        trial.set_user_attr("worker", self._worker)
        deadline = time.monotonic() + MISSED_BEATS * self._plan.settings.heartbeat
        trials = self._refresh_trials()
        while unclaimed := _unclaimed_before(trial.number, trials):
            time.sleep(_POLL_SECONDS / 10)
            if time.monotonic() > deadline:  # it died before its first heartbeat
                self._fail(unclaimed[0])
            trials = self._refresh_trials()
        slot = self._free_slot(trials)
        if slot is None:
            raise _NoValueError
        trial.set_user_attr("slot", list(slot))
        return slot, trials

    def _suggest_picks(self, trial: optuna.Trial, slot: Slot, fixed: Picks | None) -> Picks:
        """Sample the picks. `fixed` ones go through Optuna too, so that its tools can show them."""
        seed = (self._plan.given.get("seed", 0) + slot.number) % 2**32
        random_trials = min(10, max(3, self._plan.settings.trials // 4))
        with warnings.catch_warnings(action="ignore", category=ExperimentalWarning):
            sampler = optuna.samplers.TPESampler(
                n_startup_trials=random_trials, seed=seed, constant_liar=True
            )
            self._study.sampler = optuna.samplers.PartialFixedSampler(fixed or {}, sampler)
        picks: Picks = {}
        for key, axis in self._plan.space.axes.items():
            if fixed and key not in fixed:
                continue
            if not isinstance(axis, Range):
                picks[key] = trial.suggest_categorical(key, list(axis))
            elif is_integer_setting(key):
                picks[key] = trial.suggest_int(key, int(axis.low), int(axis.high), log=axis.log)
            else:
                picks[key] = trial.suggest_float(key, axis.low, axis.high, log=axis.log)
        return picks

    def _free_slot(self, trials: Sequence[FrozenTrial]) -> Slot | None:
        taken = {_slot_of(trial) for trial in trials if trial.state == TrialState.RUNNING}
        return next((s for s in self._plan.open_slots(_ended(trials)) if s not in taken), None)

    def _refresh_trials(self) -> list[FrozenTrial]:
        """Fail the trials of dead workers, and return all trials.

        A worker of this folder is known dead at once by its lock, and any other by its heartbeat.
        """
        with warnings.catch_warnings(action="ignore", category=ExperimentalWarning):
            optuna.storages.fail_stale_trials(self._study)
        for trial in self._study.get_trials(deepcopy=False, states=[TrialState.RUNNING]):
            lock_file = self._workers / str(trial.user_attrs.get("worker"))
            if lock_file.name != self._worker and lock_file.with_suffix(".began").exists():
                with suppress(filelock.Timeout), filelock.FileLock(lock_file, blocking=False):
                    self._fail(trial)
        return self._study.get_trials(deepcopy=False)

    def _fail(self, trial: FrozenTrial) -> None:
        with suppress(UpdateFinishedTrialError):
            self._study.tell(trial.number, state=TrialState.FAIL, skip_if_finished=True)

    @contextmanager
    def _liveness_lock(self) -> Iterator[None]:
        """Hold a lock that the system frees if this worker dies, for the others to see."""
        self._workers.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(self._workers / self._worker):
            (self._workers / self._worker).with_suffix(".began").touch()
            yield


def _slot_of(trial: FrozenTrial) -> Slot | None:
    return Slot(*trial.user_attrs["slot"]) if "slot" in trial.user_attrs else None


def _unclaimed_before(number: int, trials: Sequence[FrozenTrial]) -> list[FrozenTrial]:
    return [
        t for t in trials if t.number < number and t.state == TrialState.RUNNING and not _slot_of(t)
    ]


def _ended(trials: Sequence[FrozenTrial]) -> list[Trial]:
    results = {_slot_of(t): t.user_attrs["result"] for t in trials if "result" in t.user_attrs}
    return list(map(TypeAdapter(Trial).validate_json, results.values()))
