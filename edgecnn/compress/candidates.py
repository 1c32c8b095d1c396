"""Make a model file, then read it back and run it as a board would."""

import os
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

from edgecnn.compress.child import Child
from edgecnn.compress.flatbuffer import finish_classifier, with_temperature
from edgecnn.compress.inspection import inspect_file
from edgecnn.data.samples import Samples
from edgecnn.models.graph import Graph
from edgecnn.progress import working
from edgecnn.runs.folder import MODEL_FILES
from edgecnn.runs.records import ExportedFile
from edgecnn.runtime.card import Caution, ModelCard, attach_card
from edgecnn.runtime.errors import InputError, MachineError
from edgecnn.runtime.images import Pixels
from edgecnn.runtime.interpreter import ImageModel, TfliteModel
from edgecnn.storage import writing
from edgecnn.tasks import Outputs


@dataclass(frozen=True)
class Candidate:
    file: ExportedFile
    content: bytes

    def load(self, threads: int = 1) -> ImageModel:
        """From a written file, in LiteRT, with the delegate that boards use."""
        with tempfile.TemporaryDirectory() as scratch:
            path = Path(scratch, self.file.name)
            with writing(path):
                path.write_bytes(self.content)
            try:
                return ImageModel(TfliteModel(path, threads), (0, 255))
            except InputError as error:
                raise MachineError(
                    f"The converted {self.file.name} does not load ({error.__cause__}). "
                    "No model file was changed."
                ) from error

    def run(self, samples: Samples) -> list[Outputs]:
        model = self.load(min(4, os.cpu_count() or 1))  # threads change no answer
        outputs: list[Outputs] = []
        with working(f"Running {self.file.name}", len(samples)) as advance:
            for batch in samples.batches():
                outputs += [model.run(pixels) for pixels in batch]
                advance(len(batch))
        return outputs


@dataclass(frozen=True)
class Converter:
    child: Child
    card: ModelCard

    def convert(self, graph: Graph, precision: str, photos: Pixels | None = None) -> Candidate:
        with working(f"Converting to {precision}"):
            flatbuffer = finish_classifier(self.child.ask(graph, precision, photos))
        return self._with_card(flatbuffer, precision, Caution())

    def to_onnx(self, graph: Graph) -> bytes:
        with working("Converting to ONNX"):
            return bytes(self.child.ask(graph, "onnx", None))

    def recalibrate(self, candidate: Candidate, temperature: float, caution: Caution) -> Candidate:
        flatbuffer = with_temperature(candidate.content, temperature)
        return self._with_card(flatbuffer, candidate.file.precision, caution)

    def _with_card(self, flatbuffer: bytes, precision: str, caution: Caution) -> Candidate:
        provenance = {**self.card.provenance, "precision": precision}
        content = attach_card(flatbuffer, replace(self.card, provenance=provenance, unsure=caution))
        return Candidate(inspect_file(MODEL_FILES[precision], content, precision), content)
