"""Put into words the settings that a run's validation photos chose."""

from collections.abc import Collection

from edgecnn.settings import Augmentation, TrainSettings

_FOR_DETECTORS = {"flip": "left-right mirrors"}
_AUGMENTATIONS = {
    **_FOR_DETECTORS,
    "flip_vertical": "top-bottom mirrors",
    "rotate": "rotations",
    "crop": "crops",
    "brightness": "changes of brightness",
    "mixup": "mixup",
}
_NOT_ALWAYS_TRIED = ("rotations", "mixup")


def describe_tuned(settings: TrainSettings, tuned: Collection[str]) -> list[str]:
    """Return a sentence or two for each of the `tuned` settings that is worth mentioning."""
    sentences = []
    if "augment" in tuned and settings.augment:
        tried = (
            _FOR_DETECTORS if settings.aspect else _AUGMENTATIONS
        )  # only a detector has an aspect
        sentences.append(_describe_augmentation(settings.augment, tried))
    if "head" in tuned and settings.head == "multi-stage":
        sentences.append("The head pools maxima from three stages of the backbone.")
    if "unfreeze" in tuned:
        sentences.append(
            "All layers are fine-tuned."
            if settings.unfreeze == 1
            else "The backbone suits these photos already, so its first layers stay frozen."
        )
    if "roi" in tuned and settings.roi:
        sentences.append(
            f"The model looks only at the central {settings.roi[2] - settings.roi[0]:.0%} of the "
            "frame's width and height, which was clearly better on the validation photos."
        )
    return sentences


def _describe_augmentation(augment: Augmentation, tried: dict[str, str]) -> str:
    names = _AUGMENTATIONS | {"crop": f"crops down to {augment.crop:.0%} of the area"}
    off = Augmentation()
    used = [names[key] for key in tried if getattr(augment, key) != getattr(off, key)]
    unused = [text for key, text in tried.items() if names[key] not in used]
    unused = [text for text in unused if text not in _NOT_ALWAYS_TRIED]
    sentences = []
    if used:
        sentences.append(f"The validation photos allow {_joined(used, 'and')}.")
    if unused:
        subject = "They do" if used else "The validation photos do"
        sentences.append(f"{subject} not show that it is safe to use {_joined(unused, 'or')}.")
    return " ".join(sentences)


def _joined(words: list[str], conjunction: str) -> str:
    return f" {conjunction} ".join(filter(None, (", ".join(words[:-1]), words[-1])))
