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
_SPLIT_OF_WORD = {word: split for split, words in _SPELLINGS.items() for word in words.split()}
# These add nothing to a split's name, as in test_images or valset.
_FILLER = (
    "(?:data|sub)?sets?|data|(?:jpeg)?images?|imgs?|photos?|pics?|pictures?|files?|filenames|lists?"
    "|names|ids|splits?|dir|folder|paths?|samples|public|private"
)
_SPLIT_WORD = re.compile(f"(?:{_FILLER})?({'|'.join(_SPLIT_OF_WORD)})(?:{_FILLER})?")
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[^\W\d_A-Za-z]+")


class SplitName(NamedTuple):
    """What a name says about splits."""

    split: Split | None
    other_words: tuple[str, ...]  # ("seg",) for seg_train, and none for train2017 or TestSet
    is_compound: bool = False  # as train_val, test-dev and train_test_split are


def words_of(name: str) -> list[str]:
    """Return a name's words in lower case, without accents or numbers. Capitals start words."""
    letters = [c for c in unicodedata.normalize("NFKD", name) if not unicodedata.combining(c)]
    text = re.sub(r"(?i)(hold|held)[ _-]?out", lambda match: f"{match[1]}out", "".join(letters))
    return [word.lower() for word in _WORD.findall(text)]


@lru_cache(maxsize=4096)
def parse_name(name: str) -> SplitName:
    """Separate the split that a name mentions from its other words."""
    splits = []
    other_words = []
    for word in words_of(name):
        if match := _SPLIT_WORD.fullmatch(word):
            splits.append(_SPLIT_OF_WORD[match[1]])
        elif not is_filler(word):
            other_words.append(word)
    # In train_wheels_val, the first split's word is part of the subject.
    is_compound = len({*splits}) > 1 and not other_words
    if not is_compound:
        return SplitName(splits[-1] if splits else None, tuple(other_words))
    if {"train", "test"} <= {*splits}:
        return SplitName(None, (), is_compound)
    return SplitName("train" if "train" in splits else "test", (), is_compound)


def is_filler(word: str) -> bool:
    """Whether a word, such as "images" or "set", adds nothing to a split's name."""
    return bool(re.fullmatch(_FILLER, word))


def split_named(name: str) -> Split | None:
    """Return the split of a name that says nothing else: val2017, but not test_tube."""
    parsed = parse_name(name)
    return None if parsed.other_words else parsed.split


def splits_among(names: Iterable[str]) -> dict[str, Split]:
    """Return the split of each sibling name that is one, judging each beside the others.

    seg_train beside seg_test is a split. bullet_train beside car is not, nor test1 beside test2.
    """
    names = list(dict.fromkeys(names))
    mentioned = {name: split for name in names if (split := parse_name(name).split)}
    splits_by_other_words = defaultdict(set)
    for name, split in mentioned.items():
        splits_by_other_words[parse_name(name).other_words].add(split)
    has_pair = any(len(splits) > 1 for splits in splits_by_other_words.values())
    if has_pair or (len(mentioned) == len(names) and len({*mentioned.values()}) > 1):
        return _with_eval_settled(mentioned)
    plain = {name: split for name, split in mentioned.items() if split_named(name)}
    # Without a split beside them, these have everyday meanings.
    if "invalid" in map(str.lower, names) or any("dev" in words_of(name) for name in plain):
        return {}
    are_numbered = len(plain) > 1 and all(re.search(r"\d", name) for name in plain)
    return {} if are_numbered else plain


def _with_eval_settled(splits: dict[str, Split]) -> dict[str, Split]:
    """People call either held-out split "eval". It is the test split if another one validates."""
    validating = [name for name, split in splits.items() if split == "val"]
    evaluating = [name for name in validating if "eval" in name.lower()]
    if "test" in splits.values() or evaluating == validating:
        return splits
    return {name: "test" if name in evaluating else split for name, split in splits.items()}
