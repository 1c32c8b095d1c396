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
from edgecnn.sweeps.plan import Slot, SweepPlan
from edgecnn.sweeps.scoring import merit, ranked
from edgecnn.sweeps.space import Range, is_whole
from edgecnn.sweeps.storages import MISSED_BEATS

# Its last argument is told of each epoch, and says whether to go on.
RunTrial = Callable[[Slot, Picks, Callable[[Epoch], bool]], Trial]

_SECONDS_BETWEEN_LOOKS = 1


class _NoValueError(Exception):
    """Optuna marks the trial failed, and the sweep goes on."""


class SharedStudy:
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
        self._plan, self._workers, self._worker = plan, workers, secrets.token_hex(8)

    def agreed(self, key: str) -> str | None:
        return self._study.user_attrs.get(key)

    def replace_agreed(self, key: str, value: str) -> None:
        self._study.set_user_attr(key, value)

    def agree_on(self, key: str, value: str, otherwise: str) -> None:
        """The first worker sets it, and any that differs is refused."""
        if key not in self._study.user_attrs:
            self._study.set_user_attr(key, value)
        if self._study.user_attrs[key] != value:
            raise InputError(otherwise)

    def ended(self) -> list[Trial]:
        return _ended(self._study.get_trials(deepcopy=False))

    def work(self, run_trial: RunTrial, after_each: Callable[[], object]) -> None:
        """Until every trial has ended, here or elsewhere."""
        with self._alive():
            while self._wait_for_a_slot():
                self._take_a_turn(run_trial)
                after_each()

    def _take_a_turn(self, run_trial: RunTrial) -> None:
        try:
            self._study.optimize(
                lambda trial: self._objective(trial, run_trial), 1, catch=_NoValueError
            )
        except (UpdateFinishedTrialError, ValueError) as error:
            # A worker that was taken for dead has lost its trial to another, and goes on.
            if isinstance(error, ValueError) and "Cannot tell a" not in str(error):
                raise

    def _wait_for_a_slot(self) -> bool:
        with working("Waiting for other workers"):
            while self._plan.open_slots(_ended(trials := self._living_trials())):
                if self._free_slot(trials):
                    return True
                time.sleep(_SECONDS_BETWEEN_LOOKS)
        return False

    def _objective(self, trial: optuna.Trial, run_trial: RunTrial) -> float:
        slot, trials = self._claim(trial)
        plan, ended = self._plan, _ended(trials)
        begun = [t.user_attrs.get("picks") for t in trials if _slot_of(t) == slot]
        picks = self._suggested(
            trial, slot, plan.picks(slot, ended) or next(filter(None, begun), None)
        )
        trial.set_user_attr("picks", picks)

        def go_on(epoch: Epoch) -> bool:
            trial.report(epoch.metrics["val_accuracy"], epoch.number)
            return (
                plan.settings.method != "tpe" or plan.is_full_run(slot) or not trial.should_prune()
            )

        result = run_trial(slot, picks, go_on)
        trial.set_user_attr("result", json.dumps(to_json(result)))
        if result.state != "finished":
            raise optuna.TrialPruned if result.state == "stopped" else _NoValueError
        if plan.is_full_run(slot):
            return result.accuracy or 0
        # M_e depends on the slowest trial so far. It guides the sampler, and is worked out anew.
        rank_by = plan.settings.rank_by
        stage = ranked([result, *(t for t in ended if t.stage == slot.stage)], rank_by)
        return merit(next(t for t in stage if t.number == slot.number), rank_by)

    def _claim(self, trial: optuna.Trial) -> tuple[Slot, list[FrozenTrial]]:
        trial.set_user_attr("worker", self._worker)
        deadline = time.monotonic() + MISSED_BEATS * self._plan.settings.heartbeat
        while undecided := _undecided_before(trial.number, trials := self._living_trials()):
            time.sleep(_SECONDS_BETWEEN_LOOKS / 10)
            if time.monotonic() > deadline:  # it died before its first heartbeat
                self._fail(undecided[0])
        if not (slot := self._free_slot(trials)):
            raise _NoValueError
        trial.set_user_attr("slot", list(slot))
        return slot, trials

    def _suggested(self, trial: optuna.Trial, slot: Slot, fixed: Picks | None) -> Picks:
        """Fixed ones go through Optuna too, so that its own tools can show the study."""
        seed = (self._plan.given.get("seed", 0) + slot.number) % 2**32
        at_random = min(10, max(3, self._plan.settings.trials // 4))
        with warnings.catch_warnings(action="ignore", category=ExperimentalWarning):
            sampler = optuna.samplers.TPESampler(
                n_startup_trials=at_random, seed=seed, constant_liar=True
            )
            self._study.sampler = optuna.samplers.PartialFixedSampler(fixed or {}, sampler)
        picks: Picks = {}
        for key, axis in self._plan.space.axes.items():
            if fixed and key not in fixed:
                continue
            if not isinstance(axis, Range):
                picks[key] = trial.suggest_categorical(key, list(axis))
            elif is_whole(key):
                picks[key] = trial.suggest_int(key, int(axis.low), int(axis.high), log=axis.log)
            else:
                picks[key] = trial.suggest_float(key, axis.low, axis.high, log=axis.log)
        return picks

    def _free_slot(self, trials: Sequence[FrozenTrial]) -> Slot | None:
        taken = {_slot_of(trial) for trial in trials if trial.state == TrialState.RUNNING}
        return next((s for s in self._plan.open_slots(_ended(trials)) if s not in taken), None)

    def _living_trials(self) -> list[FrozenTrial]:
        """A worker of this folder is known dead at once, by its lock; any other, by its silence."""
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
    def _alive(self) -> Iterator[None]:
        self._workers.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(self._workers / self._worker):
            (self._workers / self._worker).with_suffix(".began").touch()
            yield


def _slot_of(trial: FrozenTrial) -> Slot | None:
    return Slot(*trial.user_attrs["slot"]) if "slot" in trial.user_attrs else None


def _undecided_before(number: int, trials: Sequence[FrozenTrial]) -> list[FrozenTrial]:
    return [
        t for t in trials if t.number < number and t.state == TrialState.RUNNING and not _slot_of(t)
    ]


def _ended(trials: Sequence[FrozenTrial]) -> list[Trial]:
    results = {_slot_of(t): t.user_attrs["result"] for t in trials if "result" in t.user_attrs}
    return list(map(TypeAdapter(Trial).validate_json, results.values()))
