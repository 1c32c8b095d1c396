"""Test whether a new detector is worse than an old one, by their boxes on the same photos."""

from statistics import fmean

import numpy as np

from edgecnn.data.samples import Samples
from edgecnn.runtime.errors import InputError
from edgecnn.runtime.preprocessing import BoxXYXY
from edgecnn.tasks.compare import (
    NO_SHARED_CLASS,
    Answers,
    Change,
    Changes,
    LostCase,
    mark_dead_classes,
)
from edgecnn.tasks.dead_classes import Tally
from edgecnn.tasks.detection.coco import Matches, match_boxes
from edgecnn.tasks.detection.metrics import bootstrap_interval, tally_matches
from edgecnn.tasks.statistics import FALSE_ALARMS


def compare_detectors(old: Answers, new: Answers, max_drop: float) -> Changes:
    """Compare two detectors on the old one's classes, and score the classes that are new.

    A regression is a fall in AP50 past `max_drop` points and beyond chance, or a dead class.
    """
    was = _matches_by_class(old)
    now = _matches_by_class(new)
    tallies = tally_matches({label: was[label] for label in sorted(old.labels)}, now)
    shared = list(tallies)
    if not shared:
        raise InputError(NO_SHARED_CLASS)
    gains = {label: (now[label].bootstrap(1) - was[label].bootstrap(1))[:, 0] for label in shared}

    def change(name: str | None, labels: list[str], false_alarms: float) -> Change:
        before = fmean(was[label].ap50 for label in labels)
        after = fmean(now[label].ap50 for label in labels)
        resampled = np.array([gains[label] for label in labels])
        _, most_gain = bootstrap_interval(after - before, resampled, 1 - false_alarms)
        return Change(
            label=name,
            images=int(np.any([was[label].objects for label in labels], axis=0).sum()),
            old=before,
            new=after,
            change=after - before,
            interval=bootstrap_interval(after - before, resampled),
            newly_wrong=sum(tallies[label].lost for label in labels),
            newly_right=sum(tallies[label].gained for label in labels),
            regressed=most_gain < 0 and 100 * (before - after) > max_drop,
            measure="AP50" if name else "mAP50",
        )

    added = [label for label in sorted({*new.labels} - {*old.labels}) if now[label].objects.any()]
    classes = [change(label, [label], FALSE_ALARMS / len(shared)) for label in shared]
    return Changes(
        overall=change(None, shared, FALSE_ALARMS),
        classes=mark_dead_classes(classes, tallies, max_drop),
        added={label: now[label].ap50 for label in added},
        losses=[
            LostCase(old.samples.photos[photo], label, None, _edges(old.samples, photo, row))
            for label in shared
            for photo, row in sorted(was[label].detected - now[label].detected)
        ],
        tallies=tallies,
    )


def tally_detectors(old: Answers, new: Answers) -> dict[str, Tally]:
    """Count the objects of each class that the two detectors find at their thresholds."""
    return tally_matches(_matches_by_class(old), _matches_by_class(new))


def _matches_by_class(model: Answers) -> dict[str, Matches]:
    matches = match_boxes(model.answers, model.samples, model.min_score)
    return dict(zip(model.samples.classes, matches, strict=True))


def _edges(samples: Samples, photo: int, row: int) -> BoxXYXY:
    return samples.in_photo(photo, samples.boxes(photo)[row, 2:])
