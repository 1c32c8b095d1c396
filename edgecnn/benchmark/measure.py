"""Send models, and the photos that they need, to a device and measure them there."""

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
from edgecnn.runs.folder import ONNX_FILES
from edgecnn.runs.model_files import ModelFile
from edgecnn.runs.records import Measurement, OpTime
from edgecnn.runtime.agent.measure import FRAME_FILE, FRAME_SIZE
from edgecnn.runtime.card import Preprocessing
from edgecnn.runtime.errors import InputError, MachineError
from edgecnn.runtime.images import preprocess
from edgecnn.runtime.timing import summarise_latency
from edgecnn.tasks import TASKS, Answer
from edgecnn.text import counted, printable

logger = logging.getLogger(__name__)

# Fresh processes differ by more than one process's own samples do.
ROUNDS = 3
# On a board the timing runs longer, so that the power is sampled often enough meanwhile.
_TIMING_EFFORT, _BOARD_TIMING_EFFORT = 1.0, 3.0

Reply = dict[str, Any]


@dataclass(frozen=True)
class MeasurePlan:
    threads: Sequence[int] = (1,)
    sustain_minutes: float | None = None
    profile: bool = False


@dataclass(frozen=True)
class Measured:
    subject: ModelFile  # for an engine, the .tflite whose run it came from
    exam: EvalSet | None
    measurement: Measurement
    samples_ms: list[float]
    answers: list[Answer]


class Measurer:
    def __init__(self, connection: Connection) -> None:
        self._connection, self._software = connection, require_software(connection)
        self._photos_sent: Preprocessing | None = None

    def measure(
        self, subjects: Sequence[ModelFile], exams: Sequence[EvalSet | None], plan: MeasurePlan
    ) -> list[Measured]:
        """Each file at each thread count. They take turns, so that drift touches all alike."""
        for number, subject in enumerate(subjects):
            self._connection.put_bytes(f"{number}.tflite", subject.path.read_bytes())
        if exam := next(filter(None, exams), None):
            frame = preprocess(exam.samples.photos[0].path, Preprocessing(*FRAME_SIZE))
            self._connection.put_bytes(FRAME_FILE, frame.tobytes())
        replies: dict[tuple[int, int], list[Reply]] = {
            (number, threads): [] for number in range(len(subjects)) for threads in plan.threads
        }
        for round_ in range(1, ROUNDS + 1):
            for (number, threads), own in replies.items():
                # Threads change no answer, and scoring last keeps its heat out of most timings.
                scored = round_ == ROUNDS and threads == plan.threads[-1]
                own.append(self._round(number, subjects[number], exams[number], threads, scored))

        measured = []
        for number, (subject, exam) in enumerate(zip(subjects, exams, strict=True)):
            answers = replies[number, plan.threads[-1]][-1]["answers"]
            sweep = [
                _summary(subject, exam, subject.path, threads, replies[number, threads], answers)
                for threads in plan.threads
            ]
            best = min(sweep, key=lambda own: own.measurement.latency_ms.p95)
            deeper = self._deeper(number, best, replies[number, best.measurement.threads], plan)
            measured += [deeper if own is best else own for own in sweep]
        return measured

    def measure_engine(self, subject: ModelFile, exam: EvalSet, onnx: Path) -> Measured:
        self._connection.put_bytes("model.onnx", onnx.read_bytes())
        run, int8 = self._connection.run, onnx.name == ONNX_FILES["int8"]
        with working(f"Building an engine from {onnx.name}"):
            built = run("build_engine", model="model.onnx", int8=int8)
        with working("Timing the engine"):
            shared = {"runtime": built["runtime"], "delegate": "TensorRT"}
            rounds = [shared | run("time_engine", monitor=True) for _ in range(ROUNDS)]
        scoring = self._send_photos(exam) | {"input": INPUT}
        with working("Scoring the engine", len(exam.samples)) as advance:
            answers = run("score_engine", advance, scoring=scoring)
        found = _summary(subject, exam, onnx, 1, rounds, answers)
        on_gpu = replace(found.measurement, precision=built["precision"], processor="GPU")
        return replace(found, measurement=on_gpu)

    @contextmanager
    def optional(self, warning: str) -> Iterator[None]:
        """What a device cannot do must not cost the figures that it has given."""
        try:
            yield
        except MachineError as error:
            if self._connection.lost:
                raise
            logger.warning(f"{warning} {error}")

    def _round(
        self, number: int, subject: ModelFile, exam: EvalSet | None, threads: int, scored: bool
    ) -> Reply:
        scoring = self._send_photos(exam) if exam and scored else None
        frames: dict[str, Any] | None = {} if subject.model.card else None
        if exam and frames is None:
            frames = {"labels": exam.card.labels, "pixel_range": exam.card.pixel_range}
        share = (
            _BOARD_TIMING_EFFORT if self._connection.machine.board else _TIMING_EFFORT
        ) / ROUNDS
        label = f"Measuring {subject.path.name} on {self._connection.device.name}"
        total = len(exam.samples) if exam and scored else None
        with _blaming_the_device(number, subject), working(label, total) as advance:
            reply: Reply = self._connection.run(
                "measure",
                advance,
                monitor=True,
                model=f"{number}.tflite",
                threads=threads,
                share=share,
                scoring=scoring,
                frames=frames if self._software.pillow.works else None,
            )
        return reply

    def _deeper(
        self, number: int, best: Measured, rounds: list[Reply], plan: MeasurePlan
    ) -> Measured:
        model, found = f"{number}.tflite", best.measurement
        if plan.profile:
            with working(f"Profiling {best.subject.path.name}"), self.optional("Not profiled."):
                ops = self._connection.run("profile", model=model)
                found = replace(found, ops=tuple(OpTime(*op) for op in ops))
        if plan.sustain_minutes and not best.subject.reference:
            seconds = 60 * plan.sustain_minutes
            with working(f"Sustaining {best.subject.path.name}", round(1000 * seconds)) as advance:
                reply = self._connection.run(
                    "sustain",
                    lambda spent: advance(round(1000 * spent)),
                    monitor=True,
                    model=model,
                    threads=found.threads,
                    seconds=seconds,
                )
            readings = [reading for own in (*rounds, reply) for reading in parse_readings(own)]
            mean_ms, timed = statistics.fmean(best.samples_ms), [own["timed"] for own in rounds]
            found = replace(
                found,
                sustained=sustained_periods(reply),
                conditions=summarise_conditions(readings, timed, mean_ms),
            )
        return replace(best, measurement=found)

    def _send_photos(self, exam: EvalSet) -> dict[str, object]:
        rule, count = exam.card.preprocessing, len(exam.samples)
        if rule != self._photos_sent:
            with working(f"Sending {counted(count, 'photo')}", count) as advance:

                def chunks() -> Iterator[bytes]:
                    for batch in exam.samples.batches():
                        yield batch.tobytes()
                        advance(len(batch))

                self._connection.put("photos.rgb", count * rule.height * rule.width * 3, chunks())
            self._photos_sent = rule
        return {
            "photos": "photos.rgb",
            "shape": (rule.height, rule.width, 3),
            "pixel_range": exam.card.pixel_range,
            "task": exam.card.task,
        }


def _summary(
    subject: ModelFile,
    exam: EvalSet | None,
    path: Path,
    threads: int,
    rounds: list[Reply],
    answers: list[Answer],
) -> Measured:
    def each(key: str) -> list[Any]:
        return [own[key] for own in rounds if own.get(key)]

    content = path.read_bytes()
    samples_ms, frames_ms = (
        [x for own in each(k) for x in own] for k in ("samples_ms", "frames_ms")
    )
    readings = [reading for own in rounds for reading in parse_readings(own)]
    measurement = Measurement(
        file=printable(str(path)),
        sha256=hashlib.sha256(content).hexdigest(),
        precision=subject.model.precision,
        bytes=len(content),
        threads=threads,
        runtime=rounds[0]["runtime"],
        delegate=rounds[0]["delegate"],
        load_ms=statistics.median(each("load_ms")) if each("load_ms") else None,
        latency_ms=summarise_latency(samples_ms),
        peak_rss_bytes=max(each("peak_rss_bytes"), default=None),
        scores=TASKS[exam.card.task].score(answers, exam.samples) if exam else None,
        process_medians_ms=tuple(map(statistics.median, each("samples_ms"))),
        frame_ms=summarise_latency(frames_ms) if frames_ms else None,
        conditions=summarise_conditions(readings, each("timed"), statistics.fmean(samples_ms)),
    )
    return Measured(subject, exam, measurement, samples_ms, answers)


@contextmanager
def _blaming_the_device(number: int, subject: ModelFile) -> Iterator[None]:
    """The file loaded here, so the fault is the device's."""
    try:
        yield
    except InputError as error:
        cause = str(error).replace(f"{number}.tflite", str(subject.path)).partition(". The file")[0]
        raise MachineError(f"{cause}. Upgrade the device's interpreter.") from error
