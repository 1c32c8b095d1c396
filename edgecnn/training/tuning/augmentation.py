"""Find which augmentations keep the labels of the user's own photos.

A linear probe is fitted on photos as they are, and then scores changed validation photos. A change
is turned on only if the probe still tells every class from its nearest rival, and does about as
well overall. A mirror fails the first test on arrows, and an upside-down animal fails the second.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.metrics import roc_auc_score

from edgecnn.data.samples import Indices
from edgecnn.graph.graph import Array
from edgecnn.progress import working
from edgecnn.settings import Augmentation
from edgecnn.training.augment import Views
from edgecnn.training.linear_probe import LinearProbe
from edgecnn.training.validation import brier_errors, is_clearly_greater

# For each setting, the values to try, strongest first.
_TRIALS: dict[str, tuple[Any, ...]] = {
    "flip": (True,),
    "flip_vertical": (True,),
    "rotate": (180.0,),  # only for photos that have no top
    "crop": (0.3, 0.6),
    "brightness": (0.25,),
    "mixup": (0.5,),
}
_HIDING = ("rotate", "crop", "mixup")
_FEWEST_PHOTOS = 12
# A blend is judged by the label of the photo that has this share of it.
_OWN_SHARE = 0.85
# A change may multiply an error by the first number, and add the second.
_BRIER_ALLOWANCE = (1.3, 0.03)
_AUROC_ERROR_ALLOWANCE = (1.5, 0.04)
# Under this AUROC, the probe cannot see what tells two classes apart, or what would hide it.
_LEAST_AUROC = 0.6
_LEAST_AUROC_TO_HIDE = 0.9
_PHOTOS_TO_TRUST_A_LOW_AUROC = 15  # of each of the two classes


def choose_augmentation(probe: LinearProbe, *, distils: bool) -> Augmentation:
    """Return the default augmentation, with every further change that keeps the labels.

    Mixup is tried only for a model that `distils`. Without a teacher it slows a short schedule.
    """
    targets = probe.val.targets
    if len(targets) < _FEWEST_PHOTOS:
        return Augmentation()
    plain = probe.val_logits()
    chosen: dict[str, Any] = {}
    with working("Trying augmentations", len(_TRIALS)) as advance:
        for name, values in _TRIALS.items():
            is_wanted = {"mixup": distils, "rotate": "flip_vertical" in chosen}.get(name, True)
            for value in values if is_wanted else ():
                views = _trial_views(name, value, len(targets), can_flip="flip" in chosen)
                changed = probe.val_logits(views)
                # A blend is meant to make the probe less sure, so only the first test applies.
                is_familiar = name == "mixup" or not _does_worse(plain, changed, targets)
                if is_familiar and keeps_labels(plain, changed, targets, hides=name in _HIDING):
                    chosen[name] = value
                    break
            advance(1)
    return Augmentation(**chosen)


def keeps_labels(plain: Array, changed: Array, targets: Indices, *, hides: bool = False) -> bool:
    """Say whether the classes stay apart, from (photos, classes) logits before and after.

    A change that `hides` part of a photo needs a better probe. A weak one may go by the background,
    and so not miss a small defect that has been cut off.
    """
    least_auroc = _LEAST_AUROC_TO_HIDE if hides else _LEAST_AUROC
    present = np.unique(targets)
    for target in present if len(present) > 1 else ():
        rivals = present[present != target]
        rival = rivals[changed[targets == target][:, rivals].mean(axis=0).argmax()]
        if not _stay_apart(plain, changed, targets, (target, rival), least_auroc):
            return False
    return True


def _does_worse(plain: Array, changed: Array, targets: Indices) -> bool:
    factor, margin = _BRIER_ALLOWANCE
    allowed = factor * brier_errors(plain, targets) + margin
    return is_clearly_greater(brier_errors(changed, targets), allowed, targets)


def _stay_apart(
    plain: Array, changed: Array, targets: Indices, pair: tuple[int, int], least_auroc: float
) -> bool:
    first, second = pair
    rows = np.isin(targets, pair)
    is_first = targets[rows] == first
    fewest = min(is_first.sum(), (~is_first).sum())
    before, after = (
        float(roc_auc_score(is_first, logits[rows, first] - logits[rows, second]))
        for logits in (plain, changed)
    )
    one_photo = 0.5 / fewest  # about what one photo on the wrong side costs
    if before + one_photo < least_auroc and fewest >= _PHOTOS_TO_TRUST_A_LOW_AUROC:
        return False
    if before < _LEAST_AUROC:  # on so few photos this pair says nothing, and the others decide
        return True
    factor, margin = _AUROC_ERROR_ALLOWANCE
    halfway_to_chance = (before + 0.5) / 2
    least = max(1 - factor * (1 - before) - margin, halfway_to_chance)
    return bool(after + one_photo >= least)


def _trial_views(name: str, value: Any, count: int, *, can_flip: bool) -> Views:
    """Return views that make this change, and no other, to every photo."""
    rng = np.random.default_rng(0)
    still = Augmentation(shift=0, zoom_out=0)
    if name == "flip_vertical":
        # With both mirrors a photo is also turned upside down, which makes a 6 a 9.
        views = Views.draw(still.over({"flip": can_flip}), rng, rng.random(count) < 0.5)
        return replace(views, matrices=views.matrices * (1, -1))
    views = Views.draw(still.over({name: value}), rng, np.ones(count, bool))
    if name == "mixup":
        return replace(views, own_shares=np.full(count, _OWN_SHARE, np.float32))
    return views
