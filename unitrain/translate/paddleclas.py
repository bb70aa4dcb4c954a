"""PaddleClas's files: the model, the loss, the optimizer and the schedule."""

import itertools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from unitrain.translate import common
from unitrain.translate.paddleclas_data import named_items, translate_data
from unitrain.translate.translation import WEIGHT_SUFFIXES, Tool, Translation, are_close

TOOL = Tool("PaddleClas", "-o {key}={value}")

# Its ViT_small_patch16_224 is another network than timm's, but its DeiTs are timm's ViTs.
_MODELS = {
    **{f"ResNet{depth}": f"resnet{depth}" for depth in (18, 34, 50, 101)},
    "MobileNetV2": "mobilenet_v2",
    "MobileNetV3_small_x1_0": "mobilenet_v3_small",
    "MobileNetV3_large_x1_0": "mobilenet_v3_large",
    "ViT_base_patch16_224": "vit_base",
    **{f"DeiT_{size}_patch16_224": f"vit_{size}" for size in ("tiny", "small", "base")},
}
_NO_EFFECT_IN_GLOBAL = (
    *("eval_during_train", "start_eval_epoch", "use_visualdl", "image_shape", "image_channel"),
    *("save_inference_dir", "to_static", "use_dali", "print_mem_info", "distributed"),
    *("pdx_model_name", "uniform_output_enabled", "export_for_fd", "hpi_config_path"),
    *("export_with_pir", "inference_model_dir", "infer_imgs", "enable_mkldnn", "log_ranks"),
)
_NO_EFFECT_IN_AMP = "scale_loss", "use_dynamic_loss_scaling", "use_fp16_test", "use_promote"
_OF_TRAINING = (
    *("Loss", "Optimizer", "AMP", "EMA", "Global.epochs", "Global.update_freq", "Global.seed"),
    *("Global.save_interval", "Global.eval_interval", "Global.print_batch_step"),
    *("Arch.drop_rate", "Arch.drop_path_rate", "Arch.dropout_prob", "Arch.lr_mult_list"),
)
_LR = "Optimizer.lr"


def translate(
    document: Mapping[str, Any], options: Mapping[str, str], command: str, typed: Mapping[str, str]
) -> Translation:
    t = Translation(TOOL, document, command, typed)
    for key, text in options.items():
        t.override(key, text)
    common.device(t, "Global.device")
    model = _model(t)
    _weights(t)
    translate_data(t)
    if t.augments:
        t.carry("Global.seed", "seed")
    if t.trains:
        _training(t, model)
        _loss(t)
        _optimizer(t, model)
    else:
        t.ignore(*_OF_TRAINING)
    if command == "predict":
        t.carry("Infer.infer_imgs", "input")
        t.carry("Infer.PostProcess.topk", "top_k")
    t.expect("Global.eval_mode", "classification", "only classifiers are translated")
    t.expect("Global.use_multilabel", False, "several labels need data=table")
    for name, key in named_items(t, "Metric.Eval"):
        if name not in ("TopkAcc", "Topk"):
            t.refuse(key.rpartition(".")[0], f"the best model is chosen by top-1, not by {name}")
    t.ignore(*(f"Global.{key}" for key in _NO_EFFECT_IN_GLOBAL), "Loss.Eval", "Metric", "Infer")
    t.ignore("profiler_options")
    for key in ("Slim", "MLDecoder"):
        if t.has(key):
            t.refuse(key, "there is nothing like it here")
    return t


def _model(t: Translation) -> str | None:
    model = common.model(t, "Arch.name", _MODELS)
    for key in ("Global.class_num", "Arch.class_num"):
        t.carry(key, "model.num_classes")
    t.expect("Arch.input_image_channel", 3, "images are not padded to more channels here")
    t.ignore("Arch.data_format", "Arch.infer_add_softmax")
    if model == "mobilenet_v2" and t.trains:
        t.differs("Arch.name", "our MobileNetV2 has the usual dropout of 0.2, and theirs has none")
    if model is None:
        # The other keys are the arguments of a network that will not be built.
        for key in t.children("Arch"):
            if key not in ("Arch.pretrained", "Arch.use_sync_bn"):
                t.give_way(key)
    if t.truth("Arch.use_sync_bn") and t.trains:
        t.set("train.sync_bn", True)
    return model


def _weights(t: Translation) -> None:
    path = ""
    for key in ("Arch.pretrained", "Global.pretrained_model"):
        text = t.text(key)
        if text.lower().startswith(("http://", "https://")) or text.lower() == "true":
            common.refuse_download(t, key, "null")
        elif text and text.lower() != "false":
            # PaddleClas adds the suffix itself. A folder is one of our runs.
            is_whole = text.endswith(WEIGHT_SUFFIXES) or Path(text).is_dir()
            path = text if is_whole else f"{text}.pdparams"
    t.ignore("Arch.use_ssld")
    if checkpoint := t.text("Global.checkpoints"):
        why = "only unitrain's own runs resume, by the same command again"
        nearest = f"model.pretrained={checkpoint}.pdparams, to start from its weights"
        t.refuse("Global.checkpoints", why, nearest=nearest)
    common.weights_and_out(t, path, t.text("Global.output_dir"))


def _training(t: Translation, model: str | None) -> None:
    t.set("train.epochs", t.count("Global.epochs"))
    t.carry("Global.eval_interval", "train.validate_every")
    t.carry("Global.print_batch_step", "train.log_every")
    if t.number("Global.save_interval", 0) > 0:
        t.carry("Global.save_interval", "checkpoint.every_epochs")
    if model:
        t.expect("Arch.drop_rate", 0, "a shipped model's dropout is fixed")
        t.expect("Arch.dropout_prob", 0.2, "a shipped model's dropout is fixed")
        t.expect("Arch.drop_path_rate", 0, "the shipped models have no stochastic depth")
        if set(t.numbers("Arch.lr_mult_list", 1)) != {1}:
            why = "stages have no learning rates of their own here"
            t.refuse("Arch.lr_mult_list", why, nearest="optimizer.lr_scales={PATTERN:FACTOR}")
    if t.has("EMA"):
        common.moving_average(t, "EMA", t.number("EMA.decay", 0.9999))
    if t.has("AMP") and t.truth("AMP.use_amp", True):
        level = t.text("AMP.level", "O2" if t.truth("AMP.use_pure_fp16") else "O1")
        t.set("train.amp", level.upper())
        t.carry("AMP.dtype", "train.dtype")
        t.ignore(*(f"AMP.{key}" for key in _NO_EFFECT_IN_AMP))
    else:
        t.ignore("AMP")


def _loss(t: Translation) -> None:
    for place, (name, key) in enumerate(named_items(t, "Loss.Train")):
        if place or name not in ("CELoss", "MixCELoss"):
            why = f"a classifier's loss is one cross entropy here, without {name}"
            t.refuse(key.rpartition(".")[0], why)
            continue
        t.expect(f"{key}.weight", 1, "the loss has no factor here")
        if 0 < (epsilon := t.number(f"{key}.epsilon", 0)) < 1:
            t.set("train.label_smoothing", epsilon)


def _optimizer(t: Translation, model: str | None) -> None:
    if t.has("Optimizer.0") or not t.has("Optimizer"):
        why = "exactly one optimizer is needed"
        t.refuse("Optimizer", why, nearest="optimizer=momentum", drop=None)
        return
    name = t.text("Optimizer.name")
    is_known = name in ("SGD", "Momentum", "Adam", "AdamW")
    if is_known:
        t.set("optimizer", name.lower())
    else:
        why = f"there is no {name or 'optimizer without a name'} here"
        t.refuse("Optimizer.name", why, nearest="optimizer=adamw", drop=None)
    if t.has("Optimizer.clip_norm"):
        why = "it clips each tensor by itself, and ours clips their joint norm"
        nearest = f"train.clip_norm={t.number('Optimizer.clip_norm'):g}"
        t.refuse("Optimizer.clip_norm", why, nearest=nearest)
    t.set("optimizer.lr", _schedule(t), by_flag=t.is_overridden(f"{_LR}.learning_rate"))
    if not is_known or t.is_typed("optimizer"):
        t.give_way("Optimizer")
        return
    if name == "Momentum":
        t.set("optimizer.momentum", t.number("Optimizer.momentum"))
        t.set("optimizer.nesterov", t.truth("Optimizer.use_nesterov"))
    elif name != "SGD":
        betas = t.number("Optimizer.beta1", 0.9), t.number("Optimizer.beta2", 0.999)
        t.set("optimizer.betas", betas)
        t.set("optimizer.eps", t.number("Optimizer.epsilon", 1e-8))
    _weight_decay(t, name, model or "")
    t.ignore("Optimizer.multi_precision", "Optimizer.lazy_mode", "Optimizer.momentum")


def _weight_decay(t: Translation, optimizer: str, model: str) -> None:
    if t.has("Optimizer.regularizer"):
        t.expect("Optimizer.regularizer.name", "L2", "weight decay is L2 here")
        decay = t.number("Optimizer.regularizer.coeff", 0)
        t.ignore("Optimizer.weight_decay")
    else:
        decay = t.number("Optimizer.weight_decay", 0)
    t.set("optimizer.weight_decay", decay)
    skips_vectors = t.truth("Optimizer.one_dim_param_no_weight_decay")
    names = set(t.text(key := "Optimizer.no_weight_decay_name").split())
    if skips_vectors:
        t.set("optimizer.decay_vectors", False)
    elif decay and optimizer != "AdamW" and model.startswith("mobilenet_v3"):
        # That network gives its norms a regularizer of their own, of 0.
        common.skip_decay_of_norms(t, "Optimizer.regularizer")
    if names - {"bn", "norm", "bias", ".bias"} or (names and not skips_vectors):
        why = "weight decay cannot skip parameters by name here, only all norms and biases"
        t.refuse(key, why, nearest="optimizer.decay_vectors=false")


def _schedule(t: Translation) -> float:
    """Return the learning rate."""
    name, epochs = t.text(f"{_LR}.name", "Constant"), t.count("Global.epochs")
    rate = _piecewise_rate(t) if name == "Piecewise" else t.positive(f"{_LR}.learning_rate", 0.1)
    warmup = min(t.number(f"{_LR}.warmup_epoch", 0), epochs)
    if t.is_typed("schedule") or not _curve(t, name, rate, warmup):
        why = f"there is no schedule like this {name} here"
        nearest = "schedule=plateau" if name == "ReduceOnPlateau" else "schedule=cosine"
        t.refuse(f"{_LR}.name", why, nearest=nearest, drop=None)
        t.give_way(_LR)
        return rate
    if name != "Piecewise" and not t.has(key := f"{_LR}.learning_rate"):
        t.refuse(key, "it is missing", nearest="optimizer.lr=RATE", drop=None)
    t.expect(f"{_LR}.last_epoch", -1, "a schedule starts at its beginning here")
    if warmup or name in ("Cosine", "Linear"):
        t.expect(f"{_LR}.by_epoch", False, "the learning rate changes with every step here")
    start = f"{_LR}.warmup_start_lr"
    common.warm_up(t, warmup, start, t.number(start, 0) / rate)
    # Each of its schedules passes over the arguments of the others.
    others = "by_epoch", "decay_epochs", "values", "eta_min", "gamma", "step_size", "milestones"
    t.ignore(*(f"{_LR}.{key}" for key in others))
    return rate


def _curve(t: Translation, name: str, rate: float, warmup: float) -> bool:
    if name == "Cosine":
        t.set("schedule", "cosine")
        t.set("schedule.final", t.number(f"{_LR}.eta_min", 0) / rate)
    elif name == "Linear" and t.number(f"{_LR}.power", 1) == 1 and not t.truth(f"{_LR}.cycle"):
        t.set("schedule", "linear")
        t.set("schedule.final", t.number(f"{_LR}.end_lr", 0) / rate)
    elif name == "Step":
        every = t.count(f"{_LR}.step_size")
        milestones = range(every, max(t.count("Global.epochs"), every + 1), every)
        common.drops(t, milestones, t.number(f"{_LR}.gamma"), warmup)
    elif name == "MultiStepDecay":
        common.drops(t, t.numbers(f"{_LR}.milestones"), t.number(f"{_LR}.gamma", 0.1), warmup)
    elif name == "Piecewise":
        values = [t.positive(key) for key in t.children(f"{_LR}.values")]
        ratios = [after / before for before, after in itertools.pairwise(values)]
        boundaries = t.numbers(f"{_LR}.decay_epochs")
        if not ratios or not are_close(ratios, ratios[:1] * len(boundaries), 1e-4):
            return False
        common.drops(t, boundaries, ratios[0], warmup)
    elif name in ("Constant", "ConstLR"):
        t.set("schedule", "constant")
    else:
        return False
    return True


def _piecewise_rate(t: Translation) -> float:
    """Older releases pass over `learning_rate`, and newer ones over `values`."""
    key, values = f"{_LR}.learning_rate", f"{_LR}.values"
    first = t.positive(f"{values}.0")
    rate = t.positive(key, first)
    if rate == first or (t.is_overridden(values) and not t.is_overridden(key)):
        return first
    if t.is_overridden(key) and not t.is_overridden(values):
        t.differs(values, f"they are scaled to start at the learning_rate, {rate:g}")
    else:
        why = f"it is {rate:g} while the values start at {first:g}, and releases differ on that"
        t.refuse(key, why, nearest=f"optimizer.lr={rate:g}")
    return rate
