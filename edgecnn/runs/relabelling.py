"""Follow what the user has done to a run's labels since it was trained."""

import logging
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

from edgecnn.data.photos import SPLIT_NAMES, Dataset, Photo
from edgecnn.runs.records import ManifestEntry
from edgecnn.runtime.card import DETECTION
from edgecnn.runtime.text import counted, listed

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Relabelling:
    """How the labels of one split's photos have changed since training."""

    photos: tuple[Photo, ...]  # with their present labels, by the model's names
    moved: tuple[ManifestEntry, ...]  # to another of the model's classes
    left_out: tuple[ManifestEntry, ...]  # no single class of the model's has them now
    unknown_boxes: tuple[str, ...]  # the class of each box that was left out

    @property
    def shows_a_class(self) -> bool:
        """Whether any photo still shows one of the model's classes."""
        return any(photo.class_names for photo in self.photos)

    def warn_of_changes(self) -> None:
        """Name the photos and boxes that have a new label, or are now left out."""
        if self.moved:
            logger.warning(f"Using the present labels of {_describe(self.moved)}.")
        if self.left_out:
            logger.warning(
                f"Leaving out {_describe(self.left_out)}. Each is now in a class that "
                "the model lacks, or in several. Train again to include them."
            )
        if self.unknown_boxes:
            logger.warning(
                f"Leaving out {counted(len(self.unknown_boxes), 'object')} of "
                f"{listed(sorted(set(self.unknown_boxes)))}, which the model lacks."
            )

    def warn_of_old_labels(self) -> None:
        """Say that a resumed run does not follow the changes."""
        if changed := self.moved + self.left_out:
            logger.warning(
                f"This run goes on with the old labels of {_describe(changed)}. "
                "Start a new run to train on the new ones."
            )


@dataclass(frozen=True)
class PresentLabels:
    """The labels that a data set has now, in terms of a trained model's classes."""

    classes: Sequence[str]  # the model's
    files: Mapping[str, Sequence[Photo]]  # by hash
    old_names: Mapping[str, str]  # of the classes that were only renamed, by their new names

    @classmethod
    def of(cls, dataset: Dataset, classes: Sequence[str], entries: Sequence[ManifestEntry]) -> Self:
        """Index a data set, and detect renamed classes. `entries` are all of the run's photos."""
        files = defaultdict(list)
        for photo in dataset.photos:
            files[photo.sha256].append(photo)
        if dataset.task == DETECTION:
            old_names = _renamed_box_class(dataset, classes)
        else:
            old_names = _renamed_classes(
                files, set(classes) - dataset.classes_present(), classes, entries
            )
        return cls(classes, dict(files), old_names)

    def log_renamed_classes(self) -> None:
        """Say which new class names are taken for old ones."""
        for new, old in self.old_names.items():
            logger.info(f"Taking {new!r} for the class that the model calls {old!r}.")

    def applied_to(self, entries: Sequence[ManifestEntry]) -> Relabelling:
        """Give one split's entries their present labels, and skip photos that are gone."""
        photos = []
        moved = []
        left_out = []
        unknown_boxes: list[str] = []
        for entry in entries:
            files = {self._old_name(p.label): p for p in self.files.get(entry.sha256, ())}
            known = [label for label in files if label in self.classes]
            if entry.label in files:
                label = entry.label
            elif len(known) == 1:
                [label] = known
                moved.append(entry)
            else:
                if files:
                    left_out.append(entry)
                continue
            photo = replace(files[label], label=label, split=entry.split, group=None)
            if photo.boxes:
                boxes = [replace(box, label=self._old_name(box.label)) for box in photo.boxes]
                unknown_boxes += [
                    box.label for box in boxes if not (box.label in self.classes or box.ignored)
                ]
                photo = replace(photo, boxes=tuple(b for b in boxes if b.label in self.classes))
            photos.append(photo)
        return Relabelling(tuple(photos), tuple(moved), tuple(left_out), tuple(unknown_boxes))

    def _old_name(self, label: str) -> str:
        return self.old_names.get(label, label)


def _renamed_classes(
    files: Mapping[str, Sequence[Photo]],
    gone: set[str],
    classes: Sequence[str],
    entries: Sequence[ManifestEntry],
) -> dict[str, str]:
    """A class was renamed if most of it went to one new class, which no other class went to."""
    moves: dict[str, Counter[str]] = defaultdict(Counter)
    for entry in entries:
        if entry.label in gone:
            moves[entry.label].update({photo.label for photo in files.get(entry.sha256, ())})
    sources = defaultdict(list)
    for old, counts in moves.items():
        for new, count in counts.items():
            if new not in classes and 2 * count > counts.total():
                sources[new].append(old)
    return {new: olds[0] for new, olds in sources.items() if len(olds) == 1}


def _renamed_box_class(dataset: Dataset, classes: Sequence[str]) -> dict[str, str]:
    """A run does not store its boxes, so only one name in place of one other can be followed."""
    gone = set(classes) - set(dataset.classes)
    new = set(dataset.classes) - set(classes)
    return {new.pop(): gone.pop()} if len(gone) == len(new) == 1 else {}


def _describe(entries: Sequence[ManifestEntry]) -> str:
    kind = f"relabelled {SPLIT_NAMES[entries[0].split]} photo"
    return f"{counted(len(entries), kind)} (formerly {listed([e.path for e in entries], 3)})"
