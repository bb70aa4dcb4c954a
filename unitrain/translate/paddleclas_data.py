"""The `DataLoader` of a PaddleClas file: its lists, batches and transforms."""

import math
import os
from pathlib import Path
from typing import NamedTuple

from unitrain.errors import ConfigError
from unitrain.translate import common
from unitrain.translate.translation import Translation, are_close
from unitrain.utils.address import Address, portable
from unitrain.utils.text import read_text

_TRAIN, _EVAL = "DataLoader.Train", "DataLoader.Eval"
_GEOMETRY = "RandCropImage", "ResizeImage", "CropImage"


class _Input(NamedTuple):
    """What a split's transforms make of an image."""

    sides: tuple[int, int]
    """Width and height."""
    fit: tuple[str, float] | None
    """Our data.resize and data.crop_fraction, or None for a random crop."""
    interpolation: str
    mean: list[float]
    std: list[float]


def named_items(t: Translation, key: str) -> list[tuple[str, str]]:
    """Return the name and the key of each item of a list such as `- CELoss: {...}`."""
    items = []
    for item in t.children(key):
        names = [child.rpartition(".")[2] for child in t.children(item)]
        if len(names) > 1:
            raise ConfigError(
                f"{item} is both {names[0]} and {names[1]}.",
                "Check the indentation, and the index in -o, which counts from 0.",
            )
        items += [(name, f"{item}.{name}") for name in names]
    return items


def translate_data(t: Translation) -> None:
    splits = [split for split in (_TRAIN, _EVAL) if t.has(split)]
    if not t.augments and _EVAL in splits:
        splits = [_EVAL]
        t.ignore(*(f"{_TRAIN}.{key}" for key in ("sampler", "loader")))
    if not splits or (t.augments and _TRAIN not in splits):
        t.refuse(_TRAIN, "it is missing", nearest="data=list data.root=FOLDER", drop=None)
        t.give_way("DataLoader")
        return
    _files(t)
    _class_names(t)
    _batches(t, splits[0])
    inputs = [_input(t, split) for split in splits]
    if all(inputs):
        _shared_input(t, *filter(None, (inputs[0], inputs[-1])))
    if t.augments:
        _mixing(t)
    else:
        t.ignore(_TRAIN)
    t.ignore(f"{_EVAL}.sampler", f"{_EVAL}.loader")


def _files(t: Translation) -> None:
    t.set("data", "list")
    roots, lists = {}, {}
    for ours, split in (("train", _TRAIN), ("val", _EVAL)):
        if not t.has(split):
            continue
        if (name := t.text(key := f"{split}.dataset.name")) not in (
            "ImageNetDataset",
            "ClsDataset",
        ):
            why = f"only lists of images with one label are translated, not {name or 'nothing'}"
            t.refuse(key, why, nearest="data=FORMAT data.root=FOLDER", drop=None)
        roots[ours] = Path(t.text(f"{split}.dataset.image_root", "."))
        lists[ours] = t.text(f"{split}.dataset.cls_label_path")
        t.ignore(f"{split}.dataset.delimiter")
        t.expect(f"{split}.dataset.relabel", False, "labels are taken as they are listed")
    # Our reader looks for a list's images in the root, and in train/ or val/ below it.
    first = next(iter(roots.values()))
    for root in (first, first.parent):
        if all(os.path.relpath(folder, root) in (".", ours) for ours, folder in roots.items()):
            break
    else:
        why = "it is not that of training, and the two are not train/ and val/ of one folder"
        nearest = "data.root=FOLDER, with both lists' paths relative to it"
        t.refuse(f"{_EVAL}.dataset.image_root", why, nearest=nearest, drop=None)
    common.data_root(t, f"{_TRAIN}.dataset.image_root", str(Address.parse(root) or root))
    for ours, path in lists.items():
        if path:
            inside = os.path.relpath(path, root)
            t.set(f"data.{ours}", portable(Path(path)) if inside.startswith("..") else inside)
    if "val" not in lists:
        t.set("data.val_fraction", 0)
        t.differs(_EVAL, "there is none, so a run validates on its training images")


def _class_names(t: Translation) -> None:
    """Many files still name ImageNet's list, so it counts only if it fits the classes."""
    key = "Infer.PostProcess.class_id_map_file"
    if t.command in ("predict", "export") or not t.has(key):
        return
    if not os.path.isfile(name := t.shown(key)):  # noqa: PTH113 (pathlib raises for a long name)
        return
    lines = len([line for line in read_text(Path(name)).split("\n") if line.strip()])
    classes = {**t.settings, **t.typed}.get("model.num_classes", str(lines))
    if classes == str(lines):
        t.carry(key, "data.label_names")
    else:
        t.differs(key, f"it has {lines} names for {classes} classes, so they are not used")


def _batches(t: Translation, split: str) -> None:
    accumulated = t.count("Global.update_freq", 1) if t.trains else 1
    common.batch(t, t.count(f"{split}.sampler.batch_size", 64), accumulated)
    t.carry(f"{split}.loader.num_workers", "data.workers")
    t.ignore(f"{split}.loader.use_shared_memory")
    if not t.augments:
        return
    name = t.text(key := f"{split}.sampler.name", "BatchSampler")
    if name not in ("DistributedBatchSampler", "BatchSampler"):
        t.refuse(key, f"there is no {name} here", drop="DistributedBatchSampler")
    t.expect(f"{split}.sampler.shuffle", True, "training always shuffles here")
    common.last_batch(t, f"{split}.sampler.drop_last", False)


def _input(t: Translation, split: str) -> _Input | None:
    """Translate a split's random transforms, and describe the others."""
    key = f"{split}.dataset.transform_ops"
    ops: dict[str, str] = {}
    for name, op in named_items(t, key):
        item = op.rpartition(".")[0]
        if name in ops:
            t.refuse(item, f"{name} can be applied only once here")
        elif name in (*_GEOMETRY, "DecodeImage", "NormalizeImage"):
            ops[name] = op
        elif split == _TRAIN and not t.augments:
            t.ignore(item)
        elif split == _TRAIN and _augmentation(t, name, op, item):
            ops[name] = op
        else:
            t.refuse(item, f"there is no {name} here")
    if op := ops.get("DecodeImage", ""):
        t.expect(f"{op}.to_rgb", True, "images are in RGB here")
        t.ignore(*(f"{op}.{name}" for name in ("channel_first", "to_np", "backend")))
    mean, std = _normalisation(t, ops.get("NormalizeImage"))
    if split == _TRAIN and t.augments:
        t.set("data.augment.flip", 0.5 if "RandFlipImage" in ops else 0)
    geometry = [name for name in ops if name in _GEOMETRY]
    fit: tuple[str, float] | None = None
    if geometry == ["RandCropImage"] and split == _TRAIN:
        op = ops["RandCropImage"]
        sides = _sides(t, f"{op}.size")
        common.random_crop(t, f"{op}.scale", f"{op}.ratio")
        t.ignore(f"{op}.use_log_aspect")
    elif geometry in (["ResizeImage"], ["ResizeImage", "CropImage"]):
        op = ops["ResizeImage"]
        sides, fit = _fit(t, op, ops.get("CropImage"))
    else:
        why = f"resizing by {' and '.join(geometry) or 'nothing'} has no counterpart here"
        t.refuse(key, why, nearest="data.size=224, for our usual crops", drop=None)
        t.set("data.mean", mean)
        t.set("data.std", std)
        return None
    t.ignore(f"{op}.return_numpy")
    default = "bicubic" if t.text(f"{op}.backend").lower() == "pil" else "bilinear"
    return _Input(sides, fit, t.text(f"{op}.interpolation", default).lower(), mean, std)


def _sides(t: Translation, key: str) -> tuple[int, int]:
    sides = [t.count(item) for item in t.children(key) or [key]]
    return sides[0], sides[-1]


def _fit(
    t: Translation, resize: str, crop: str | None
) -> tuple[tuple[int, int], tuple[str, float]]:
    is_short = t.has(f"{resize}.resize_short")
    full = _sides(t, f"{resize}.resize_short" if is_short else f"{resize}.size")
    sides = _sides(t, f"{crop}.size") if crop else full
    if sides[0] * full[1] != sides[1] * full[0] or (is_short and not crop):
        why = "the centre crop must have the proportions of the resized image here"
        t.refuse(resize, why, nearest="data.crop_fraction=0.875", drop=None)
    # Rounded down, so that the size divided by it is never short of their side.
    return sides, ("crop" if is_short else "squash", math.floor(1e6 * sides[0] / full[0]) / 1e6)


def _normalisation(t: Translation, op: str | None) -> tuple[list[float], list[float]]:
    """Return the mean and the std for pixels from 0 to 1."""
    if op is None:
        return [0.0], [1 / 255]
    t.expect(f"{op}.channel_num", 3, "images are not padded to more channels here")
    t.ignore(f"{op}.order", f"{op}.output_fp16")
    scale = 255 * t.positive(f"{op}.scale", 1 / 255)
    scale = 1 if math.isclose(scale, 1, rel_tol=1e-4) else scale
    mean = t.numbers(f"{op}.mean", *common.IMAGENET_MEAN)
    std = t.numbers(f"{op}.std", *common.IMAGENET_STD)
    return [value / scale for value in mean], [value / scale for value in std]


def _shared_input(t: Translation, train: _Input, val: _Input) -> None:
    """Here both splits have one size, filter and normalisation."""
    key = f"{_TRAIN}.dataset.transform_ops"
    mean, std = (",".join(f"{x:g}" for x in values) for values in (val.mean, val.std))
    resize, fraction = val.fit or ("crop", 0.875)
    agreements = {
        "size": (train.sides == val.sides, f"data.size={train.sides[1]}"),
        "filter": (
            train.interpolation == val.interpolation,
            f"data.interpolation={val.interpolation}",
        ),
        "normalisation": (
            are_close(train.mean + train.std, val.mean + val.std, 1e-4),
            f"data.mean=[{mean}] data.std=[{std}]",
        ),
        "centre crop": (train.fit in (None, val.fit), f"data.crop_fraction={fraction:g}"),
    }
    # The label is no key, so the unknown keys among the transforms are still refused.
    for what, (agrees, nearest) in agreements.items():
        if not agrees:
            why = f"evaluation has another {what}, and here the two share one"
            t.refuse(f"{key} ({what})", why, nearest=nearest, drop=None)
    t.set("data.size", val.sides[1])
    if val.sides[0] != val.sides[1]:
        t.set("data.width", val.sides[0])
    t.set("data.channels", 3)
    t.set("data.resize", resize)
    t.set("data.crop_fraction", fraction)
    common.interpolation(t, f"{key} (filter)", val.interpolation)
    t.set("data.mean", val.mean)
    t.set("data.std", val.std)
    if train.fit and t.augments:
        t.set("data.augment.crop", "none")


def _augmentation(t: Translation, name: str, op: str, item: str) -> bool:
    """Tell whether the transform is known. A refusal names the item, since null drops that."""
    if name == "RandFlipImage":
        t.expect(f"{op}.flip_code", 1, "images are flipped only left to right here")
    elif name == "AutoAugment":
        common.refuse_policy(t, item, name)
    elif name == "TimmAutoAugment":
        common.refuse_policy(t, item, t.text(f"{op}.config_str", name))
    elif name == "RandAugment":
        t.set("data.augment.rand_augment", t.count(f"{op}.num_layers", 2, least=0))
        t.set("data.augment.rand_augment_magnitude", t.number(f"{op}.magnitude", 5))
        t.ignore(f"{op}.fillcolor")
        t.differs(op, "of its 14 operations, ours has the identity in place of inversion")
    elif name == "ColorJitter":
        amounts = [t.number(f"{op}.{x}", 0) for x in ("brightness", "contrast", "saturation")]
        if t.number(f"{op}.prob", 1) < 1:
            t.refuse(f"{op}.prob", "every image is jittered here", drop="1")
        common.colour_jitter(t, item, amounts, t.number(f"{op}.hue", 0))
    elif name == "RandomErasing":
        shape = [t.number(f"{op}.{x}", y) for x, y in (("sl", 0.02), ("sh", 0.4), ("r1", 0.3))]
        as_ours = t.truth(f"{op}.use_log_aspect") and are_close(shape, [0.02, 1 / 3, 0.3])
        noise = t.text(f"{op}.mode") == "pixel"
        common.erasing(t, item, t.number(f"{op}.EPSILON", 0.5), as_ours=as_ours, noise=noise)
        t.ignore(f"{op}.attempt", f"{op}.mean")
    else:
        return False
    return True


def _mixing(t: Translation) -> None:
    methods = {"MixupOperator": ("mixup", 1.0), "CutmixOperator": ("cutmix", 0.2)}
    for place, (name, op) in enumerate(named_items(t, f"{_TRAIN}.dataset.batch_transform_ops")):
        item = op.rpartition(".")[0]
        ops = t.children(op) if name == "OpSampler" else [op]
        names = [each.rpartition(".")[2] for each in ops]
        if place or not methods.keys() >= set(names):
            t.refuse(item, f"a batch is mixed once here, by mixup or CutMix, not by {name}")
            continue
        alphas = {
            methods[each][0]: t.number(f"{key}.alpha", methods[each][1])
            for each, key in zip(names, ops, strict=True)
        }
        always = ops == [op] or all(t.number(f"{key}.prob", 0) == 1 / len(ops) for key in ops)
        common.mixing(t, item, alphas, always=always)
