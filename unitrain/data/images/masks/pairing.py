"""Telling masks from images, and finding each image's mask, by their paths alone."""

import itertools
import re
from collections.abc import Callable, Hashable, Iterable, Sequence
from fnmatch import fnmatchcase
from functools import cache, lru_cache, partial
from typing import NamedTuple

from unitrain.data.images.decode import IMAGE_SUFFIXES
from unitrain.data.listing import abridged
from unitrain.data.split_names import Split, parse_split
from unitrain.errors import DataError

_MASK = (
    "masks?|labels?|annotations?|annos?|anns?|annot|gt ?(?:fine|coarse)|gts?|ground ?truths?"
    "|trimaps?|targets?|segs?|segmentations?(?: class(?: png)?)?|标签|标注|掩码"
)
_IMAGE = "(?:jpeg ?|png ?)?images?|imgs?|left ?img 8 bit|photos?|pics|inputs?|sat|图片|图像"
_EXTENSIONS = "|".join(suffix[1:] for suffix in IMAGE_SUFFIXES)
_MASK_WORD, _IMAGE_WORD = (re.compile(rf"\b(?:{words})\b") for words in (_MASK, _IMAGE))
_ROLE_WORD = re.compile(rf"\b(?:{_MASK}|{_IMAGE}|{_EXTENSIONS}|dir)\b")
# Too common to be trusted where anything else names the masks.
_WEAK_MASK_WORD = re.compile(r"\b(?:y|labs?|lbls?)\b")
_MOST_SUFFIX_WORDS = 4
# What tools write beside the classes: instances, and pictures for people.
_OTHER_WORD = re.compile(r"\b(?:segmentation object|visuali[sz]ation|inst(?:ances?)?)\b")
_BOUNDARY = re.compile(
    r"(?<=[a-z])(?=[A-Z\d])|(?<=\d)(?=[a-zA-Z])|[_\-. ]+|(?<=[A-Z])(?=[A-Z][a-z])"
    r"|(?<=train)(?=annot)|(?<=val)(?=annot)|(?<=test)(?=annot)"
)

_Key = Callable[[str], str]
_Place = Callable[[str], Hashable] | None


class Pair(NamedTuple):
    """Paths relative to the data's folder."""

    image: str
    mask: str


class Pairing(NamedTuple):
    pairs: list[Pair]
    lone_images: list[str]
    lone_masks: list[str]
    extras: set[str]
    """The folders of instances and of pictures for people."""


def pair_files(files: Sequence[str], pattern: str | None) -> Pairing:
    """`pattern` is `data.mask_pattern`."""
    extras = {x for x in map(_folder, files) if not pattern and _OTHER_WORD.search(_words(x))}
    files = [name for name in files if _folder(name) not in extras]
    likely = {name for name in files if _is_in_mask_folder(name)}
    if len(likely) in (0, len(files)):
        likely = {name for name in files if _MASK_WORD.search(_words(_stem(name)))}
        # face_mask.jpg is the image of face_mask_mask.png.
        stems = {name.rpartition("_mask.")[0] for name in likely}
        likely = {name for name in likely if name.rpartition(".")[0] not in stems}
    likely = likely or {name for name in files if _WEAK_MASK_WORD.search(_words(_folder(name)))}
    if pattern:
        masks = [n for n in files if fnmatchcase(n, pattern) or fnmatchcase(n, f"*/{pattern}")]
    else:
        masks = [name for name in files if name in likely]
    images = sorted(set(files) - likely - set(masks))
    pairs: list[Pair] = []

    def match(keys: Iterable[tuple[_Key, _Key]], place: _Place, closed: set[Hashable]) -> None:
        """Pair what earlier matches have left, but for the files of the `closed` splits."""
        left = [[name for name in names if _split(name) not in closed] for names in (images, masks)]
        for of_image, of_mask in keys:
            taken = set(itertools.chain(*pairs))
            own_images, own_masks = ([x for x in names if x not in taken] for names in left)
            if not own_images or not own_masks:
                return
            pairs.extend(_matches(own_images, own_masks, of_image, of_mask, place))

    # From the surest match to the loosest.
    by_name = [(_stem, _stem), *((_bare, _less(n)) for n in range(3))]
    match(by_name, _place, set())
    # Where the masks' folders mirror the images', another folder's 3.png is another picture.
    mirrored = {_split(pair.image) for pair in pairs if _place(pair.image)}
    match(by_name, _split, mirrored)
    match([(_bare, lambda name: "/" if _split(name) else _bare(name))], None, mirrored)
    for place in (_place, _split):
        by_stem = itertools.product(_less_shared(images), _less_shared(masks))
        match(by_stem, place, {_split(pair.image) for pair in pairs})
    taken = set(itertools.chain(*pairs))
    lone_images, lone_masks = (sorted(set(names) - taken) for names in (images, masks))
    return Pairing(sorted(pairs), lone_images, lone_masks, extras)


def in_order(first: str, second: str) -> Pair:
    """A list's two paths are `IMAGE MASK`, unless their names show the reverse."""
    by_folder = _is_in_mask_folder(first) and _is_in_mask_folder(second) is False
    by_name = _stem(first).lower() == f"{_stem(second).lower()}_mask"
    return Pair(second, first) if by_folder or by_name else Pair(first, second)


def rival_folders(pairing: Pairing) -> dict[str, str]:
    """Unused folders whose files are numbered as the masks next to them, with those masks'."""

    def numbers(names: list[str]) -> set[str]:
        return {number for name in names for number in re.findall(r"\d+", _stem(name))[:1]}

    used = _by_folder(pair.mask for pair in pairing.pairs)
    paired = {_folder(name) for pair in pairing.pairs for name in pair}
    named = {_folder(x): x for x in used if _MASK_WORD.search(_words(x.rpartition("/")[2]))}
    return {
        folder: own
        for folder, names in _by_folder([*pairing.lone_images, *pairing.lone_masks]).items()
        if (own := named.get(_folder(folder)))
        and folder not in paired
        and _is_in_mask_folder(names[0]) is not False
        and split_of_folder(folder) == split_of_folder(own)
        and 2 * len(numbers(names) & numbers(used[own])) > len(numbers(used[own]))
    }


def _by_folder(names: Iterable[str]) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for name in names:
        found.setdefault(_folder(name), []).append(name)
    return found


def _matches(
    images: Iterable[str], masks: Iterable[str], of_image: _Key, of_mask: _Key, place: _Place
) -> list[Pair]:
    groups: dict[Hashable, tuple[list[str], list[str]]] = {}
    for side, (names, key) in enumerate(((images, of_image), (masks, of_mask))):
        for name in names:
            groups.setdefault((place and place(name), key(name)), ([], []))[side].append(name)
    found = [group for group in groups.values() if all(group)]
    for own_images, own_masks in found:
        if len(own_images) + len(own_masks) > 2:
            remedy = "Choose the masks with a pattern, such as data.mask_pattern='*_labelIds.png'"
            raise DataError(
                f"The names of {len(own_images)} image(s) ({abridged(own_images, 3)}) fit those of "
                f"{len(own_masks)} mask(s) ({abridged(own_masks, 3)}), and a pair has one of each.",
                f"{remedy if own_masks[1:] else 'Keep one of the images'}, or list `IMAGE MASK` "
                "on each line of train.txt.",
            )
    return [Pair(image, mask) for (image,), (mask,) in found]


def _is_in_mask_folder(name: str) -> bool | None:
    """The innermost folder that is named for masks or for images decides."""
    for part in map(_words, reversed(_folder(name).split("/"))):
        if _MASK_WORD.search(part) or _IMAGE_WORD.search(part):
            return bool(_MASK_WORD.search(part))
    return None


@lru_cache(4096)
def _words(text: str) -> str:
    return _BOUNDARY.sub(" ", text).lower()


def _folder(name: str) -> str:
    return name.rpartition("/")[0]


def _stem(name: str) -> str:
    return name.rpartition("/")[2].rpartition(".")[0]


def _without_roles(text: str) -> list[str]:
    return _ROLE_WORD.sub(" ", _words(text)).replace("/", " ").split()


def _place(name: str) -> Hashable:
    """The same for images/train and train_masks."""
    return tuple(sorted(_without_roles(_folder(name))))


def _split(name: str) -> Hashable:
    return split_of_folder(_folder(name))


@lru_cache(4096)
def split_of_folder(folder: str) -> Split | None:
    names = filter(None, map(parse_split, reversed(folder.split("/"))))
    return next((each.split for each in names), None)


def _bare(name: str) -> str:
    """The same for img_7 and 7_mask."""
    return " ".join(_without_roles(_stem(name)))


def _less(count: int) -> _Key:
    """Drop the words of a suffix that is the dataset's own, as in 7_L."""
    return lambda name: re.sub(rf"( [^\W\d]+){{{count}}}$", "", _bare(name))


def _less_shared(names: Sequence[str]) -> list[_Key]:
    """Drop more and more of the last words that all of a folder's files share, as in 7_0000."""
    folders = _by_folder(names)

    @cache
    def shared(folder: str) -> int:
        backwards = [_bare(name).split()[::-1] for name in folders[folder]]
        differ = (n for n, words in enumerate(zip(*backwards, strict=False)) if len(set(words)) > 1)
        return next(differ, min(map(len, backwards))) if backwards[1:] else 0

    def less(count: int, name: str) -> str:
        return _bare(name).rsplit(" ", min(count, shared(_folder(name))))[0]

    return [partial(less, count) for count in range(_MOST_SUFFIX_WORDS + 1)]
