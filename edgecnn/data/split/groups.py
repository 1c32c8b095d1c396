"""Group the photos that must stay in one split, such as those of one site, burst or lot."""

import logging
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from edgecnn.data.photos import Dataset, as_label
from edgecnn.data.readers.tables import GROUP, plain_title
from edgecnn.runtime.errors import InputError
from edgecnn.runtime.text import counted, listed

logger = logging.getLogger(__name__)

NO_GROUPS = "none"


def with_groups(dataset: Dataset, group_by: str | None) -> tuple[Dataset, str | None]:
    """Give each photo its group, and also return the column or pattern that was used.

    `group_by` is a column's title or a regular expression for file names. Without it, a CSV's group
    column applies.
    """
    columns = {plain_title(title): values for title, values in dataset.columns.items()}
    if group_by is None and columns.get(GROUP):
        group_by = GROUP
    if group_by is None or group_by == NO_GROUPS:
        return dataset, None
    if "(" in group_by and group_by not in dataset.columns:
        groups = _groups_from_file_names(dataset, group_by)
    elif (title := plain_title(group_by)) in columns:
        group_by, groups = title, columns[title]
    else:
        raise InputError(
            f"--group-by {group_by!r} is not known here. Give {listed(list(dataset.columns), 20)}, "
            "or a pattern with the group's part of the file name in brackets, as in '^(.+?)_'."
        )
    # Site A is site a: to separate them would leak, and to join them costs nothing.
    photos = [replace(p, group=groups.get(p.path, "").casefold() or None) for p in dataset.photos]
    ungrouped = [dataset.name_of(photo.path) for photo in photos if photo.group is None]
    if ungrouped and len(ungrouped) == len(photos):
        raise InputError(
            f"--group-by {group_by!r} puts no photo in a group; one is {ungrouped[0]!r}. "
            "Check it against the names."
        )
    if ungrouped:
        logger.warning(
            f"{counted(len(ungrouped), 'photo')} in no group will be split singly: "
            f"{listed(ungrouped, 3)}."
        )
    return replace(dataset, photos=tuple(photos)), group_by


def _groups_from_file_names(dataset: Dataset, pattern: str) -> Mapping[Path, str]:
    try:
        expression = re.compile(pattern)
    except re.error as error:
        raise InputError(
            f"--group-by {pattern!r} is not a regular expression: {error}. One is '^(.+?)_'."
        ) from error
    matches = {p.path: expression.search(as_label(p.path.name)) for p in dataset.photos}
    return {
        path: "/".join(match.groups("")) or match[0] for path, match in matches.items() if match
    }
