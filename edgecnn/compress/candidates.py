"""Make a model file, then read it back and run it as a board would."""

import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import keras

from edgecnn.compress.converter import Converter, Request
from edgecnn.compress.flatbuffer import finish_classifier
from edgecnn.compress.inspection import inspect_file
from edgecnn.data.samples import Samples
from edgecnn.models.build import PROBABILITIES
from edgecnn.models.fold import fold_batch_norm, fold_padding, fold_rescaling
from edgecnn.models.graph import Graph
from edgecnn.progress import working
from edgecnn.runs.folder import FLOAT_FILE, INT8_FILE
from edgecnn.runs.records import ExportedFile
from edgecnn.runtime.card import ModelCard, attach_card
from edgecnn.runtime.errors import InputError, MachineError
from edgecnn.runtime.images import Pixels
from edgecnn.runtime.interpreter import ImageModel, TfliteModel
from edgecnn.storage import writing
from edgecnn.tasks import Outputs


@dataclass(frozen=True)
class Candidate:
    file: ExportedFile
    content: bytes

    def run(self, samples: Samples) -> list[Outputs]:
        """Outputs of the written file in LiteRT, with the delegate that boards use."""
        with tempfile.TemporaryDirectory() as scratch:
            path = Path(scratch, self.file.name)
            with writing(path):
                path.write_bytes(self.content)
            try:
                model = TfliteModel(path)
            except InputError as error:
                raise MachineError(
                    f"The converted {self.file.name} does not load ({error.__cause__}). "
                    "No model file was changed."
                ) from error
        runner = ImageModel(model, (0, 255))
        outputs: list[Outputs] = []
        with working(f"Running {self.file.name}", len(samples)) as advance:
            for batch in samples.batches():
                outputs += [runner.run(pixels) for pixels in batch]
                advance(len(batch))
        return outputs


def inference_graph(model: keras.Model) -> Graph:
    """Pixels to logits, with nothing left that only training needs."""
    graph = Graph.from_model(model)
    graph.remove(graph[PROBABILITIES])
    fold_batch_norm(graph)
    fold_rescaling(graph)
    fold_padding(graph)
    return graph


def make_candidate(
    converter: Converter, graph: Graph, card: ModelCard, calibration: Pixels | None = None
) -> Candidate:
    """The int8 file if there are `calibration` photos, and the float file if not."""
    name, precision = (FLOAT_FILE, "float32") if calibration is None else (INT8_FILE, "int8")
    with working(f"Converting to {precision}"):
        flatbuffer = finish_classifier(converter.convert(Request(graph, calibration)))
    card = replace(card, provenance={**card.provenance, "precision": precision})
    content = attach_card(flatbuffer, card)
    return Candidate(inspect_file(name, content, precision), content)
