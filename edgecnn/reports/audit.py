"""The audit's page."""

import itertools
from collections import Counter
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from edgecnn.data.findings import KINDS, class_counts, findings, sides_of
from edgecnn.data.photos import SPLIT_NAMES, Photo
from edgecnn.data.readers.annotations.marks import FAULTS, faults_by_kind
from edgecnn.data.scan import Scan
from edgecnn.data.split.splitter import REASONS, SplitResult
from edgecnn.data.thumbnails import COLOURS, Outline, thumbnail
from edgecnn.reports.pages import embedded, write_page

_MOST_EXAMPLES = 160
_MOST_BOXED = 9


def write_audit(
    page: Path, name: str, survey: Scan, division: SplitResult | None, problems: Sequence[str]
) -> None:
    dataset, left_out = survey.dataset, division.left_out if division else {}
    sides = {SPLIT_NAMES[s]: own for s, own in sides_of(survey, division).items()}
    examples: dict[str, list[Photo]] = {label: [] for label in dataset.classes}
    for photo in dataset.photos:
        for label in photo.shows:
            if len(examples[label]) < min(6, _MOST_EXAMPLES // len(examples)):
                examples[label].append(photo)
    boxed = dict.fromkeys(p for own in examples.values() for p in own[:3] if p.boxes)
    colours = dict(zip(dataset.classes, itertools.cycle(COLOURS), strict=False))

    def with_boxes(photo: Photo) -> str | None:
        outlines = [Outline(b.edges, colours[b.label], b.label) for b in photo.boxes or ()]
        return embedded(thumbnail(photo.path, outlines))

    fingerprints = [survey.fingerprints[photo.sha256] for photo in dataset.photos]
    write_page(
        page,
        "audit.html",
        name=name,
        survey=survey,
        problems=problems,
        notes=division.notes if division else (),
        left_out=left_out,
        reasons=REASONS,
        split_words=SPLIT_NAMES,
        classes=class_counts(survey, division),
        examples=examples,
        boxed=[(photo, with_boxes(photo)) for photo in list(boxed)[:_MOST_BOXED]],
        faults=faults_by_kind(dataset),
        fault_kinds=FAULTS,
        kinds=KINDS,
        findings=findings(survey),
        sizes=Counter((mark.width, mark.height) for mark in fingerprints),
        histograms={
            word: survey.store.histogram([photo.sha256 for photo in own[:5000]])
            for word, own in (sides or {"all": list(dataset.photos)}).items()
            if own
        },
        picture=cache(lambda path: embedded(thumbnail(path))),
    )
