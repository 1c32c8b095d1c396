"""`edgecnn models`: list the architectures that can be trained."""

from dataclasses import dataclass

from edgecnn.models.registry import MODELS
from edgecnn.models.yolo import YOLO_MODELS, YoloSpec
from edgecnn.results import short_repr


@dataclass(frozen=True)
class ModelSummary:
    """An architecture's costs, and the source and licence of its pretrained weights."""

    name: str
    parameters: int
    macs: int
    size: int
    weights: str | None
    licence: str | None


@dataclass(frozen=True)
class ModelList:
    """The Keras models, and the YOLO models."""

    models: tuple[ModelSummary, ...]
    yolo: tuple[YoloSpec, ...]  # these need the yolo extra

    def __repr__(self) -> str:
        return short_repr(self, models=[model.name for model in self.models], yolo=len(self.yolo))


def list_models() -> ModelList:
    """List the models, with parameters and MACs for ten classes at each one's default size."""
    return ModelList(
        tuple(
            ModelSummary(
                name=spec.name,
                parameters=spec.parameters,
                macs=spec.macs,
                size=spec.size,
                weights=spec.checkpoint.repository if spec.checkpoint else None,
                licence=spec.checkpoint.licence if spec.checkpoint else None,
            )
            for spec in MODELS.values()
        ),
        tuple(YOLO_MODELS.values()),
    )
