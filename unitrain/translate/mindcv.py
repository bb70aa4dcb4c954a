"""MindCV's flat files. A key that one leaves out has the default of MindCV's own parser."""

from collections.abc import Mapping
from typing import Any, get_args

from unitrain.models.config import IMAGENET_RESNETS, ModelName
from unitrain.translate import common
from unitrain.translate.translation import Tool, Translation, are_close

TOOL = Tool("MindCV", "--{key} {value}")

_MODELS = {
    **{name: name for name in IMAGENET_RESNETS},
    "mobilenet_v2_100": "mobilenet_v2",
    "mobilenet_v3_small_100": "mobilenet_v3_small",
    "mobilenet_v3_large_100": "mobilenet_v3_large",
    "vit_b_16_224": "vit_base",
}
# These differ only in the size at which the published weights were trained.
_ALIASES = {f"mobilenet_v2_100_{size}": "mobilenet_v2" for size in (96, 128, 160, 192, 224)}
# MindCV has fixed transforms for these: our name, the mean and the std.
_PRESETS = {
    "cifar10": ("cifar10", [0.4914, 0.4822, 0.4465], [0.2023, 0.1994, 0.201]),
    "cifar100": ("cifar100", [0.4914, 0.4822, 0.4465], [0.2023, 0.1994, 0.201]),
    "mnist": ("idx", [0.1307], [0.3081]),
}

SWITCHES = (
    *("distribute", "val_while_train", "dataset_download", "shuffle", "drop_remainder", "ema"),
    *("pretrained", "resume_opt", "dataset_sink_mode", "clip_grad", "use_nesterov", "use_ema"),
    *("filter_bias_and_bn", "lr_epoch_stair", "dynamic_loss_scale", "enable_modelarts"),
)
_NO_EFFECT = (
    *("distribute", "val_while_train", "dataset_sink_mode", "ckpt_save_policy", "val_amp_level"),
    *("loss_scale", "loss_scale_type", "dynamic_loss_scale", "drop_overflow_update"),
    *("enable_modelarts", "config", "aux_factor", "eps"),
)
_OF_PLATFORM = "data_url", "train_url", "ckpt_url", "multi_data_url"
_OF_INPUT = "interpolation", "mean", "std", "crop_pct"
_OF_ERASING = "re_prob", "re_scale", "re_ratio", "re_value", "re_max_attempts"
_OF_TRANSFORMS = "scale", "ratio", "hflip", "vflip", "color_jitter", "auto_augment", *_OF_ERASING
_OF_SAMPLING = (
    *("shuffle", "drop_remainder", "num_samples", "aug_repeats", "aug_splits"),
    *("mixup", "cutmix", "cutmix_prob", "seed"),
)
_OF_OPTIMIZER = (
    *("opt", "lr", "momentum", "use_nesterov", "weight_decay", "weight_decay_filter"),
    *("filter_bias_and_bn", "layer_decay"),
)
_OF_SCHEDULE = (
    *("scheduler", "min_lr", "warmup_epochs", "warmup_factor", "decay_epochs", "decay_rate"),
    *("multi_step_decay_milestones", "lr_epoch_stair", "num_cycles", "cycle_decay"),
)
_OF_TRAINING = (
    *("epoch_size", "loss", "reduction", "label_smoothing", "drop_rate", "drop_path_rate"),
    *("ema", "use_ema", "ema_decay", "clip_grad", "clip_value", "gradient_accumulation_steps"),
    *("amp_level", "amp_cast_list", "resume_opt", "val_interval", "log_interval"),
    *("ckpt_save_interval", "keep_checkpoint_max"),
)
FLAGS = frozenset(
    {
        *("model", "num_classes", "in_channels", "ckpt_path", "ckpt_save_dir", "mode"),
        *("dataset", "data_dir", "train_split", "val_split", "image_resize", "batch_size"),
        *("num_parallel_workers", "device_target", *SWITCHES, *_NO_EFFECT, *_OF_INPUT),
        *(*_OF_TRANSFORMS, *_OF_SAMPLING, *_OF_OPTIMIZER, *_OF_SCHEDULE, *_OF_TRAINING),
    }
)


def translate(
    document: Mapping[str, Any], flags: Mapping[str, str], command: str, typed: Mapping[str, str]
) -> Translation:
    t = Translation(TOOL, document, command, typed)
    for key, text in flags.items():
        t.override(key, text)
    common.device(t, "device_target")
    mode = t.text("mode", "0")
    t.set("mode", {"0": "graph", "1": "eager"}.get(mode, mode))
    model = _model(t)
    _data(t)
    accumulated = t.count("gradient_accumulation_steps", 1) if t.trains else 1
    common.batch(t, t.count("batch_size", 128), accumulated)
    t.carry("num_parallel_workers", "data.workers")
    if t.augments:
        _sampling(t)
    if t.trains:
        _training(t, model)
        _optimizer(t)
        _schedule(t)
    # What is left of these belongs to a choice that was not made, such as another schedule.
    t.ignore(*_OF_INPUT, *_OF_TRANSFORMS, *_OF_SAMPLING, *_OF_OPTIMIZER, *_OF_SCHEDULE)
    t.ignore(*_OF_TRAINING, *_NO_EFFECT, *_OF_PLATFORM, "dataset_download")
    return t


def _model(t: Translation) -> str | None:
    name = t.text("model")
    own = {each: each for each in get_args(ModelName) if t.is_overridden("model")}
    others = {other: ours for other, ours in (_ALIASES | own).items() if other == name}
    model = common.model(t, "model", _MODELS | others)
    t.carry("num_classes", "model.num_classes")
    weights = t.text("ckpt_path")
    if t.truth("pretrained") and not weights:
        common.refuse_download(t, "pretrained", "false")
    common.weights_and_out(t, weights, t.text("ckpt_save_dir"))
    if model in IMAGENET_RESNETS and t.trains and not weights:
        t.set("model.mindcv_pooling", True)
    return model


def _data(t: Translation) -> None:
    name, size = t.text("dataset", "imagenet").lower(), t.count("image_resize", 224)
    kind = _PRESETS[name][0] if name in _PRESETS else "folder"
    t.set("data", kind)
    if kind == "folder" and name != "imagenet":
        t.refuse("dataset", f"MindCV has no transforms for {name}", drop="imagenet")
    if kind.startswith("cifar") and t.truth("dataset_download"):
        t.ignore("data_dir")
    else:
        common.data_root(t, "data_dir", t.text("data_dir"))
    for split in ("train", "val"):
        key, usual = f"{split}_split", "test" if split == "val" and name in _PRESETS else split
        if name in _PRESETS:
            t.expect(key, usual, "this dataset's splits are fixed here")
        elif t.text(key, usual) != usual:
            t.carry(key, f"data.{split}")
    t.set("data.size", size)
    t.set("data.channels", t.count("in_channels", 1 if name == "mnist" else 3))
    if name in _PRESETS:
        _preset(t, name, size)
        return
    common.interpolation(t, "interpolation", t.text("interpolation", "bilinear"))
    t.set("data.resize", "crop")
    t.set("data.crop_fraction", t.number("crop_pct", 0.875))
    for key, usual_values in (("mean", common.IMAGENET_MEAN), ("std", common.IMAGENET_STD)):
        t.set(f"data.{key}", [x / 255 for x in t.numbers(key)] or usual_values)
    if t.augments:
        _transforms(t)


def _preset(t: Translation, name: str, size: int) -> None:
    _, mean, std = _PRESETS[name]
    t.set("data.mean", mean)
    t.set("data.std", std)
    t.set("data.crop_fraction", 1)
    if name != "mnist":
        # MindCV pads the 32 pixels by 4 before it resizes them, and we pad afterwards.
        t.set("data.augment.crop", "pad")
        t.set("data.augment.crop_padding", round(size / 8))
        t.set("data.augment.flip", 0.5)


def _transforms(t: Translation) -> None:
    common.random_crop(t, "scale", "ratio")
    t.set("data.augment.flip", t.number("hflip", 0.5))
    t.expect("vflip", 0, "there is no vertical flip here")
    # The jitter is on unless the file turns it off, or names a policy, which replaces it.
    is_off = "color_jitter" in t.values and not t.has("color_jitter")
    if policy := t.text("auto_augment"):
        common.refuse_policy(t, "auto_augment", policy)
    elif not is_off:
        amounts = t.numbers("color_jitter", 0.4)
        common.colour_jitter(t, "color_jitter", amounts[:3], sum(amounts[3:]))
    if probability := t.number("re_prob", 0):
        ours = [0.02, 0.33, 0.3, 3.3]
        theirs = t.numbers("re_scale", *ours[:2]) + t.numbers("re_ratio", *ours[2:])
        noise = t.take("re_value") != [] and t.shown("re_value") == "random"
        common.erasing(t, "re_prob", probability, as_ours=are_close(theirs, ours), noise=noise)


def _sampling(t: Translation) -> None:
    t.set("seed", t.text("seed", "42"))
    t.expect("shuffle", True, "training always shuffles here")
    common.last_batch(t, "drop_remainder", True)
    if t.has("num_samples"):
        why = "a limit applies to both splits here, and is balanced over the classes"
        t.refuse("num_samples", why, nearest=f"data.limit={t.count('num_samples')}")
    if t.count("aug_repeats", 0, least=0) > 1:
        t.refuse("aug_repeats", "there is no repeated augmentation here", drop="0")
    t.expect("aug_splits", 0, "there are no augmentation splits here")
    alphas = {name: t.number(name, 0) for name in ("mixup", "cutmix")}
    if any(alphas.values()) and (probability := t.number("cutmix_prob", 1)):
        common.mixing(t, "cutmix_prob", alphas, always=probability == 1)


def _training(t: Translation, model: str | None) -> None:
    t.set("train.epochs", t.count("epoch_size", 90))
    t.expect("loss", "CE", "a classifier's loss is cross entropy here")
    t.expect("reduction", "mean", "the loss is a mean here")
    t.carry("label_smoothing", "train.label_smoothing")
    if model:
        t.expect("drop_rate", 0, "a shipped model's dropout is fixed")
        t.expect("drop_path_rate", 0, "the shipped models have no stochastic depth")
    if t.truth("ema") or t.truth("use_ema"):
        common.moving_average(t, "ema", t.number("ema_decay", 0.9999))
    if t.truth("clip_grad"):
        t.set("train.clip_norm", t.number("clip_value", 15))
    level = t.text("amp_level", "O0").upper()
    t.set("train.amp", "O2" if level == "O3" else level)
    if level == "O3":
        t.differs("amp_level", "O3 becomes O2, where weights, statistics and the loss stay float32")
    if t.has("amp_cast_list") and level in ("O1", "O2"):
        t.refuse("amp_cast_list", "the ops that run in half precision are fixed here")
    t.expect("resume_opt", False, "only unitrain's own runs resume, by the same command again")
    t.carry("val_interval", "train.validate_every")
    t.carry("log_interval", "train.log_every")
    t.carry("ckpt_save_interval", "checkpoint.every_epochs")
    t.carry("keep_checkpoint_max", "checkpoint.keep")


def _optimizer(t: Translation) -> None:
    for key, default in (("lr", 0.001), ("weight_decay", 1e-6)):
        t.set(f"optimizer.{key}", t.number(key, default), by_flag=t.is_overridden(key))
    name = t.text("opt", "adam").lower()
    if name not in ("sgd", "momentum", "nesterov", "adam", "adamw"):
        t.refuse("opt", f"there is no {name} here", nearest="optimizer=adamw", drop=None)
    has_velocity = not name.startswith("adam")
    t.set("optimizer", "momentum" if has_velocity else name)
    if has_velocity:
        t.set("optimizer.momentum", t.number("momentum", 0.9))
        # The name nesterov alone does not turn it on in MindCV either.
        t.set("optimizer.nesterov", t.truth("use_nesterov"))
    elif name == "adam" and not t.is_typed("optimizer"):
        t.expect("use_nesterov", False, "Adam has no Nesterov form here")
    if t.has("layer_decay"):
        why = "learning rates are not scaled by depth here"
        t.refuse("layer_decay", why, nearest="optimizer.lr_scales={PATTERN:FACTOR}")
    # The older key, when false, leaves it to MindSpore, which skips the norms.
    key = "weight_decay_filter"
    kind = t.text(key, "disable")
    if not t.has(key) and t.has("filter_bias_and_bn"):
        key = "filter_bias_and_bn"
        kind = "norm_and_bias" if t.truth(key) else "auto"
    if kind == "auto":
        common.skip_decay_of_norms(t, key)
    elif kind in ("disable", "norm_and_bias"):
        t.set("optimizer.decay_vectors", kind == "disable")
    else:
        raise t.mistyped(key, "disable, auto or norm_and_bias")


def _schedule(t: Translation) -> None:
    if t.is_typed("schedule"):
        t.give_way(*_OF_SCHEDULE)
        return
    name, warmup = t.text("scheduler", "cosine_decay"), t.count("warmup_epochs", 3, least=0)
    rest, final = t.count("epoch_size", 90) - warmup, t.number("min_lr", 1e-6)
    final /= t.positive("lr", 0.001)
    is_smooth = name not in ("constant", "step_decay", "multi_step_decay")
    if name in ("cosine_decay", "warmup_cosine_decay"):
        t.set("schedule", "cosine")
        t.set("schedule.final", final)
        if (epochs := t.count("decay_epochs", 100)) != rest:
            t.set("schedule.decay_epochs", epochs)
        t.expect("num_cycles", 1, "the cosine does not restart here")
    elif name == "step_decay":
        every = t.count("decay_epochs", 100)
        milestones = range(every, max(rest, every + 1), every)
        common.drops(t, milestones, t.number("decay_rate", 0.9), warmup)
    elif name == "multi_step_decay":
        given = t.numbers("multi_step_decay_milestones", 30, 60, 90)
        common.drops(t, given, t.number("decay_rate", 0.9), warmup)
    elif name == "polynomial_decay" and t.number("decay_rate", 0.9) == 1:
        t.set("schedule", "linear")
    elif name == "one_cycle" and not warmup:
        t.set("schedule", "one_cycle")
        t.set("schedule.final", final)
    elif name == "constant":
        t.set("schedule", "constant")
    else:
        why = f"there is no schedule like this {name} here"
        t.refuse("scheduler", why, nearest="schedule=cosine", drop=None)
    if is_smooth or warmup:
        t.expect("lr_epoch_stair", False, "the learning rate changes with every step here")
    common.warm_up(t, warmup, "warmup_factor", t.number("warmup_factor", 0))
