"""The `data.*` settings. Their defaults live here and nowhere else."""

import math
import os
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any, Literal

from unitrain.data.images.preprocessing import Interpolation, Resize
from unitrain.errors import ConfigError

DataName = Literal[
    "sample",
    "fashion_mnist",
    "cifar10",
    "cifar100",
    "folder",
    "list",
    "idx",
    "numpy",
    "table",
    "coco",
    "voc",
    "yolo",
    "labelme",
    "masks",
    "text",
    "chat",
    "corpus",
]

BOX_FORMATS = ("coco", "voc", "yolo", "labelme")
WITH_FIXED_SPLITS = ("sample", "fashion_mnist", "cifar10", "cifar100", "idx", "numpy")
_FOR_BOXES = ("mosaic", "scale", "rotate", "translate")
_FOR_WHOLE_IMAGES = ("crop", "rand_augment", "erase", "mixup", "cutmix")

_TEXT_KEYS = {
    "text": ("max_length", "text_column", "label_column"),
    "chat": ("max_length", "chat_template", "pack"),
    "corpus": ("max_length", "text_column"),
}
MASK_KEYS = ("mask_values", "mask_names", "mask_ignore", "mask_pattern")
_OWN_KEYS = {
    "masks": MASK_KEYS,
    **_TEXT_KEYS,
    "table": ("image_column", "label_column", "label_separator", "multi_label", "image_folder"),
}
"""The keys that only some kinds of data have."""
_FOR_IMAGES = {
    *("label_names", "cache", "size", "width", "channels", "mean", "std"),
    *("interpolation", "resize", "crop_fraction", "augment", "value_range"),
}

# on_error is among them so that a run which a bad file stopped can resume with "skip".
# chat_template, train and val may be paths, and the data's fingerprint holds what they gave.
# value_range is compared as a part of the preprocessing.
_FREE_TO_CHANGE = (
    "value_range",
    *("root", "label_names", "workers", "cache", "on_error", "max_unpacked_gb"),
    *("chat_template", "train", "val", "image_folder"),
)


@dataclass(frozen=True)
class AugmentConfig:
    """Random changes to training images, applied in the order of these fields."""

    crop: Literal["none", "random_resized", "pad"] = "none"
    """random_resized scales a random part of the image to data.size. pad adds a black border and
    cuts data.size out at a random place. none crops as evaluation does."""

    crop_area: tuple[float, float] = (0.08, 1.0)
    """The least and greatest share of the image that crop=random_resized keeps."""

    crop_padding: int = 4
    """The width in pixels of the border that crop=pad adds."""

    mosaic: float = 0.0
    """With boxes: the probability of joining four images into one."""

    scale: float = 0.0
    """With boxes or masks: the image grows or shrinks by up to this fraction."""

    rotate: float = 0.0
    """With boxes or masks: it turns by up to this many degrees. A box grows to hold its corners."""

    translate: float = 0.0
    """With boxes or masks: it moves by up to this fraction of each side."""

    flip: float = 0.0
    """The probability of mirroring left to right."""

    jitter: float = 0.0
    """Colour jitter: brightness, contrast and saturation each change by up to this fraction.
    With boxes, HSV's saturation and value do."""

    hue: float = 0.0
    """Colour jitter: the hue turns by up to this fraction of the colour wheel, at most 0.5."""

    rand_augment: int = 0
    """How many RandAugment operations each image gets. 2 is usual."""

    rand_augment_magnitude: float = 5.0
    """The strength of the RandAugment operations, from 0 to 10."""

    erase: float = 0.0
    """The probability of replacing a random rectangle with noise."""

    mixup: float = 0.0
    """Mixup's alpha; 0 turns it off. 0.2 is usual."""

    cutmix: float = 0.0
    """CutMix's alpha; 0 turns it off. 1 is usual. With mixup too, each image gets one of them."""

    vertical_flip: float = 0.0
    """With masks: the probability of mirroring top to bottom."""

    def __post_init__(self) -> None:
        least, greatest = self.crop_area
        if not 0 < least <= greatest <= 1:
            raise _refusal("augment.crop_area", self.crop_area, "two rising fractions above 0")
        _check_range("augment.crop_padding", self.crop_padding, 0)
        _check_range("augment.mosaic", self.mosaic, 0, 1)
        _check_range("augment.scale", self.scale, 0, 0.9)
        _check_range("augment.rotate", self.rotate, 0, 180)
        _check_range("augment.translate", self.translate, 0, 0.5)
        _check_range("augment.flip", self.flip, 0, 1)
        _check_range("augment.vertical_flip", self.vertical_flip, 0, 1)
        _check_range("augment.jitter", self.jitter, 0, 1)
        _check_range("augment.hue", self.hue, 0, 0.5)
        _check_range("augment.rand_augment", self.rand_augment, 0)
        _check_range("augment.rand_augment_magnitude", self.rand_augment_magnitude, 0, 10)
        _check_range("augment.erase", self.erase, 0, 1)
        _check_range("augment.mixup", self.mixup, 0)
        _check_range("augment.cutmix", self.cutmix, 0)


@dataclass(frozen=True)
class DataConfig:
    """Where the data is, and how it becomes batches."""

    name: DataName = "sample"
    """The dataset or the format. sample is a part of Fashion-MNIST that ships with unitrain."""

    root: Path | None = None
    """The data's folder, a .zip or .tar.gz archive of it, or its one label file or text file.
    Without it, fashion_mnist, cifar10 and cifar100 are downloaded."""

    label_names: Path | None = None
    """A text file that names the classes of list, table, idx, numpy, voc, yolo or masks data.
    Unset: label_list.txt, labels.txt or classes.txt in data.root, if there is one."""

    val_fraction: float = 0.2
    """The share of each class that the seed holds out when the data has no validation split.
    1 evaluates on everything. 0 holds out nothing, and validates on the training samples."""

    val_every: int | None = None
    """Hold out every Nth sample of each class instead of data.val_fraction. Files count in
    sorted order, and entries of a list in their own."""

    limit: int | None = None
    """Use at most this many samples of each split, balanced over the classes, for debugging."""

    batch_size: int = 64
    """Samples in one step, over all cards."""

    workers: int = 0
    """Processes that load batches ahead. 0 loads in the training process."""

    cache: bool = False
    """Keep training photos decoded in the cache folder, at 3 bytes a pixel. It serves
    augment.crop=random_resized, and data with boxes or masks."""

    on_error: Literal["stop", "skip"] = "stop"
    """What an unreadable image or a bad record does: stop the run, or get left out and listed."""

    max_unpacked_gb: float = 200.0
    """The most that an archive or a compressed file may unpack to, in gigabytes."""

    size: int | None = None
    """The height and width of the model's input. Unset: that of the weights; else the images'
    own, if they are alike and no larger than 224; else 224. With boxes, 640."""

    width: int | None = None
    """The width of an input that is not square. data.size is then its height."""

    channels: int | None = None
    """1 for grey or 3 for colour. Unset: as the weights have it; else 1 for small grey images;
    else 3."""

    mean: tuple[float, ...] | None = None
    """Subtracted from pixels in 0..1: one value, or one for each channel. Unset: that of the
    weights; else measured on small images; else ImageNet's. With boxes, 0."""

    std: tuple[float, ...] | None = None
    """Divides the pixels after data.mean is subtracted. Unset: chosen as data.mean is."""

    interpolation: Interpolation | None = None
    """The filter for resizing. Unset: that of the weights, else bilinear."""

    resize: Resize | None = None
    """How evaluation fits an image to the input: crop keeps its proportions, squash does not,
    and letterbox pads it. Unset: as the weights have it, else crop. Boxes need letterbox.
    With masks, tile takes the place of crop: it covers the image at its own resolution."""

    crop_fraction: float | None = None
    """The share of each side that evaluation's centre crop keeps. Unset: that of the weights;
    else 0.875 with augment.crop=random_resized; else 1."""

    augment: AugmentConfig = field(default_factory=AugmentConfig)
    """Random changes to training images."""

    max_length: int | None = None
    """The most tokens in a text or a chat, and the length of a corpus's rows. Unset: 128 for
    text, and 512 for chat and corpus, or the model's limit if that is less."""

    text_column: tuple[str, ...] | None = None
    """The column that holds the text, or the two of a pair. In a table with no header, numbers
    from 1. Unset: found by its name, such as text, sentence or review."""

    label_column: str | tuple[str, ...] | None = None
    """The column that holds the label. data=table also takes several, each with 0 or 1 for a class.
    Unset: found by its name, such as label or category."""

    chat_template: str | None = None
    """How a conversation becomes text: chatml, plain, or a Jinja file. Unset: the model's own."""

    pack: bool = False
    """Put several whole conversations in each row of data.max_length, with no attention across
    them. data.batch_size then counts rows."""

    train: tuple[Path, ...] | None = None
    """The training split's file or folder, or a list of them, relative to data.root. Unset: found
    by its name."""

    val: tuple[Path, ...] | None = None
    """The same for validation. Unset: found by its name; else the test split; else held out."""

    image_column: str | None = None
    """The column of data=table that names the image. Unset: found by its name or its cells."""

    image_folder: Path | None = None
    """Where a table's images are, relative to data.root. Unset: anywhere in data.root."""

    multi_label: bool | None = None
    """Whether a table's images have any number of labels, or one each. Unset: as its rows show."""

    label_separator: str | None = None
    """What parts several labels in one cell, such as "|", or the word space or comma. Unset: |
    or ;, and a comma or a space where that leaves no doubt."""

    value_range: tuple[int, int] | None = None
    """The values of 16-bit images that become black and white. Unset: those of the weights; else
    measured on the images."""

    mask_values: tuple[int | str, ...] | None = None
    """Each class's value in the masks: an index, a grey level, or a colour such as '#ff0000'.
    Unset: as a file of class names says; else those that the masks have."""

    mask_names: tuple[str | int, ...] | None = None
    """The name of each of those values. Values of one name are one class."""

    mask_ignore: tuple[int | str, ...] | None = None
    """The values of pixels that count for nothing; [] for none. Unset: 255 among indices, but
    not among grey levels."""

    mask_pattern: str | None = None
    """Which files are the masks, as a shell-style pattern such as *_labelIds.png or truth/*.
    Unset: found by the names of files and folders."""

    def __post_init__(self) -> None:
        self._convert_paths()
        self._require_suited_to_kind()
        if isinstance(self.text_column, str):
            object.__setattr__(self, "text_column", (self.text_column,))
        most = 2 if self.name == "text" else 1
        if (names := self.text_column) is not None and not 1 <= len(set(names)) == len(
            names
        ) <= most:
            raise _refusal("text_column", list(names), "one name, or two for a pair in data=text")
        if self.name == "text" and not isinstance(self.label_column, str | None):
            raise _refusal("label_column", self.label_column, "one name in data=text")
        if self.label_separator == "" or (self.label_separator and self.multi_label is False):
            raise _refusal("label_separator", repr(self.label_separator), "null for one label each")
        _check_range("max_length", self.max_length, 2, 2**24)
        _check_range("val_fraction", self.val_fraction, 0, 1)
        _check_range("val_every", self.val_every, 2)
        _check_range("limit", self.limit, 1)
        _check_range("batch_size", self.batch_size, 1)
        _check_range("workers", self.workers, 0)
        _check_range("size", self.size, 1)
        _check_range("width", self.width, 1)
        _check_fraction("crop_fraction", self.crop_fraction)
        if not self.max_unpacked_gb > 0:
            raise _refusal("max_unpacked_gb", self.max_unpacked_gb, "more than 0")
        if self.value_range and not 0 <= self.value_range[0] < self.value_range[1] <= 0xFFFF:
            raise _refusal("value_range", self.value_range, "two rising values from 0 to 65535")
        if self.channels not in (None, 1, 3):
            raise _refusal("channels", self.channels, "1 or 3")
        if self.mean is not None and not all(0 <= value <= 1 for value in self.mean):
            raise _refusal("mean", self.mean, "values from 0 to 1 (divide pixel values by 255)")
        if self.std is not None and not all(0 < value <= 1 for value in self.std):
            raise _refusal("std", self.std, "values above 0, up to 1 (divide pixel values by 255)")
        takes_names = self.name in (
            "list",
            "table",
            "idx",
            "numpy",
            "voc",
            "yolo",
            "labelme",
            "masks",
        )
        if self.label_names and not takes_names:
            raise ConfigError(
                f"data.label_names is set, but data={self.name} has class names of its own.",
                "Leave it out.",
            )
        if self.name == "sample" and self.root is not None:
            raise ConfigError(
                "data.root is set, but data=sample reads only the images shipped with unitrain.",
                "Name the format too, such as data=folder, data=list, data=text or data=chat.",
            )
        self._require_suited_to_format()

    @property
    def has_boxes(self) -> bool:
        return self.name in BOX_FORMATS

    @property
    def has_masks(self) -> bool:
        return self.name == "masks"

    @property
    def is_text(self) -> bool:
        return self.name in _TEXT_KEYS

    def _convert_paths(self) -> None:
        """A script may give strings, and one path for a list."""
        for key in ("root", "label_names", "image_folder"):
            if (value := getattr(self, key)) is not None:
                object.__setattr__(self, key, Path(value).expanduser())
        for key in ("train", "val"):
            if (value := getattr(self, key)) is None:
                continue
            if self.name in WITH_FIXED_SPLITS:
                raise ConfigError(
                    f"data.{key} is set, but data={self.name} has splits of its own.",
                    "Leave it out, or name another format, such as data=folder.",
                )
            paths = [value] if isinstance(value, str | os.PathLike) else value
            object.__setattr__(self, key, tuple(map(Path, paths)))

    def _foreign_keys(self) -> set[str]:
        """The keys of other kinds of data."""
        of_some = {key for keys in _OWN_KEYS.values() for key in keys}
        others = of_some - set(_OWN_KEYS.get(self.name, ()))
        return others | _FOR_IMAGES if self.is_text else others

    def _foreign_augmentations(self) -> tuple[str, ...]:
        if self.has_masks:
            return (*_FOR_WHOLE_IMAGES, "mosaic")
        return (*(_FOR_WHOLE_IMAGES if self.has_boxes else _FOR_BOXES), "vertical_flip")

    def _require_suited_to_kind(self) -> None:
        for key in fields(self):
            default = AugmentConfig() if key.name == "augment" else key.default
            if key.name in self._foreign_keys() and getattr(self, key.name) != default:
                kinds = [f"data={name}" for name, keys in _OWN_KEYS.items() if key.name in keys]
                raise ConfigError(
                    f"data.{key.name} does not apply to data={self.name}. "
                    f"It is for {' and '.join(kinds) or 'images'}.",
                    f"Add {kinds[0]}, or leave it out."
                    if self.name == "sample"
                    else "Leave it out.",
                )

    def _require_suited_to_format(self) -> None:
        unsuited = [
            f"augment.{key}"
            for key in self._foreign_augmentations()
            if getattr(self.augment, key) != getattr(AugmentConfig, key)
        ]
        if self.has_boxes and self.resize not in (None, "letterbox"):
            unsuited.append("resize")
        if self.resize == ("crop" if self.has_masks else "tile"):
            unsuited.append(f"resize={self.resize}")
        if self.has_masks and self.crop_fraction not in (None, 1):
            unsuited.append("crop_fraction")
        if unsuited:
            held = "boxes" if self.has_boxes else "masks" if self.has_masks else "no boxes or masks"
            raise ConfigError(
                f"data.{unsuited[0]} does not apply to data={self.name}, which has {held}.",
                "Leave it out.",
            )

    def content_settings(self) -> dict[str, Any]:
        """The settings that decide the batches, as JSON reads them back. A resume must match."""
        unused = self._foreign_augmentations()
        return asdict(
            self,
            dict_factory=lambda items: {
                key: list(value) if isinstance(value, tuple) else value
                for key, value in items
                if key not in (*_FREE_TO_CHANGE, *unused, *self._foreign_keys())
            },
        )


def _check_range(key: str, value: float | None, least: float, most: float = math.inf) -> None:
    if value is not None and not (least <= value <= most and math.isfinite(value)):
        allowed = f"{least} or more" if most == math.inf else f"a value from {least} to {most}"
        raise _refusal(key, value, allowed)


def _check_fraction(key: str, value: float | None) -> None:
    if value is not None and not 0 < value <= 1:
        raise _refusal(key, value, "a fraction above 0, up to 1")


def _refusal(key: str, value: object, allowed: str) -> ConfigError:
    return ConfigError(f"data.{key} is {value}, which is out of range.", f"Set it to {allowed}.")
