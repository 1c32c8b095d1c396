"""edgecnn run, with a budget"""

import json
import logging
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from edgecnn.data.readers.sources import source_to_store
from edgecnn.data.samples import Splits
from edgecnn.devices.saved import find_device
from edgecnn.leakage.parent_runs import parent_runs
from edgecnn.leakage.seen_photos import SeenPhotos
from edgecnn.models.registry import find_model
from edgecnn.progress import working
from edgecnn.runs.finding import resume_command
from edgecnn.runs.folder import Run
from edgecnn.runs.moving import promote
from edgecnn.runs.photos import find_splits
from edgecnn.runs.placing import settle
from edgecnn.runs.searches import DEFAULT_MINUTES, SEARCH_FORMAT, Budget, Search
from edgecnn.runtime.card import ModelCard
from edgecnn.runtime.errors import GateError, InputError, MachineError
from edgecnn.search.latency_cache import LatencyCache
from edgecnn.search.time_budget import TimeBudget
from edgecnn.settings import PLACEHOLDERS, ExportSettings, TrainSettings
from edgecnn.storage import write_record
from edgecnn.text import counted, milliseconds
from edgecnn.trainers.lifecycle import NewRun
from edgecnn.trainers.parents import check_same_parent_runs, with_parent_runs
from edgecnn.training.defaults import choose_model, typical_photo_size
from edgecnn.workflows.proving import Outcome, proven

if TYPE_CHECKING:
    from edgecnn.search.space import SearchSpace

logger = logging.getLogger(__name__)

_TIMED_BY = 0.15  # of the search's time
_MOVABLE = ("teacher", "weights")


@dataclass(frozen=True)
class Target:
    budget: Budget
    device: str
    threads: int


def start_search(
    start: NewRun,
    given: TrainSettings,
    exporting: ExportSettings,
    target: Target,
    limit: int | None,
) -> Outcome:
    """Nothing is decoded or written until some candidate has been found to fit."""
    if exporting.prune:
        raise InputError("With a budget, the search decides what to prune. Drop --prune.")
    if given.start_run or given.freeze:
        raise InputError(
            "A search cannot start from a run's weights, or --freeze. Give the run as --teacher, "
            "or --epochs 0, or drop the budget."
        )
    if given.model is not None:
        choose_model(given, start.dataset)  # refuses settings that do not suit the model
        if find_model(given.model).attention:
            raise InputError(f"A search takes convolutional models, and {given.model} is not one.")
    elif given.weights or given.architecture:
        setting = "--weights" if given.weights else next(iter(given.architecture))
        raise InputError(f"With a budget, {setting} needs the --model that it is for.")
    clock = TimeBudget(60 * (target.budget.minutes or DEFAULT_MINUTES))
    given = with_parent_runs(given, start.dataset)
    side = typical_photo_size(start.dataset, given)
    # The photos are not split yet, so the test photos are counted too.
    hashes = {photo.sha256 for photo in start.dataset.photos}
    hashes.update(entry.sha256 for run in parent_runs(given) for entry in run.manifest().seen)
    space, stopwatch = _space(target, given, start.dataset.classes, side, len(hashes))
    with stopwatch.connected() as connection, working("Timing untrained candidates"):
        fitting, machine = space.fitting(lambda: clock.past(_TIMED_BY)), connection.machine
    search = Search(
        SEARCH_FORMAT,
        **vars(target),
        machine=machine,
        given=_stored(given),
        export=exporting,
        candidates=tuple(space.tried.values()),
    )
    if not fitting:
        raise _nothing_fits(search)
    if machine.emulated and target.budget.latency_ms:
        logger.warning(f"{target.device} is emulated, so what fits there says nothing of a board.")
    logger.info(f"Weighed up {counted(len(space.tried), 'candidate')} for {target.budget}.")

    # Every candidate is ranked on these pictures, made smaller.
    settings = given.resolve({**PLACEHOLDERS, "size": space.largest_size(fitting)})
    manifest, splits = start.split_photos(settings)
    record = start.record(settings, splits.train.classes, splits.train.cache.preprocessing)
    search = replace(search, seconds=clock.spent)
    start.run.begin(replace(record, searched=True), manifest, search)
    outcome = _carry_out(start.run, search, space, splits, clock, limit)
    return _settled(outcome, start.run)


def resume_search(
    run: Run, data: str | Path | None, given: TrainSettings, budget: Budget, limit: int | None
) -> Outcome:
    """Only the minutes, and where things are, may differ from what it was started with."""
    search, record = run.search(), run.record()
    assert search
    asked, before = _stored(given), search.given | vars(search.budget)
    for key, value in (asked | vars(replace(budget, minutes=None))).items():
        has_moved = key in _MOVABLE and key in before
        if value not in (None, {}, before.get(key)) and not has_moved:
            raise InputError(
                f"{run.path} was started with {key} = {before.get(key)!r}, not {value!r}. "
                "Resume without that setting, or start a new run."
            )
    budget = replace(search.budget, minutes=budget.minutes or search.budget.minutes)
    search = replace(search, budget=budget, given=search.given | asked)
    clock = TimeBudget(60 * (budget.minutes or DEFAULT_MINUTES), search.seconds)
    given = TrainSettings.model_validate_json(json.dumps(search.given))
    check_same_parent_runs(given, run)
    splits = find_splits(run, data)
    logger.info(f"Resuming the search for {budget}, {search.seconds / 60:.1f} minutes in.")
    target = Target(budget, search.device, search.threads)
    photo_count = len(SeenPhotos.of(run).hashes)
    space, _ = _space(target, given, record.classes, record.preprocessing.width, photo_count)
    if data is not None:
        write_record(run.record_file, replace(record, data=source_to_store(data)))
    outcome = _carry_out(run, search, space, splits, clock, limit)
    return _settled(outcome, run)


def _carry_out(
    run: Run,
    search: Search,
    space: "SearchSpace",
    splits: Splits,
    clock: TimeBudget,
    limit: int | None,
) -> Outcome:
    from edgecnn.search.halving import SuccessiveHalving

    finals = SuccessiveHalving(run, search, space, splits, clock)
    try:
        finals.choose_finalists()
        finals.halve()
        outcome = proven(finals, limit)
    except (MachineError, KeyboardInterrupt) as error:
        error.args = (f"{error} Continue with `{resume_command(run)}`.".strip(),)
        raise
    promote(outcome.run, run)
    return outcome


def _settled(outcome: Outcome, run: Run) -> Outcome:
    return outcome.moved_to(run if outcome.miss else settle(run))


def _space(
    target: Target, given: TrainSettings, classes: tuple[str, ...], side: float, photo_count: int
) -> tuple["SearchSpace", LatencyCache]:
    # Imported late: the framework takes seconds, and bad input should not wait for it.
    from edgecnn.search.space import NOMINAL_SIZE, SearchSpace, reference_file

    stopwatch = LatencyCache(find_device(target.device), target.threads, reference_file())
    card = ModelCard(classes, given.over({"size": NOMINAL_SIZE}).preprocessing)
    return SearchSpace(target.budget, given, card, side, stopwatch.p95_ms, photo_count), stopwatch


def _stored(given: TrainSettings) -> dict[str, object]:
    paths = {key: path.resolve() for key in _MOVABLE if (path := getattr(given, key))}
    return given.model_copy(update=paths).model_dump(mode="json", exclude_unset=True)


def _nothing_fits(search: Search) -> GateError | InputError:
    start = f"No model fits {search.budget}"
    if timed := [(c.p95_ms, str(c.shape)) for c in search.candidates if c.p95_ms]:
        p95, name = min(timed)
        return GateError(
            f"{start} on {search.device}. The fastest candidate ({name}) took {milliseconds(p95)} "
            f"ms at p95 with {counted(search.threads, 'thread')}; raise --latency."
        )
    if not search.candidates:
        return InputError("No model can be trained with that --size and --epochs. Drop them.")
    smallest = min(search.candidates, key=lambda candidate: candidate.bytes)
    return GateError(
        f"{start}. The smallest candidate ({smallest.shape}) has {smallest.bytes:,} bytes; "
        "raise --max-size."
    )
