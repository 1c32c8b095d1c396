"""The audit's page."""

import itertools
from collections import Counter
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from edgecnn.data.findings import KINDS, class_counts, findings, photos_by_split
from edgecnn.data.photos import SPLIT_NAMES, Photo
from edgecnn.data.readers.annotations.faults import FAULTS, faults_by_kind
from edgecnn.data.scan import Scan
from edgecnn.data.split.exclusions import REASONS
from edgecnn.data.split.splitter import SplitResult
from edgecnn.data.thumbnails import COLOURS, Outline, thumbnail
from edgecnn.reports.pages import embedded, write_page

_MOST_EXAMPLES = 160
_MOST_BOXED = 9


def write_audit(
    page: Path, name: str, scan: Scan, split_result: SplitResult | None, problems: Sequence[str]
) -> None:
    dataset, left_out = scan.dataset, split_result.left_out if split_result else {}
    sides = {SPLIT_NAMES[s]: own for s, own in photos_by_split(scan, split_result).items()}
    examples: dict[str, list[Photo]] = {label: [] for label in dataset.classes}
    for photo in dataset.photos:
        for label in photo.class_names:
            if len(examples[label]) < min(6, _MOST_EXAMPLES // len(examples)):
                examples[label].append(photo)
    boxed = dict.fromkeys(p for own in examples.values() for p in own[:3] if p.boxes)
    colours = dict(zip(dataset.classes, itertools.cycle(COLOURS), strict=False))

    def with_boxes(photo: Photo) -> str | None:
        outlines = [Outline(b.edges, colours[b.label], b.label) for b in photo.boxes or ()]
        return embedded(thumbnail(photo.path, outlines))

    fingerprints = [scan.fingerprints[photo.sha256] for photo in dataset.photos]
    write_page(
        page,
        "audit.html",
        name=name,
        scan=scan,
        problems=problems,
        notes=split_result.notes if split_result else (),
        left_out=left_out,
        reasons=REASONS,
        split_words=SPLIT_NAMES,
        classes=class_counts(scan, split_result),
        examples=examples,
        boxed=[(photo, with_boxes(photo)) for photo in list(boxed)[:_MOST_BOXED]],
        faults=faults_by_kind(dataset),
        fault_kinds=FAULTS,
        kinds=KINDS,
        findings=findings(scan),
        sizes=Counter((mark.width, mark.height) for mark in fingerprints),
        histograms={
            word: scan.store.histogram([photo.sha256 for photo in own[:5000]])
            for word, own in (sides or {"all": list(dataset.photos)}).items()
            if own
        },
        picture=cache(lambda path: embedded(thumbnail(path))),
    )
