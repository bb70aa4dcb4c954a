"""The `data.*` settings, with their defaults."""

import os
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

from unitrain.data.applicable_keys import (
    TEXT_KEYS,
    foreign_augmentations,
    foreign_keys,
    require_applicable_keys,
    require_applicable_transforms,
)
from unitrain.data.images.augment_config import AugmentConfig
from unitrain.data.images.preprocessing import Interpolation, Resize
from unitrain.data.ranges import check_fraction, check_range, out_of_range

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

# on_error is among them so that a run which a bad file stopped can resume with "skip".
# chat_template, train and val may be paths, and the data's fingerprint holds what they gave.
# value_range is compared as a part of the preprocessing.
_FREE_TO_CHANGE = (
    "value_range",
    *("root", "label_names", "workers", "cache", "on_error", "max_unpacked_gb"),
    *("chat_template", "train", "val", "image_folder"),
)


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
    """Samples in one step, over all cards: the global batch size."""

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
    """The separator of several labels in one cell, such as "|", or the word space or comma. Unset:
    | or ;, and a comma or a space where that leaves no doubt.
    """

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
    """Which files are the masks, as a shell-style pattern such as `*_labelIds.png` or `truth/*`.
    Unset: found by the names of files and folders."""

    def __post_init__(self) -> None:
        self._convert_paths()
        require_applicable_keys(self)
        if isinstance(self.text_column, str):
            object.__setattr__(self, "text_column", (self.text_column,))
        most = 2 if self.name == "text" else 1
        names = self.text_column
        if names is not None and not 1 <= len(set(names)) == len(names) <= most:
            raise out_of_range(
                "text_column", list(names), "one name, or two for a pair in data=text"
            )
        if self.name == "text" and not isinstance(self.label_column, str | None):
            raise out_of_range("label_column", self.label_column, "one name in data=text")
        if self.label_separator == "" or (self.label_separator and self.multi_label is False):
            raise out_of_range(
                "label_separator", repr(self.label_separator), "null for one label each"
            )
        check_range("max_length", self.max_length, 2, 2**24)
        check_range("val_fraction", self.val_fraction, 0, 1)
        check_range("val_every", self.val_every, 2)
        check_range("limit", self.limit, 1)
        check_range("batch_size", self.batch_size, 1)
        check_range("workers", self.workers, 0)
        check_range("size", self.size, 1)
        check_range("width", self.width, 1)
        check_fraction("crop_fraction", self.crop_fraction)
        if not self.max_unpacked_gb > 0:
            raise out_of_range("max_unpacked_gb", self.max_unpacked_gb, "more than 0")
        if self.value_range and not 0 <= self.value_range[0] < self.value_range[1] <= 0xFFFF:
            raise out_of_range("value_range", self.value_range, "two rising values from 0 to 65535")
        if self.channels not in (None, 1, 3):
            raise out_of_range("channels", self.channels, "1 or 3")
        if self.mean is not None and not all(0 <= value <= 1 for value in self.mean):
            raise out_of_range("mean", self.mean, "values from 0 to 1 (divide pixel values by 255)")
        if self.std is not None and not all(0 < value <= 1 for value in self.std):
            raise out_of_range(
                "std", self.std, "values above 0, up to 1 (divide pixel values by 255)"
            )
        require_applicable_transforms(self)

    @property
    def has_boxes(self) -> bool:
        """Whether the data is in a detection format."""
        return self.name in BOX_FORMATS

    @property
    def has_masks(self) -> bool:
        """Whether the data is for segmentation."""
        return self.name == "masks"

    @property
    def is_text(self) -> bool:
        """Whether the data is labelled texts, chats or a corpus."""
        return self.name in TEXT_KEYS

    def _convert_paths(self) -> None:
        """A script may give strings, and one path for a list."""
        for key in ("root", "label_names", "image_folder"):
            if (value := getattr(self, key)) is not None:
                object.__setattr__(self, key, Path(value).expanduser())
        for key in ("train", "val"):
            if (value := getattr(self, key)) is None:
                continue
            paths = [value] if isinstance(value, str | os.PathLike) else value
            object.__setattr__(self, key, tuple(map(Path, paths)))

    def content_settings(self) -> dict[str, Any]:
        """The settings that decide the batches, as JSON reads them back. A resume must match."""
        unused = (*_FREE_TO_CHANGE, *foreign_augmentations(self), *foreign_keys(self))
        return asdict(
            self,
            dict_factory=lambda items: {
                key: list(value) if isinstance(value, tuple) else value
                for key, value in items
                if key not in unused
            },
        )
