"""From a graph to a model file, through TensorFlow's converter."""

from dataclasses import dataclass

from edgecnn.child import Child
from edgecnn.exporters.artifact import Artifact
from edgecnn.graph.graph import Graph
from edgecnn.progress import working
from edgecnn.runtime.card import ModelCard
from edgecnn.runtime.images import Pixels


@dataclass(frozen=True)
class Converter:
    child: Child
    card: ModelCard

    def convert(self, graph: Graph, precision: str, photos: Pixels | None = None) -> Artifact:
        with working(f"Converting to {precision}"):
            converted = self.child.ask(graph, precision, photos)
        return Artifact.from_flatbuffer(converted, precision, self.card)

    def to_onnx(self, graph: Graph) -> bytes:
        with working("Converting to ONNX"):
            return bytes(self.child.ask(graph, "onnx", None))
