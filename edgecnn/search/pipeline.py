"""Start or resume a budget search, and run its stages. Importing this loads no framework."""

import json
import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from edgecnn.data.photos import Dataset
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
from edgecnn.runs.searches import (
    DEFAULT_MINUTES,
    SEARCH_FORMAT,
    Architecture,
    Budget,
    Candidate,
    Search,
)
from edgecnn.runtime.boxes import own_detector_card
from edgecnn.runtime.card import DETECTION, ModelCard
from edgecnn.runtime.errors import GateError, InputError, MachineError
from edgecnn.runtime.text import counted, milliseconds
from edgecnn.search.latency_cache import LatencyCache
from edgecnn.search.time_budget import TimeBudget
from edgecnn.search.verification import BenchT, ExportT, Outcome, Verifier, verify_finalists
from edgecnn.settings import PATH_SETTINGS, PLACEHOLDERS, ExportSettings, TrainSettings, merged
from edgecnn.storage import write_record
from edgecnn.trainers.families import tune_on_validation
from edgecnn.trainers.lifecycle import NewRun
from edgecnn.trainers.parents import check_same_parent_runs, with_parent_runs
from edgecnn.trainers.pool import read_pool, with_labelled_pool
from edgecnn.training.defaults import choose_model, choose_teacher, typical_photo_size

if TYPE_CHECKING:
    from edgecnn.search.space import SearchSpace

logger = logging.getLogger(__name__)

_TIMING_DEADLINE = 0.15  # as a fraction of the search's time


@dataclass(frozen=True)
class Target:
    """The budget that a model must meet, and where its latency is measured."""

    budget: Budget
    device: str
    threads: int


def start_search(
    new_run: NewRun,
    given: TrainSettings,
    export_settings: ExportSettings,
    target: Target,
    verifier: Verifier[ExportT, BenchT],
) -> Outcome[ExportT, BenchT]:
    """Search for the best model that meets the target. What `given` sets is not searched.

    Nothing is decoded or written until some candidate has been found to fit.
    """
    dataset = new_run.dataset
    _check_settings(given, export_settings, dataset)
    clock = TimeBudget(60 * (target.budget.minutes or DEFAULT_MINUTES))
    given = with_parent_runs(given, dataset)
    unlabelled = read_pool(given.unlabelled, dataset, new_run.run) if given.unlabelled else None
    photo_size = typical_photo_size(dataset, given)
    if dataset.task == DETECTION:  # its input's shape and its augmentation are not searched
        default = choose_model(given, dataset)
        photo_size = default.size or 0
        given = given.over({key: default.given()[key] for key in ("aspect", "resize", "augment")})
    # The photos are not split yet, so the test photos are counted too.
    hashes = {photo.sha256 for photo in dataset.photos}
    hashes.update(photo.sha256 for photo in (unlabelled.photos if unlabelled else ()))
    hashes.update(entry.sha256 for run in parent_runs(given) for entry in run.manifest().seen)
    space, latency_cache = _make_space(target, given, dataset.classes, photo_size, len(hashes))
    with latency_cache.connected() as connection, working("Timing untrained candidates"):
        fitting = space.find_fitting(lambda: clock.past(_TIMING_DEADLINE))
        machine = connection.machine
    search = Search(
        SEARCH_FORMAT,
        **vars(target),
        machine=machine,
        given=_to_store(given),
        export=export_settings,
        candidates=tuple(space.tried.values()),
    )
    if not fitting:
        raise _nothing_fits_error(search)
    if machine.emulated and target.budget.latency_ms:
        logger.warning(
            f"{target.device} is emulated, so a model that meets --latency there may not meet it "
            "on a real board."
        )
    logger.info(f"Checked {counted(len(space.tried), 'candidate')} against {target.budget}.")

    # The photos are decoded once at this size, and scaled down to rank each candidate.
    size = space.largest_size(fitting)
    settings = given.model_copy(update={"size": size}).resolve(PLACEHOLDERS)
    manifest, splits = new_run.split_photos(settings)
    probed = _settings_to_probe(given, size, fitting)
    tuned = tune_on_validation(probed, splits, distils=True)
    if tuned.get("head") == "multi-stage":
        with_head = replace(space, tuned_head="multi-stage", tried={})
        with latency_cache.connected(), working("Timing the candidates with that head"):
            fitting = with_head.find_fitting(lambda: clock.past(_TIMING_DEADLINE))
        if any(candidate.shape.pretrained for candidate in fitting):
            space = with_head
        else:
            tuned["head"] = "mean"
    if unlabelled:
        manifest = with_labelled_pool(manifest, unlabelled, splits, probed.over(tuned))
    record = new_run.record(settings, splits.train.classes, splits.train.cache.preprocessing)
    candidates = tuple(space.tried.values())
    search = replace(search, candidates=candidates, seconds=clock.spent, tuned=tuned)
    new_run.run.begin(replace(record, searched=True), manifest, search)
    return _train_and_verify(new_run.run, search, space, splits, clock, verifier)


def resume_search(
    run: Run,
    data: str | Path | None,
    given: TrainSettings,
    budget: Budget,
    verifier: Verifier[ExportT, BenchT],
) -> Outcome[ExportT, BenchT]:
    """Go on with a stopped search. Only its minutes, and where its files are, may have changed."""
    record = run.record()
    search = run.search()
    assert search
    _check_unchanged(run, search, given, budget)
    budget = replace(search.budget, minutes=budget.minutes or search.budget.minutes)
    search = replace(search, budget=budget, given=search.given | _to_store(given))
    clock = TimeBudget(60 * (budget.minutes or DEFAULT_MINUTES), search.seconds)
    given = TrainSettings.model_validate_json(json.dumps(search.given))
    check_same_parent_runs(given, run)
    splits = find_splits(run, data)
    logger.info(f"Resuming the search for {budget}, {search.seconds / 60:.1f} minutes in.")
    target = Target(budget, search.device, search.threads)
    photo_count = len(SeenPhotos.of(run).hashes)
    space, _ = _make_space(target, given, record.classes, record.settings.size, photo_count)
    space = replace(space, tuned_head=search.tuned.get("head"))
    if data is not None:
        write_record(run.record_file, replace(record, data=source_to_store(data)))
    return _train_and_verify(run, search, space, splits, clock, verifier)


def _train_and_verify(
    run: Run,
    search: Search,
    space: "SearchSpace",
    splits: Splits,
    clock: TimeBudget,
    verifier: Verifier[ExportT, BenchT],
) -> Outcome[ExportT, BenchT]:
    """Run the stages that are left, and make the search's run its winner's."""
    from edgecnn.search.halving import SuccessiveHalving

    halving = SuccessiveHalving(run, search, space, splits, clock)
    try:
        halving.choose_finalists()
        halving.run_rounds()
        outcome = verify_finalists(halving, verifier)
    except (MachineError, KeyboardInterrupt) as error:
        error.args = (f"{error} Continue with `{resume_command(run)}`.".strip(),)
        raise
    promote(outcome.run, run)
    return replace(outcome, run=run if outcome.failure else settle(run))


def _settings_to_probe(
    given: TrainSettings, size: int, fitting: Sequence[Candidate]
) -> TrainSettings:
    """Return the model whose linear probe chooses settings for all. It is usually the teacher."""
    pretrained = any(candidate.shape.pretrained for candidate in fitting)
    model = given.model if given.weights else choose_teacher(size)["model"]
    assert model
    return Architecture(model, pretrained, size).fixed_in(given)


def _make_space(
    target: Target,
    given: TrainSettings,
    classes: tuple[str, ...],
    photo_size: float,
    photo_count: int,
) -> tuple["SearchSpace", LatencyCache]:
    # Imported late: the framework takes seconds, and bad input should not wait for it.
    from edgecnn.search.space import NOMINAL_SIZE, SearchSpace, reference_file

    latency_cache = LatencyCache(find_device(target.device), target.threads, reference_file())
    preprocessing = given.over({"size": NOMINAL_SIZE}).preprocessing
    card = (own_detector_card if given.aspect else ModelCard)(classes, preprocessing)
    space = SearchSpace(target.budget, given, card, photo_size, latency_cache.p95_ms, photo_count)
    return space, latency_cache


def _check_settings(
    given: TrainSettings, export_settings: ExportSettings, dataset: Dataset
) -> None:
    if export_settings.prune:
        raise InputError("With a budget, the search decides what to prune. Drop --prune.")
    if given.start_run or given.freeze:
        raise InputError(
            "A search cannot start from a run's weights, or --freeze. Give the run as --teacher, "
            "or --epochs 0, or drop the budget."
        )
    if given.model is not None or given.aspect:
        choose_model(given, dataset)  # refuses settings that do not suit the model
    if given.model is not None:
        if find_model(given.model).attention:
            raise InputError(f"A search takes convolutional models, and {given.model} is not one.")
    elif given.weights or given.architecture:
        setting = "--weights" if given.weights else next(iter(given.architecture))
        raise InputError(f"With a budget, {setting} needs the --model that it is for.")


def _check_unchanged(run: Run, search: Search, given: TrainSettings, budget: Budget) -> None:
    before = search.given | vars(search.budget)
    now = merged(search.given, _to_store(given)) | vars(replace(budget, minutes=None))
    for key, value in now.items():
        may_have_moved = key in PATH_SETTINGS and key in before
        if value not in (None, {}, before.get(key)) and not may_have_moved:
            raise InputError(
                f"{run.path} was started with {key} = {before.get(key)!r}, not {value!r}. "
                "Resume without that setting, or start a new run."
            )


def _to_store(given: TrainSettings) -> dict[str, object]:
    """Return the settings as search.json holds them, with absolute paths."""
    paths = {key: path.resolve() for key in PATH_SETTINGS if (path := getattr(given, key))}
    return given.model_copy(update=paths).model_dump(mode="json", exclude_unset=True)


def _nothing_fits_error(search: Search) -> GateError | InputError:
    if not search.candidates:
        return InputError("No model can be trained with that --size and --epochs. Drop them.")
    timings = [(c.p95_ms, str(c.shape)) for c in search.candidates if c.p95_ms]
    if timings:
        p95, name = min(timings)
        return GateError(
            f"No model fits {search.budget} on {search.device}. The fastest candidate ({name}) "
            f"took {milliseconds(p95)} ms at p95 with {counted(search.threads, 'thread')}; "
            "raise --latency."
        )
    smallest = min(search.candidates, key=lambda candidate: candidate.bytes)
    return GateError(
        f"No model fits {search.budget}. The smallest candidate ({smallest.shape}) has "
        f"{smallest.bytes:,} bytes; raise --max-size."
    )
