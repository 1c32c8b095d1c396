"""The audit's page."""

import itertools
from collections import Counter
from collections.abc import Container, Sequence
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from edgecnn.data.findings import KINDS, class_counts, findings, photos_by_split
from edgecnn.data.photos import SPLIT_NAMES, Photo
from edgecnn.data.readers.annotations.faults import FAULTS, faults_by_kind
from edgecnn.data.scan import Scan
from edgecnn.data.split.exclusions import REASONS
from edgecnn.data.split.splitter import SplitResult
from edgecnn.data.thumbnails import COLOURS, Outline, thumbnail
from edgecnn.reports.pages import embedded, write_page

_MOST_EXAMPLES = 160
_MOST_EXAMPLES_OF_A_CLASS = 6
_MOST_BOXED = 9
_HISTOGRAM_PHOTOS = 5000


def write_audit(
    page: Path, name: str, scan: Scan, split_result: SplitResult | None, problems: Sequence[str]
) -> None:
    """Write the page of class balance, pixel statistics and everything that the audit flagged."""
    dataset = scan.dataset
    left_out = split_result.left_out if split_result else {}
    examples = _examples_by_class(scan, left_out)
    boxed = dict.fromkeys(
        photo for photos in examples.values() for photo in photos[:3] if photo.boxes
    )
    colours = dict(zip(dataset.classes, itertools.cycle(COLOURS), strict=False))

    def with_boxes(photo: Photo) -> str | None:
        outlines = [Outline(box.edges, colours[box.label], box.label) for box in photo.boxes or ()]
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
        sizes=Counter((fingerprint.width, fingerprint.height) for fingerprint in fingerprints),
        histograms=_histograms(scan, split_result),
        picture=cache(lambda path: embedded(thumbnail(path))),
    )


def _examples_by_class(scan: Scan, left_out: Container[Photo]) -> dict[str, list[Photo]]:
    """Choose photos of each class that training would use, and that are no outliers."""
    examples: dict[str, list[Photo]] = {label: [] for label in scan.dataset.classes}
    for photo in scan.dataset.photos:
        if photo in left_out or photo in scan.outliers:
            continue
        for label in photo.class_names:
            room = min(_MOST_EXAMPLES_OF_A_CLASS, _MOST_EXAMPLES // len(examples))
            if len(examples[label]) < room:
                examples[label].append(photo)
    return examples


def _histograms(scan: Scan, split_result: SplitResult | None) -> dict[str, NDArray[np.float32]]:
    """Return a (3, bins) histogram of each split, or one of all the photos if none is split."""
    splits = photos_by_split(scan, split_result)
    groups = {SPLIT_NAMES[split]: photos for split, photos in splits.items()}
    return {
        name: scan.store.histogram([photo.sha256 for photo in photos[:_HISTOGRAM_PHOTOS]])
        for name, photos in (groups or {"all": list(scan.dataset.photos)}).items()
        if photos
    }
