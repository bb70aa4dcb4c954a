"""What a training prints first: the model, the classes, and each split's size and source."""

import math

from unitrain.cli.assembly import Assembly
from unitrain.config.targets import TARGET, Target
from unitrain.data.images.image_dataset import ImageDataset
from unitrain.data.iterables import Unsized
from unitrain.data.listing import abridged

_SHOWN_CLASSES = 10


def banner(made: Assembly) -> list[str]:
    lines = [f"model: {_model(made)}"]
    if made.classes:
        lines.append(f"classes: {len(made.classes)} ({abridged(made.classes, _SHOWN_CLASSES)})")
    own = made.config.replaced.get("data", Target()).get(TARGET)
    for name, split in (("train", made.train), ("val", made.val)):
        size = "a stream" if isinstance(split, Unsized) else f"{len(split or ()):,} samples"
        if isinstance(split, ImageDataset) and len(split.examples) != len(split):
            size += f" cut from {len(split.examples):,} images"
        source = made.sources.get(name, own)
        lines.append(f"{name}: none" if split is None else f"{name}: {size}, from {source}")
    return lines


def _model(made: Assembly) -> str:
    config, model = made.config, made.model
    name = config.replaced.get("model", Target()).get(TARGET, config.model.name)
    name += f" over {config.model.encoder}" if config.model.encoder else ""
    total, trained = (
        sum(math.prod(parameter.shape) for parameter in group.values())
        for group in (model.parameters(), model.trainable_parameters())
    )
    size = f"{total:,} parameters" + (f" ({trained:,} are trained)" if trained != total else "")
    weights = f", with the weights of {config.model.pretrained}" if config.model.pretrained else ""
    return f"{name}, {size}{weights}"
