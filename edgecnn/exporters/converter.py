"""Convert a graph to a model file, in the child process that `converter_process` runs."""

from dataclasses import dataclass

from edgecnn.child import Child
from edgecnn.exporters.artifact import Artifact
from edgecnn.graph.graph import Graph
from edgecnn.progress import working
from edgecnn.runtime.card import ModelCard
from edgecnn.runtime.preprocessing import Pixels


@dataclass(frozen=True)
class Converter:
    """Converts graphs in `child`, and attaches `card` to each .tflite."""

    child: Child
    card: ModelCard

    def convert(self, graph: Graph, precision: str, photos: Pixels | None = None) -> Artifact:
        """Convert to a .tflite of "float32", "float16" or "int8". Only int8 needs `photos`."""
        with working(f"Converting to {precision}"):
            converted = self.child.ask(graph, precision, photos)
        return Artifact.from_flatbuffer(converted, precision, self.card)

    def to_onnx(self, graph: Graph) -> bytes:
        """Convert to a serialized float ONNX model, from pixels to logits."""
        with working("Converting to ONNX"):
            return bytes(self.child.ask(graph, "onnx", None))
