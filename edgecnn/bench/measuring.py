"""Send one model, and the photos that it needs, to a device and measure it there."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from edgecnn.bench.connection import Connection
from edgecnn.bench.exams import Exam
from edgecnn.bench.subjects import Subject
from edgecnn.progress import working
from edgecnn.runs.records import Measurement
from edgecnn.runtime.card import Preprocessing
from edgecnn.runtime.errors import InputError, MachineError
from edgecnn.runtime.timing import summarise
from edgecnn.tasks import TASKS, Answer
from edgecnn.text import counted, printable


@dataclass(frozen=True)
class Measured:
    measurement: Measurement
    samples_ms: list[float]
    answers: list[Answer]


class Measurer:
    def __init__(self, connection: Connection, threads: int) -> None:
        self._connection, self._threads = connection, threads
        self._photos_sent: Preprocessing | None = None

    def measure(self, subjects: Sequence[Subject], exams: Sequence[Exam | None]) -> list[Measured]:
        return [self._measure(*pair) for pair in zip(subjects, exams, strict=True)]

    def _measure(self, subject: Subject, exam: Exam | None) -> Measured:
        content = subject.path.read_bytes()
        self._connection.put("model.tflite", len(content), [content])
        scoring = self._send_photos(exam) if exam else None
        label = f"Measuring {subject.path.name} on {self._connection.device.name}"
        try:
            with working(label, len(exam.samples) if exam else None) as advance:
                raw = self._connection.run(
                    "measure", advance, model="model.tflite", threads=self._threads, scoring=scoring
                )
        except InputError as error:
            # The file loaded here, so the fault is the device's.
            cause = str(error).replace("model.tflite", str(subject.path)).partition(". The file")[0]
            raise MachineError(f"{cause}. Upgrade the device's interpreter.") from error
        measurement = Measurement(
            file=printable(str(subject.path)),
            sha256=hashlib.sha256(content).hexdigest(),
            precision=subject.model.precision,
            bytes=len(content),
            threads=self._threads,
            runtime=raw["runtime"],
            delegate=raw["delegate"],
            load_ms=raw["load_ms"],
            latency_ms=summarise(raw["samples_ms"]),
            peak_rss_bytes=raw["peak_rss_bytes"],
            scores=TASKS[exam.card.task].score(raw["answers"], exam.samples) if exam else None,
        )
        return Measured(measurement, raw["samples_ms"], raw["answers"])

    def _send_photos(self, exam: Exam) -> dict[str, object]:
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
