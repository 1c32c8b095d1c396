"""The models that Ultralytics trains. Importing this loads nothing of it."""

from dataclasses import dataclass

from edgecnn.runtime.card import CLASSIFICATION, DETECTION

LICENCE = "AGPL-3.0"


@dataclass(frozen=True)
class YoloSpec:
    """What is known of a YOLO model without loading Ultralytics."""

    name: str
    task: str
    checkpoint: str | None  # the name of its pretrained weights among Ultralytics' releases

    @property
    def architecture(self) -> str:
        return f"{self.name}.yaml"

    @property
    def size(self) -> int:
        return {CLASSIFICATION: 224, DETECTION: 320}[self.task]


def _sizes(stem: str, letters: str = "nsmlx") -> list[str]:
    return [f"{stem}{letter}" for letter in letters]


_DETECTORS_AND_CLASSIFIERS = [*_sizes("yolov8"), *_sizes("yolo11"), *_sizes("yolo26")]
# Their weights were trained again with YOLOv8's head, which the u stands for.
_UPDATED = ["yolov3-tiny", "yolov3", "yolov3-spp", *_sizes("yolov5")]
_DETECTORS_ONLY = [*_sizes("yolov9", "tsmce"), *_sizes("yolov10", "nsmblx"), *_sizes("yolo12")]

YOLO_MODELS = {
    spec.name: spec
    for spec in (
        *(
            YoloSpec(name, DETECTION, f"{name}.pt")
            for name in (*_DETECTORS_AND_CLASSIFIERS, *_DETECTORS_ONLY)
        ),
        *(YoloSpec(name, DETECTION, f"{name}u.pt") for name in _UPDATED),
        *(YoloSpec(name, DETECTION, None) for name in _sizes("yolov6")),
        *(
            YoloSpec(f"{name}-cls", CLASSIFICATION, f"{name}-cls.pt")
            for name in _DETECTORS_AND_CLASSIFIERS
        ),
        *(YoloSpec(f"{name}-cls", CLASSIFICATION, None) for name in _sizes("yolo12")),
    )
}
