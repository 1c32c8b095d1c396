"""Hold a .tflite file that has not been written yet, and run it as a board would."""

import os
from dataclasses import dataclass, replace
from typing import Self

from edgecnn.data.samples import Samples
from edgecnn.leakage.seen_photos import SeenPhotos
from edgecnn.progress import working
from edgecnn.runs.exports import ExportedFile
from edgecnn.runs.folder import MODEL_FILES
from edgecnn.runtime.card import RAW_PIXELS, ModelCard, attach_card
from edgecnn.runtime.errors import InputError, MachineError
from edgecnn.runtime.interpreter import ImageModel, TfliteModel
from edgecnn.tasks import TASKS, Outputs
from edgecnn.tflite.checks import inspect_file
from edgecnn.tflite.flatbuffer import finish, pack, unpack, with_offsets, with_temperature


@dataclass(frozen=True)
class Artifact:
    """A checked .tflite file in memory, with its model card attached."""

    file: ExportedFile
    content: bytes
    card: ModelCard

    @classmethod
    def from_flatbuffer(cls, converted: bytes, precision: str, card: ModelCard) -> Self:
        """Finish and check the flatbuffer that a converter or the quantizer wrote."""
        return cls._with_card(finish(converted, card), precision, card)

    @classmethod
    def _with_card(cls, flatbuffer: bytes, precision: str, card: ModelCard) -> Self:
        card = replace(card, provenance={**card.provenance, "precision": precision})
        content = attach_card(flatbuffer, card)
        return cls(inspect_file(MODEL_FILES[precision], content, precision), content, card)

    def edited(self, flatbuffer: bytes) -> Self:
        """Return an edited graph of this file as a file with the same card."""
        return self._with_card(flatbuffer, self.file.precision, self.card)

    def with_confidence(self, temperature: float, card: ModelCard) -> Self:
        """Return a copy with this softmax temperature, and the threshold and offsets in `card`."""
        flatbuffer = with_temperature(self.content, temperature)
        if card.logit_offsets:
            flatbuffer = with_offsets(flatbuffer, card.logit_offsets)
        return self._with_card(flatbuffer, self.file.precision, card)

    def with_seen_photos(self, seen: SeenPhotos) -> Self:
        """Return a copy whose card lets `bench` recognise the photos that the model has seen."""
        flatbuffer = pack(unpack(self.content))  # without its old card
        card = seen.added_to(self.card, len(flatbuffer))
        return self._with_card(flatbuffer, self.file.precision, card)

    def load(self, threads: int = 1) -> ImageModel:
        """Load the file in LiteRT, with the delegate that boards use."""
        try:
            return ImageModel(TfliteModel(self.file.name, threads, self.content), RAW_PIXELS)
        except InputError as error:
            raise MachineError(
                f"The converted {self.file.name} does not load ({error.__cause__}). "
                "No model file was changed."
            ) from error

    def run(self, samples: Samples) -> list[Outputs]:
        """Return the file's outputs for each photo, condensed to what the gate needs."""
        model = self.load(min(4, os.cpu_count() or 1))  # threads change no answer
        task = TASKS[self.card.task]
        outputs: list[Outputs] = []
        with working(f"Running {self.file.name}", len(samples)) as advance:
            for batch in samples.batches():
                outputs += [task.condense(model.run(pixels), self.card) for pixels in batch]
                advance(len(batch))
        return outputs
