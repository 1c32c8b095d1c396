"""The kinds of fault in box annotations, and how they are reported."""

import json
import logging
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from edgecnn.data.photos import Dataset, Fault, FaultKind
from edgecnn.runtime.card import DETECTION
from edgecnn.runtime.errors import InputError
from edgecnn.runtime.text import counted, listed
from edgecnn.text_files import read_text

logger = logging.getLogger(__name__)

# The title of each kind, and what `train` does about it.
FAULTS: dict[FaultKind, tuple[str, str]] = {
    "out_of_range": ("Boxes out of range", "They are cut to the photo, or dropped if outside it."),
    "empty_boxes": ("Empty boxes", "They are dropped."),
    "missing_labels": (
        "Missing labels",
        "In YOLO's format such a photo shows no object. In the others it is left out.",
    ),
    "missing_photos": ("Labels without a photo", "They are ignored."),
    "unknown_classes": ("Unknown classes", "Their photos are left out."),
    "bad_labels": ("Labels that cannot be used", "Their photos are left out."),
}


class UnusableLabelsError(Exception):
    """One photo's annotation cannot be used. The reader records a fault, and goes on."""

    def __init__(self, kind: FaultKind, detail: str) -> None:
        super().__init__(detail)
        self.kind = kind


def faults_by_kind(dataset: Dataset) -> dict[FaultKind, list[Fault]]:
    """Return a list for every kind of fault, or nothing for a data set without boxes."""
    kinds = FAULTS if dataset.task == DETECTION else {}
    return {kind: [fault for fault in dataset.faults if fault.kind == kind] for kind in kinds}


def warn_of_faults(faults: Iterable[Fault]) -> None:
    """Log one warning for each kind of fault."""
    paths = defaultdict(list)
    for fault in faults:
        paths[fault.kind].append(fault.path)
    for kind, faulty_paths in paths.items():
        title, action = FAULTS[kind]
        files = list(dict.fromkeys(faulty_paths))
        logger.warning(
            f"{title}, in {counted(len(files), 'file')}: {listed(files, 2)}. {action} "
            "`edgecnn audit` shows them."
        )


@contextmanager
def json_document(path: Path, format_name: str) -> Iterator[Any]:
    """Parse a file, and refuse it if the block finds a key missing or a value of the wrong type."""
    try:
        yield json.loads(read_text(path))
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise InputError(
            f"{path} is not a whole {format_name} file: {cause}. Export it again."
        ) from error


def parse_numbers(texts: Iterable[object], what: str) -> list[float]:
    """Convert values to finite floats. `what` names them in the fault if that fails."""
    try:
        values = [float(str(text)) for text in texts]
    except ValueError:
        values = [math.nan]
    if not all(map(math.isfinite, values)):
        raise UnusableLabelsError("bad_labels", f"{what} has something that is not a number")
    return values
