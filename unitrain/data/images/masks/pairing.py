"""Telling masks from images, and finding each image's mask, by their paths alone."""

import re
from collections.abc import Callable, Hashable, Iterable, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from unitrain.data.images.decode import IMAGE_SUFFIXES
from unitrain.data.listing import abridged
from unitrain.data.split_names import parse_split
from unitrain.errors import DataError

_MASK = (
    "masks?|labels?|annotations?|annos?|anns?|annot|gt ?(?:fine|coarse)|gts?|ground ?truths?"
    "|trimaps?|targets?|segs?|segmentations?(?: class(?: png)?)?|标签|标注|掩码"
)
_IMAGE = "(?:jpeg ?|png ?)?images?|imgs?|left ?img 8 bit|photos?|pics|inputs?|sat|图片|图像"
_EXTENSIONS = "|".join(suffix[1:] for suffix in IMAGE_SUFFIXES)
_MASK_WORD, _IMAGE_WORD = (re.compile(rf"\b(?:{words})\b") for words in (_MASK, _IMAGE))
_ROLE_WORD = re.compile(rf"\b(?:{_MASK}|{_IMAGE}|{_EXTENSIONS}|dir)\b")
# What tools write beside the classes: instances, and pictures for people.
_OTHER_WORD = re.compile(r"\b(?:segmentation object|visuali[sz]ation|inst(?:ances?)?)\b")
_BOUNDARY = re.compile(
    r"(?<=[a-z])(?=[A-Z\d])|(?<=\d)(?=[a-zA-Z])|[_\-. ]+|(?<=[A-Z])(?=[A-Z][a-z])"
    r"|(?<=train)(?=annot)|(?<=val)(?=annot)|(?<=test)(?=annot)"
)


class Pair(NamedTuple):
    """Paths relative to the data's folder."""

    image: str
    mask: str


class Pairing(NamedTuple):
    pairs: list[Pair]
    lone_images: list[str]
    lone_masks: list[str]


def pair_files(files: Sequence[str], pattern: str | None) -> Pairing:
    """`pattern` is `data.mask_pattern`."""
    files = [name for name in files if pattern or not _OTHER_WORD.search(_words(_folder(name)))]
    likely = {name for name in files if _is_in_mask_folder(name)}
    if len(likely) in (0, len(files)):
        likely = {name for name in files if _MASK_WORD.search(_words(_stem(name)))}
        # face_mask.jpg is the image of face_mask_mask.png.
        stems = {name.rpartition("_mask.")[0] for name in likely}
        likely = {name for name in likely if name.rpartition(".")[0] not in stems}
    if pattern:
        masks = [n for n in files if fnmatchcase(n, pattern) or fnmatchcase(n, f"*/{pattern}")]
    else:
        masks = [name for name in files if name in likely]
    images, pairs = sorted(set(files) - likely - set(masks)), []
    # From the surest match to the loosest. Each pairs what the earlier ones have left.
    for place in (_place, _split):
        for of_image, of_mask in ((_stem, _stem), *((_bare, _less(n)) for n in range(3))):
            pairs += _matches(images, masks, of_image, of_mask, place)
            images = sorted(set(images) - {pair.image for pair in pairs})
            masks = sorted(set(masks) - {pair.mask for pair in pairs})
    pairs += _matches(images, [name for name in masks if not _split(name)], _bare, _bare, None)
    lone = (sorted(set(x) - set(y)) for x, y in zip((images, masks), _columns(pairs), strict=True))
    return Pairing(sorted(pairs), *lone)


def _columns(pairs: Sequence[Pair]) -> tuple[list[str], list[str]]:
    return [pair.image for pair in pairs], [pair.mask for pair in pairs]


def _matches(
    images: Iterable[str],
    masks: Iterable[str],
    of_image: Callable[[str], str],
    of_mask: Callable[[str], str],
    place: Callable[[str], Hashable] | None,
) -> list[Pair]:
    groups: dict[Hashable, tuple[list[str], list[str]]] = {}
    for side, (names, key) in enumerate(((images, of_image), (masks, of_mask))):
        for name in names:
            groups.setdefault((place and place(name), key(name)), ([], []))[side].append(name)
    found = [group for group in groups.values() if all(group)]
    for own_images, own_masks in found:
        if len(own_images) + len(own_masks) > 2:
            raise DataError(
                f"By their names, the masks {abridged(own_masks, 3)} all belong to "
                f"{abridged(own_images, 3)}, and an image has one mask.",
                "Choose the masks with a pattern, such as data.mask_pattern='*_labelIds.png', or "
                "list `IMAGE MASK` on each line of train.txt.",
            )
    return [Pair(image, mask) for (image,), (mask,) in found]


def _is_in_mask_folder(name: str) -> bool:
    """The innermost folder that is named for either decides."""
    for part in map(_words, reversed(_folder(name).split("/"))):
        if _MASK_WORD.search(part) or _IMAGE_WORD.search(part):
            return bool(_MASK_WORD.search(part))
    return False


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
    names = filter(None, map(parse_split, reversed(_folder(name).split("/"))))
    return next((each.split for each in names), None)


def _bare(name: str) -> str:
    """The same for img_7 and 7_mask."""
    return " ".join(_without_roles(_stem(name)))


def _less(count: int) -> Callable[[str], str]:
    """Drop the words of a suffix that is the dataset's own, as in 7_L."""
    return lambda name: re.sub(rf"( [^\W\d]+){{{count}}}$", "", _bare(name))
