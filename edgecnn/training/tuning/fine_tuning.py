"""Choose the head, the augmentation and how much to unfreeze, where the user has not."""

import logging
from typing import Any

import numpy as np

from edgecnn.data.samples import Samples
from edgecnn.runs.tuned import describe_tuned
from edgecnn.settings import PLACEHOLDERS, Head, TrainSettings
from edgecnn.training.defaults import needs_all_layers
from edgecnn.training.initial_model import build_network
from edgecnn.training.linear_probe import LinearProbe
from edgecnn.training.tuning.augmentation import choose_augmentation
from edgecnn.training.validation import brier_errors, is_clearly_greater, validation_metrics

logger = logging.getLogger(__name__)

_TRAINING_PHOTOS = 1200
_VALIDATION_PHOTOS = 400
_PHOTOS_PER_CLASS = 5  # at least, where there are very many classes
_HEADS: tuple[Head, ...] = ("mean", "multi-stage")
_STANDARD_ERRORS = 2
# If a linear probe is this accurate, the backbone knows such photos. Its own head is then likely to
# be the better one, and only the later layers, with this share of the MACs, need fine-tuning.
_FAMILIAR_ACCURACY = 0.9
_LATER_LAYERS = 0.65


def tune_fine_tuning(
    settings: TrainSettings, train: Samples, val: Samples, *, distils: bool = False
) -> dict[str, Any]:
    """Return values for those of `head`, `unfreeze` and `augment` that `settings` leaves open.

    The model must have been chosen, and must start from pretrained weights. `distils` says
    whether it will learn from a teacher.
    """
    wanted = {name for name in ("head", "unfreeze", "augment") if getattr(settings, name) is None}
    if needs_all_layers(settings):
        wanted.discard("unfreeze")
    if not wanted or settings.epochs == 0:
        return {}
    least = _PHOTOS_PER_CLASS * len(train.classes)
    train = train.balanced_sample(max(least, _TRAINING_PHOTOS), 0)
    val = val.balanced_sample(max(least, _VALIDATION_PHOTOS), 0)

    def probe_with(head: Head) -> LinearProbe:
        resolved = settings.model_copy(update={"head": head}).resolve(PLACEHOLDERS)
        return LinearProbe(build_network(resolved, train), train, val, resolved)

    heads = _HEADS if "head" in wanted else (settings.head or "mean",)
    probes = [probe_with(head) for head in heads]
    errors = [brier_errors(probe.val_logits(), val.targets) for probe in probes]
    best = probes[int(np.argmin([photo_errors.mean() for photo_errors in errors]))]
    accuracy = validation_metrics(probes[0].val_logits(), val.targets)["val_balanced_accuracy"]
    is_familiar = accuracy >= _FAMILIAR_ACCURACY
    choices: dict[str, Any] = {}
    if "head" in wanted:
        # Validation photos are too few to settle a close call, so the likelier head has it.
        likelier, other = (0, 1) if is_familiar else (1, 0)
        loses = is_clearly_greater(errors[likelier], errors[other], val.targets, _STANDARD_ERRORS)
        choices["head"] = _HEADS[other if loses else likelier]
    if "unfreeze" in wanted:
        choices["unfreeze"] = _LATER_LAYERS if is_familiar else 1.0
    if "augment" in wanted:
        choices["augment"] = choose_augmentation(best, distils=distils).given()
    if sentences := describe_tuned(settings.over(choices), choices):
        logger.info(" ".join(sentences))
    return choices
