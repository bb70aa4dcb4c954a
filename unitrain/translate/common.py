"""The parts of a recipe that PaddleClas and MindCV spell differently but mean alike."""

import re
from collections.abc import Mapping, Sequence
from typing import get_args

from unitrain.data.images.preprocessing import Interpolation
from unitrain.translate.translation import Translation, weights_setting

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_DEVICES = {"npu": "ascend", "mlu": "custom", "gcu": "custom", "dcu": "gpu"}
# A warm-up that starts below this share of the learning rate is as good as one from 0.
_LOW_START = 0.011


def model(t: Translation, key: str, models: Mapping[str, str]) -> str | None:
    name = t.text(key)
    if name in models:
        t.set("model", models[name])
    else:
        why = f"there is no model {name!r} here. Those that translate are {', '.join(models)}"
        t.refuse(key, why, nearest="model=NAME, to train another one", drop=None)
    return None if t.is_typed("model") else models.get(name)


def device(t: Translation, key: str) -> None:
    if text := t.text(key).lower():
        kind, colon, card = text.partition(":")
        is_paddles = kind == "npu" and t.typed.get("backend") == "paddle"
        t.set("device", ("custom" if is_paddles else _DEVICES.get(kind, kind)) + colon + card)


def weights_and_out(t: Translation, weights: str, out: str) -> None:
    """With no weights named, the commands that read a model take the file's own run."""
    if weights:
        t.set(weights_setting(t.command, weights), weights)
    elif not t.augments and out:
        t.set("run", out)
    if out and t.command in ("train", "job", "benchmark"):
        t.set("out", out)


def data_root(t: Translation, key: str, root: str) -> None:
    """Another `data=` does not get the file's folder."""
    if root and (t.is_overridden(key) or not t.is_typed("data")):
        t.set("data.root", root)


def refuse_download(t: Translation, key: str, drop: str) -> None:
    why = f"unitrain does not download {t.tool.name}'s weights"
    t.refuse(key, why, nearest="model.pretrained=FILE, or a Hugging Face id", drop=drop)


def batch(t: Translation, size: int, accumulated: int) -> None:
    """They add up several batches. We split one."""
    t.set("batch_size", size * accumulated)
    if accumulated > 1:
        t.set("train.accumulate", accumulated)


def warm_up(t: Translation, epochs: float, start_key: str, start_share: float) -> None:
    if epochs:
        t.set("schedule.warmup_epochs", epochs)
    if not epochs or not start_share or t.is_typed("schedule"):
        return
    if start_share < _LOW_START:
        t.differs(
            start_key, f"the warm-up starts at 0, not at {start_share:.2g} of the learning rate"
        )
    else:
        t.refuse(start_key, "a warm-up starts at 0 here", drop="0")


def drops(t: Translation, milestones: Sequence[float], gamma: float, warmup: float) -> None:
    """Both tools count a milestone from the end of the warm-up."""
    t.set("schedule", "step")
    t.set("schedule.milestones", [epoch + warmup for epoch in milestones])
    t.set("schedule.gamma", gamma)


def skip_decay_of_norms(t: Translation, key: str) -> None:
    t.set("optimizer.decay_vectors", False)
    if not t.is_typed("optimizer.decay_vectors"):
        t.differs(key, "weight decay skips the few biases too, and not only the norms")


def interpolation(t: Translation, key: str, name: str) -> None:
    name = {"linear": "bilinear", "cubic": "bicubic"}.get(name.lower(), name.lower())
    if name in get_args(Interpolation):
        t.set("data.interpolation", name)
    else:
        why = f"there is no filter {name!r} here"
        t.refuse(key, why, nearest="data.interpolation=bilinear", drop=None)


def random_crop(t: Translation, scale_key: str, ratio_key: str) -> None:
    t.set("data.augment.crop", "random_resized")
    t.set("data.augment.crop_area", t.numbers(scale_key, 0.08, 1.0))
    t.expect(ratio_key, [0.75, 1.333], "a random crop's proportions are fixed here")


def colour_jitter(t: Translation, key: str, amounts: Sequence[float], hue: float) -> None:
    """`amounts` are those of brightness, contrast and saturation."""
    if len(set(amounts)) > 1:
        why = "brightness, contrast and saturation share one amount here"
        t.refuse(key, why, nearest=f"data.augment.jitter={max(amounts):g}")
    else:
        t.set("data.augment.jitter", amounts[0])
    if hue:
        t.set("data.augment.hue", hue)


def refuse_policy(t: Translation, key: str, policy: str) -> None:
    """timm's RandAugment skips half of its operations, so half as many come nearest to it."""
    count, magnitude, why = 2, "5", f"{policy} does not exist here"
    if policy.startswith("rand"):
        options = dict(re.findall(r"-([a-z]+)(\d{1,4})", policy))
        count, magnitude = max(1, int(options.get("n", 2)) // 2), options.get("m", "10")
        why = f"{policy} skips operations at random and varies their strength, unlike ours"
    nearest = f"data.augment.rand_augment={count} data.augment.rand_augment_magnitude={magnitude}"
    t.refuse(key, why, nearest=nearest)


def erasing(t: Translation, key: str, probability: float, *, as_ours: bool, noise: bool) -> None:
    if not as_ours:
        why = "an erased box has 2% to a third of the area here, and proportions up to 3.3"
        t.refuse(key, why, nearest=f"data.augment.erase={probability:g}")
        return
    t.set("data.augment.erase", probability)
    if not noise:
        t.differs(key, "the box is filled with noise, not with a constant")


def mixing(t: Translation, key: str, alphas: Mapping[str, float], *, always: bool) -> None:
    """`always` says that every batch is mixed, by each method equally often."""
    settings = {f"data.augment.{name}": alpha for name, alpha in alphas.items() if alpha}
    if settings and not always:
        why = "every image is mixed here, by mixup and CutMix equally often"
        t.refuse(key, why, nearest=" ".join(f"{name}={x:g}" for name, x in settings.items()))
    elif settings:
        for name, alpha in settings.items():
            t.set(name, alpha)
        t.differs(key, "the mixing is drawn for each image, not once for a batch")


def moving_average(t: Translation, key: str, decay: float) -> None:
    t.set("train.ema", decay)
    t.differs(key, "the decay rises as (1 + step) / (10 + step), and only the average is validated")


def last_batch(t: Translation, key: str, default: bool) -> None:
    if not t.truth(key, default) and t.trains:
        t.differs(key, "each epoch drops its last short batch")
