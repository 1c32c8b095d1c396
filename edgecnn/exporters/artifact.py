"""A model file that has not been written yet, run as a board would run it."""

import os
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from edgecnn.data.samples import Samples
from edgecnn.leakage.seen_photos import SeenPhotos
from edgecnn.progress import working
from edgecnn.runs.exports import ExportedFile
from edgecnn.runs.folder import MODEL_FILES
from edgecnn.runtime.card import RAW_PIXELS, AbstainRule, ModelCard, attach_card
from edgecnn.runtime.errors import InputError, MachineError
from edgecnn.runtime.interpreter import ImageModel, TfliteModel
from edgecnn.storage import writing
from edgecnn.tasks import TASKS, Outputs
from edgecnn.tflite.checks import inspect_file
from edgecnn.tflite.flatbuffer import FINISHERS, pack, unpack, with_temperature


@dataclass(frozen=True)
class Artifact:
    file: ExportedFile
    content: bytes
    card: ModelCard

    @classmethod
    def from_flatbuffer(cls, converted: bytes, precision: str, card: ModelCard) -> Self:
        """From what a converter or the quantizer wrote."""
        return cls._with_card(FINISHERS[card.task](converted), precision, card)

    @classmethod
    def _with_card(cls, flatbuffer: bytes, precision: str, card: ModelCard) -> Self:
        card = replace(card, provenance={**card.provenance, "precision": precision})
        content = attach_card(flatbuffer, card)
        return cls(inspect_file(MODEL_FILES[precision], content, precision), content, card)

    def recalibrated(self, temperature: float, caution: AbstainRule) -> Self:
        flatbuffer = with_temperature(self.content, temperature)
        return self._with_card(flatbuffer, self.file.precision, replace(self.card, unsure=caution))

    def with_seen_photos(self, seen: SeenPhotos) -> Self:
        flatbuffer = pack(unpack(self.content))  # without its old card
        card = seen.added_to(self.card, len(flatbuffer))
        return self._with_card(flatbuffer, self.file.precision, card)

    def load(self, threads: int = 1) -> ImageModel:
        """From a written file, in LiteRT, with the delegate that boards use."""
        with tempfile.TemporaryDirectory() as scratch:
            path = Path(scratch, self.file.name)
            with writing(path):
                path.write_bytes(self.content)
            try:
                return ImageModel(TfliteModel(path, threads), RAW_PIXELS)
            except InputError as error:
                raise MachineError(
                    f"The converted {self.file.name} does not load ({error.__cause__}). "
                    "No model file was changed."
                ) from error

    def run(self, samples: Samples) -> list[Outputs]:
        model = self.load(min(4, os.cpu_count() or 1))  # threads change no answer
        condense, outputs = TASKS[self.card.task].condense, list[Outputs]()
        with working(f"Running {self.file.name}", len(samples)) as advance:
            for batch in samples.batches():
                outputs += [condense(model.run(pixels), self.card) for pixels in batch]
                advance(len(batch))
        return outputs
