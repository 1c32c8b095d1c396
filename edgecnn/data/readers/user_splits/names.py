"""Which split a name stands for, be it a folder's, a file's or the text of a cell."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from edgecnn.data.photos import Split

_SPELLINGS: dict[Split, str] = {
    "train": "train training trainval trn treino treinamento entrenamiento entrainement 训练集",
    "val": "val valid validate validation minival dev eval evaluation validacao validacion "
    "validierung 验证集",
    "test": "test tests testing tst holdout heldout teste prueba 测试集",
}
_SIDE_OF_WORD = {word: side for side, words in _SPELLINGS.items() for word in words.split()}
# These add nothing to a split's name, as in test_images or valset.
_FILLER = (
    "(?:data|sub)?sets?|data|(?:jpeg)?images?|imgs?|photos?|pics?|pictures?|files?|filenames|lists?"
    "|names|ids|splits?|dir|folder|paths?|samples|public|private"
)
_SPLIT_WORD = re.compile(f"(?:{_FILLER})?({'|'.join(_SIDE_OF_WORD)})(?:{_FILLER})?")
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[^\W\d_A-Za-z]+")


class SplitName(NamedTuple):
    side: Split | None
    other_words: tuple[str, ...]  # ("seg",) for seg_train, and none for train2017 or TestSet
    is_compound: bool = False  # as train_val, test-dev and train_test_split are


def words_of(name: str) -> list[str]:
    """In lower case, without accents or numbers. A capital letter starts a word."""
    letters = [c for c in unicodedata.normalize("NFKD", name) if not unicodedata.combining(c)]
    text = re.sub(r"(?i)(hold|held)[ _-]?out", lambda match: f"{match[1]}out", "".join(letters))
    return [word.lower() for word in _WORD.findall(text)]


@lru_cache(maxsize=4096)
def parse_name(name: str) -> SplitName:
    sides = []
    other_words = []
    for word in words_of(name):
        if match := _SPLIT_WORD.fullmatch(word):
            sides.append(_SIDE_OF_WORD[match[1]])
        elif not is_filler(word):
            other_words.append(word)
    # In train_wheels_val, the first split's word is part of the subject.
    is_compound = len({*sides}) > 1 and not other_words
    if not is_compound:
        return SplitName(sides[-1] if sides else None, tuple(other_words))
    if {"train", "test"} <= {*sides}:
        return SplitName(None, (), is_compound)
    return SplitName("train" if "train" in sides else "test", (), is_compound)


def is_filler(word: str) -> bool:
    return bool(re.fullmatch(_FILLER, word))


def side_named(name: str) -> Split | None:
    """For a name that says nothing else, as Training and val2017 do, and test_tube does not."""
    parsed = parse_name(name)
    return None if parsed.other_words else parsed.side


def sides_among(names: Iterable[str]) -> dict[str, Split]:
    """Those of some sibling names that are splits. Each is judged beside the others.

    seg_train beside seg_test is a split. bullet_train beside car is not, nor test1 beside test2.
    """
    names = list(dict.fromkeys(names))
    mentioned = {name: side for name in names if (side := parse_name(name).side)}
    sides_by_other_words = defaultdict(set)
    for name, side in mentioned.items():
        sides_by_other_words[parse_name(name).other_words].add(side)
    has_pair = any(len(sides) > 1 for sides in sides_by_other_words.values())
    if has_pair or (len(mentioned) == len(names) and len({*mentioned.values()}) > 1):
        return _with_eval_settled(mentioned)
    plain = {name: side for name, side in mentioned.items() if side_named(name)}
    # Without a split beside them, these have everyday meanings.
    if "invalid" in map(str.lower, names) or any("dev" in words_of(name) for name in plain):
        return {}
    are_numbered = len(plain) > 1 and all(re.search(r"\d", name) for name in plain)
    return {} if are_numbered else plain


def _with_eval_settled(sides: dict[str, Split]) -> dict[str, Split]:
    """People call either held-out split "eval". It is the test split if another one validates."""
    validating = [name for name, side in sides.items() if side == "val"]
    evaluating = [name for name in validating if "eval" in name.lower()]
    if "test" in sides.values() or evaluating == validating:
        return sides
    return {name: "test" if name in evaluating else side for name, side in sides.items()}
