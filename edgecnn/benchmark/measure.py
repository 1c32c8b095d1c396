"""Send model files and photos to a device, and measure them there through its agent."""

import hashlib
import logging
import statistics
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from edgecnn.benchmark.conditions import parse_readings, summarise_conditions, sustained_periods
from edgecnn.benchmark.eval_sets import EvalSet
from edgecnn.devices.connection import Connection
from edgecnn.devices.software import require_software
from edgecnn.graph.names import INPUT
from edgecnn.progress import working
from edgecnn.runs.benchmarks import Measurement, OpTime
from edgecnn.runs.folder import ONNX_FILES
from edgecnn.runs.model_files import ModelFile
from edgecnn.runtime.agent.measure import FRAME_FILE, FRAME_SIZE
from edgecnn.runtime.card import Preprocessing, card_text
from edgecnn.runtime.errors import MachineError
from edgecnn.runtime.preprocessing import preprocess
from edgecnn.runtime.text import counted, printable
from edgecnn.runtime.timing import summarise_latency
from edgecnn.tasks import Answer, task_for

logger = logging.getLogger(__name__)

# Each round is a fresh process, since processes differ by more than one process's samples do.
ROUNDS = 3
# How long all the rounds together run, as a multiple of a standard timing. On a board they run
# longer, so that the power is sampled often enough meanwhile.
_TIMING_EFFORT = 1.0
_BOARD_TIMING_EFFORT = 3.0

_PHOTOS_FILE = "photos.rgb"

Reply = dict[str, Any]  # what one job of the agent returns


@dataclass(frozen=True)
class MeasurePlan:
    """The thread counts to try, and what else to measure with the best of them."""

    threads: Sequence[int] = (1,)
    sustain_minutes: float | None = None
    profile: bool = False


@dataclass(frozen=True)
class MeasuredFile:
    """One file's measurement at one thread count, with the raw data that it summarises."""

    model_file: ModelFile  # for a TensorRT engine, the .tflite of the same run
    eval_set: EvalSet | None  # None if the file was only timed
    measurement: Measurement
    samples_ms: list[float]
    answers: list[Answer]


class Measurer:
    """Measures model files on one connected device."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._software = require_software(connection)
        self._sent_preprocessing: Preprocessing | None = None  # of the photos on the device

    def measure(
        self,
        model_files: Sequence[ModelFile],
        eval_sets: Sequence[EvalSet | None],
        plan: MeasurePlan,
    ) -> list[MeasuredFile]:
        """Measure each file at each thread count, and score it on its eval set.

        The files take turns in each round, so that drift in the device's speed affects all alike.
        """
        files = {f"{number}.tflite": file for number, file in enumerate(model_files)}
        eval_set_of = dict(zip(files, eval_sets, strict=True))
        for name, file in files.items():
            self._connection.put_bytes(name, file.path.read_bytes())
        if first_eval_set := next(filter(None, eval_sets), None):
            frame = preprocess(first_eval_set.samples.photos[0].path, Preprocessing(*FRAME_SIZE))
            self._connection.put_bytes(FRAME_FILE, frame.tobytes())

        replies: dict[tuple[str, int], list[Reply]] = {
            (name, threads): [] for name in files for threads in plan.threads
        }
        for round_number in range(1, ROUNDS + 1):
            for (name, threads), rounds in replies.items():
                # Threads change no answer, and scoring last keeps its heat out of most timings.
                score = round_number == ROUNDS and threads == plan.threads[-1]
                rounds.append(self._run_round(name, files[name], eval_set_of[name], threads, score))

        measured: list[MeasuredFile] = []
        for name, file in files.items():
            eval_set = eval_set_of[name]
            answers = replies[name, plan.threads[-1]][-1]["answers"]
            by_threads = {
                count: _summarise(file, eval_set, file.path, count, replies[name, count], answers)
                for count in plan.threads
            }
            best = min(by_threads, key=lambda count: by_threads[count].measurement.latency_ms.p95)
            if plan.profile:
                by_threads[best] = self._add_profile(name, by_threads[best])
            if plan.sustain_minutes and not file.reference:
                by_threads[best] = self._add_sustained_run(
                    name, by_threads[best], replies[name, best], 60 * plan.sustain_minutes
                )
            measured += by_threads.values()
        return measured

    def measure_engine(self, model_file: ModelFile, eval_set: EvalSet, onnx: Path) -> MeasuredFile:
        """Build a TensorRT engine from an ONNX file on a Jetson, then time it and score it."""
        run_job = self._connection.run
        self._connection.put_bytes("model.onnx", onnx.read_bytes())
        is_int8 = onnx.name == ONNX_FILES["int8"]
        with working(f"Building an engine from {onnx.name}"):
            engine = run_job("build_engine", model="model.onnx", int8=is_int8)
        with working("Timing the engine"):
            runtime = {"runtime": engine["runtime"], "delegate": "TensorRT"}
            rounds = [runtime | run_job("time_engine", monitor=True) for _ in range(ROUNDS)]
        scoring = self._send_photos(eval_set) | {"input": INPUT, "card": card_text(eval_set.card)}
        with working("Scoring the engine", len(eval_set.samples)) as advance:
            answers = run_job("score_engine", advance, scoring=scoring)
        measured = _summarise(model_file, eval_set, onnx, 1, rounds, answers)
        on_gpu = replace(measured.measurement, precision=engine["precision"], processor="GPU")
        return replace(measured, measurement=on_gpu)

    @contextmanager
    def warning_on_failure(self, warning: str) -> Iterator[None]:
        """Log a device's failure as a warning, so that its earlier figures are not lost."""
        try:
            yield
        except MachineError as error:
            if self._connection.lost:
                raise
            logger.warning(f"{warning} {error}")

    def _run_round(
        self, name: str, file: ModelFile, eval_set: EvalSet | None, threads: int, score: bool
    ) -> Reply:
        """Time the file that the device holds as `name`, in one fresh process."""
        scoring = None
        photo_count = None
        if eval_set and score:
            scoring = self._send_photos(eval_set)
            photo_count = len(eval_set.samples)
        effort = _BOARD_TIMING_EFFORT if self._connection.machine.board else _TIMING_EFFORT
        label = f"Measuring {file.path.name} on {self._connection.device.name}"
        with working(label, photo_count) as advance:
            reply: Reply = self._connection.run(
                "measure",
                advance,
                monitor=True,
                model=name,
                display_name=str(file.path),
                threads=threads,
                share=effort / ROUNDS,
                scoring=scoring,
                frames=self._predictor_options(file, eval_set),
            )
        return reply

    def _predictor_options(
        self, file: ModelFile, eval_set: EvalSet | None
    ) -> dict[str, Any] | None:
        """Return what `open_model` needs to time whole frames, or None if they cannot be timed."""
        if not self._software.pillow.works:
            return None
        if file.model.card:
            return {}
        if eval_set:
            return {"labels": eval_set.card.labels, "pixel_range": eval_set.card.pixel_range}
        return None

    def _add_profile(self, name: str, measured: MeasuredFile) -> MeasuredFile:
        file_name = measured.model_file.path.name
        ops: tuple[OpTime, ...] = ()
        with working(f"Profiling {file_name}"), self.warning_on_failure("Not profiled."):
            ops = tuple(OpTime(*op) for op in self._connection.run("profile", model=name))
        return replace(measured, measurement=replace(measured.measurement, ops=ops))

    def _add_sustained_run(
        self, name: str, measured: MeasuredFile, rounds: list[Reply], seconds: float
    ) -> MeasuredFile:
        label = f"Sustaining {measured.model_file.path.name}"
        with working(label, round(1000 * seconds)) as advance:
            sustained = self._connection.run(
                "sustain",
                lambda seconds_spent: advance(round(1000 * seconds_spent)),
                monitor=True,
                model=name,
                threads=measured.measurement.threads,
                seconds=seconds,
            )
        readings = [reading for reply in (*rounds, sustained) for reading in parse_readings(reply)]
        conditions = summarise_conditions(
            readings, _values(rounds, "timed"), statistics.fmean(measured.samples_ms)
        )
        measurement = replace(
            measured.measurement, sustained=sustained_periods(sustained), conditions=conditions
        )
        return replace(measured, measurement=measurement)

    def _send_photos(self, eval_set: EvalSet) -> dict[str, object]:
        """Send the preprocessed photos unless they are there, and return the job's `scoring`."""
        preprocessing = eval_set.card.preprocessing
        count = len(eval_set.samples)
        if preprocessing != self._sent_preprocessing:
            with working(f"Sending {counted(count, 'photo')}", count) as advance:

                def chunks() -> Iterator[bytes]:
                    for batch in eval_set.samples.batches():
                        yield batch.tobytes()
                        advance(len(batch))

                size = count * preprocessing.height * preprocessing.width * 3
                self._connection.put(_PHOTOS_FILE, size, chunks())
            self._sent_preprocessing = preprocessing
        return {
            "photos": _PHOTOS_FILE,
            "shape": (preprocessing.height, preprocessing.width, 3),
            "pixel_range": eval_set.card.pixel_range,
            "task": eval_set.card.task,
        }


def _summarise(
    model_file: ModelFile,
    eval_set: EvalSet | None,
    path: Path,
    threads: int,
    rounds: list[Reply],
    answers: list[Answer],
) -> MeasuredFile:
    """Pool the rounds of the file at `path` into one measurement."""
    content = path.read_bytes()
    samples_by_round = _values(rounds, "samples_ms")
    samples_ms = [ms for samples in samples_by_round for ms in samples]
    frames_ms = [ms for samples in _values(rounds, "frames_ms") for ms in samples]
    loads_ms = _values(rounds, "load_ms")
    readings = [reading for reply in rounds for reading in parse_readings(reply)]
    measurement = Measurement(
        file=printable(str(path)),
        sha256=hashlib.sha256(content).hexdigest(),
        precision=model_file.model.precision,
        bytes=len(content),
        threads=threads,
        runtime=rounds[0]["runtime"],
        delegate=rounds[0]["delegate"],
        load_ms=statistics.median(loads_ms) if loads_ms else None,
        latency_ms=summarise_latency(samples_ms),
        peak_rss_bytes=max(_values(rounds, "peak_rss_bytes"), default=None),
        scores=task_for(eval_set.card).score(answers, eval_set.samples) if eval_set else None,
        process_medians_ms=tuple(map(statistics.median, samples_by_round)),
        frame_ms=summarise_latency(frames_ms) if frames_ms else None,
        conditions=summarise_conditions(
            readings, _values(rounds, "timed"), statistics.fmean(samples_ms)
        ),
    )
    return MeasuredFile(model_file, eval_set, measurement, samples_ms, answers)


def _values(rounds: list[Reply], key: str) -> list[Any]:
    """Return each round's value for `key`, leaving out the rounds that have none."""
    return [reply[key] for reply in rounds if reply.get(key)]
