"""Check a data set's classes: their names, their sizes and the splits that have them."""

from collections import Counter, defaultdict

from edgecnn.data.photos import BOXED, SPLIT_NAMES, SPLITS, Dataset
from edgecnn.runtime.card import CLASSIFICATION, DETECTION
from edgecnn.runtime.errors import InputError
from edgecnn.runtime.text import counted, listed

MIN_PHOTOS_PER_CLASS = 5


def check_classes(dataset: Dataset) -> None:
    """Refuse a data set that cannot be trained on. No photo is decoded."""
    if problems := class_problems(dataset):
        raise InputError(problems[0])


def class_problems(dataset: Dataset) -> list[str]:
    """Return a message for each reason why the data set cannot be trained on."""
    return _PROBLEMS[dataset.task](dataset)


def _box_problems(dataset: Dataset) -> list[str]:
    """A detector's class may be rare or absent, since its photos also train the others."""
    to_split = {p.sha256 for p in dataset.photos if p.split in (None, "train") and p.class_names}
    if len(to_split) < MIN_PHOTOS_PER_CLASS:
        return [
            f"{dataset.root} has {counted(len(to_split), 'different photo')} with boxes to train "
            f"from. Give at least {MIN_PHOTOS_PER_CLASS}."
        ]
    return _spelling_problems(dataset.classes)


def _label_problems(dataset: Dataset) -> list[str]:
    if len(dataset.classes) < 2:
        return [
            f"{dataset.root} has only one class, {listed(dataset.classes)}. A classifier needs "
            "at least two: add a folder of other photos, or give the folder that holds the classes."
        ]
    to_split = {(p.label, p.sha256) for p in dataset.photos if p.split in (None, "train")}
    if dataset.photos and not to_split:
        return [f"{dataset.root} has no training photos. Add a `train` folder."]
    problems = _spelling_problems(dataset.classes)
    counts = Counter(label for label, _ in to_split)
    present = {photo.label for photo in dataset.photos}
    held_out_only = [name for name in dataset.classes if name in present and not counts[name]]
    if held_out_only:
        problems.append(
            f"Only the held-out splits have {listed(held_out_only)}, which a model then cannot "
            "learn. Add training photos, or remove those."
        )
    small = [
        name
        for name in dataset.classes
        if counts[name] < MIN_PHOTOS_PER_CLASS and name not in held_out_only
    ]
    if small:
        more = f" (so are {listed(small[1:])})" if small[1:] else ""
        problems.append(
            f"Class {small[0]!r} is too small to split, with "
            f"{counted(counts[small[0]], 'different readable photo')} to train from{more}. "
            f"Give each class at least {MIN_PHOTOS_PER_CLASS}, or remove it."
        )
    return problems


def unmeasured_classes(dataset: Dataset) -> list[str]:
    """Return a note for each split that lacks some classes.

    Raise if a split has no class at all, or if a classifier has no training photo of a class.
    """
    notes = []
    is_detection = {photo.label for photo in dataset.photos} == {BOXED}
    for split in SPLITS:
        missing = sorted({*dataset.classes} - dataset.classes_present(split))
        is_empty = len(missing) == len(dataset.classes)
        if is_empty or (missing and split == "train" and not is_detection):
            groups = {photo.group for photo in dataset.photos} - {None}
            remedy = (
                f"There are {counted(len(groups), 'group')}; add more, or choose finer ones."
                if groups
                else "Add more photos that differ; 20 or more for each class is a good start."
            )
            raise InputError(
                f"Too few photos to split: {listed(missing)} got no {SPLIT_NAMES[split]} photo. "
                + remedy
            )
        if missing:
            notes.append(
                f"No {SPLIT_NAMES[split]} photo shows {listed(missing, 20)}. "
                f"Add photos to {'teach' if split == 'train' else 'measure'} them."
            )
    return notes


def _spelling_problems(classes: tuple[str, ...]) -> list[str]:
    spellings = defaultdict(list)
    for name in classes:
        if len(name) > 1:  # in an alphabet, A and a are two classes
            spellings[name.casefold()].append(name)
    return [
        f"{listed(names)} differ only in letter case. Spell them alike if they are one class, "
        "and further apart if they are not."
        for names in spellings.values()
        if len(names) > 1
    ]


_PROBLEMS = {CLASSIFICATION: _label_problems, DETECTION: _box_problems}
