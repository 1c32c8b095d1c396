"""Find the photo that a line of a list names, however the line spells it."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable
from functools import cached_property
from itertools import takewhile
from operator import eq
from pathlib import Path
from urllib.parse import unquote

from edgecnn.data.hashing import ListedFile
from edgecnn.data.readers.user_splits.names import split_named
from edgecnn.runtime.decoding import PHOTO_SUFFIXES


def folded(text: str) -> str:
    """Normalise text for a comparison that ignores case and the encoding of accents."""
    return unicodedata.normalize("NFC", text).casefold()


def parts_of(name: str) -> list[str]:
    """Return the folders of a path with either kind of slash, and then its name's stem."""
    *folders, last = folded(name).strip("\"' ").replace("\\", "/").split("/")
    stem, dot, suffix = last.rpartition(".")
    is_suffix = dot + suffix in (*PHOTO_SUFFIXES, ".xml", ".txt")
    return [*(part for part in folders if part not in ("", ".", "..")), stem if is_suffix else last]


def _letters_and_numbers(stem: str) -> tuple[str, ...]:
    """The same for "img 7", "img_007" and "img%207"."""
    return tuple(run.lstrip("0") for run in re.findall(r"[^\W\d_]+|\d+", unquote(stem)))


class PhotoIndex:
    """Looks photos up by names that may lack folders, suffixes or capitals."""

    def __init__(self, files: Iterable[ListedFile]) -> None:
        self._by_stem: dict[str, list[tuple[list[str], ListedFile]]] = defaultdict(list)
        self._labels = set()
        for file in files:
            parts = parts_of(str(file.path.absolute()))
            self._by_stem[parts[-1]].append((parts, file))
            self._labels.add(folded(file.label))

    def knows(self, name: str) -> bool:
        """Whether any photo has this name's stem."""
        return bool(self._with_stem(parts_of(name)[-1]))

    def are_classes(self, names: Iterable[str]) -> bool:
        """Whether every one of these names is a class."""
        return {*map(folded, names)} <= self._labels

    def best_matches(self, name: str, source: Path, hints: Collection[str]) -> list[Path]:
        """Return the photos that fit a name in the list `source` best. Several are ambiguous.

        `hints` are the line's other words, which may include a class.
        """
        wanted = parts_of(name)
        as_written = source.parent / name.replace("\\", "/").replace("\0", "")
        exists = os.path.isfile(as_written)
        by_fit = defaultdict(list)
        for parts, file in self._with_stem(wanted[-1]):
            if exists and file.path.exists() and as_written.samefile(file.path):
                return [file.path]
            shared = 1 + len(list(takewhile(bool, map(eq, parts[-2::-1], wanted[-2::-1]))))
            if exists or (shared < len(wanted) and self._is_elsewhere(wanted[-shared - 1], parts)):
                continue
            fit = (
                shared,
                folded(file.label) in hints,
                file.path.is_relative_to(source.parent),
                folded(file.path.name) == folded(as_written.name),
            )
            by_fit[fit].append(file.path)
        return list(dict.fromkeys(by_fit[max(by_fit)])) if by_fit else []

    def _with_stem(self, stem: str) -> list[tuple[list[str], ListedFile]]:
        """Another spelling counts only where no photo has this one."""
        if stem in self._by_stem:
            return self._by_stem[stem]
        stems = self._stems_by_content.get(_letters_and_numbers(stem), ())
        return [match for other in stems for match in self._by_stem[other]]

    @cached_property
    def _stems_by_content(self) -> dict[tuple[str, ...], list[str]]:
        stems = defaultdict(list)
        for stem in self._by_stem:
            if content := _letters_and_numbers(stem):
                stems[content].append(stem)
        return stems

    def _is_elsewhere(self, folder: str, parts: list[str]) -> bool:
        """cat/1.jpg is never dog/1.jpg, nor is test/1.jpg train/1.jpg, even if it is gone."""
        if folder in parts:
            return False
        if folder in self._labels:
            return any(part in self._labels for part in parts[:-1])
        return bool(split_named(folder)) and any(map(split_named, parts[-3:-1]))
