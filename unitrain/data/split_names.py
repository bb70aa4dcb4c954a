"""Which split the name of a file or a folder means."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Literal, NamedTuple

Split = Literal["train", "trainval", "val", "test"]

# In order of preference, where several mean one split.
_WORDS = {
    "train": ("train", "training", "训练", "訓練"),
    "trainval": ("trainval",),
    "val": ("val", "valid", "validation", "eval", "验证", "驗證"),
    "dev": ("dev", "开发", "開發"),
    "test": ("test", "testing", "测试", "測試"),
}
_MEANINGS = {word: meaning for meaning, words in _WORDS.items() for word in words}
_RARE_WORDS = {"validate": "val", "evaluation": "val", "holdout": "test", "trn": "train"}
_RARE_WORDS |= {"vali": "val", "tst": "test"}
_NNUNET = {"imagesTr": "train images", "labelsTr": "train labels"}
_NNUNET |= {"imagesTs": "test images", "labelsTs": "test labels"}
_RANKS = [*_MEANINGS, *_RARE_WORDS]
_FILLER = (
    "(?:data)?sets?|data|im(?:age|g)s?|pics|photos|files?|lists?|splits?|dir|folder|part"
    "|labels?|annotations?|annos?|instances?|coco|preprocess|(?:数据|數據|資料)集?|[图圖][片像]|集"
)
_WORD = re.compile(f"(?<![a-z])({'|'.join(_MEANINGS)})(?:{_FILLER})?(?![a-z])")
_RARE_WORD = re.compile(f"^({'|'.join(_RARE_WORDS)})(?![a-z])")


class SplitName(NamedTuple):
    split: Split
    rank: int
    """Lower for a word that is preferred, as val is to dev."""
    qualifier: str
    """The words that say more than the split: seg in seg_train, and none in train_set."""
    number: str
    """A year's or a shard's."""


def words_for(*meanings: str) -> list[str]:
    return [word for meaning in meanings for word in _WORDS[meaning]]


def split_words(name: str) -> list[str]:
    """The meaning of each split's word in a name, in order. Here dev is told from val."""
    return [_MEANINGS[word] for word in _WORD.findall(_spaced(name))]


def is_split_word(name: str) -> bool:
    return bool(_WORD.fullmatch(name.lower()))


def parse_split(name: str) -> SplitName | None:
    """Read a folder's name or a file's stem. freight_train gives train, with a qualifier."""
    spaced = _spaced(name)
    pattern = _WORD if _WORD.search(spaced) else _RARE_WORD
    words = pattern.findall(spaced)
    meanings = {(_MEANINGS | _RARE_WORDS)[word].replace("dev", "val") for word in words}
    split: Split
    if not words or ("test" in meanings and meanings & {"train", "trainval"}):
        return None
    if "trainval" in meanings or meanings == {"train", "val"}:
        split = "trainval"
    else:
        split = "test" if "test" in meanings else "val" if "val" in meanings else "train"
    rest = pattern.sub(" ", spaced)
    others = [word for word in re.findall(r"[^\W\d_]+", rest) if not re.fullmatch(_FILLER, word)]
    number = " ".join(re.findall(r"\d+", rest))
    return SplitName(split, _RANKS.index(words[0]), " ".join(others), number)


def split_of(name: str) -> Split | None:
    """The split that a name means with no doubt, such as a value in a table's column."""
    parsed = parse_split(name)
    return parsed.split if parsed and not parsed.qualifier else None


def split_folders(folders: Iterable[Path]) -> list[Path]:
    """Those of some sibling folders that are splits. seg_train is one only beside another."""
    names = {folder: name for folder in folders if (name := parse_split(folder.name))}

    def has_partner(name: SplitName) -> bool:
        others = (other for other in names.values() if other.split != name.split)
        return any(other.qualifier in ("", name.qualifier) for other in others)

    return [folder for folder, name in names.items() if not name.qualifier or has_partner(name)]


def _spaced(name: str) -> str:
    name = re.sub(r"^[a-z][.)] ", "", _NNUNET.get(name, name))  # As in "a. Training Set".
    return re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower()
