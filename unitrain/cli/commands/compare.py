"""`compare`: show that two sides agree, or name the first node where they do not."""

import dataclasses
import logging
import os
from collections.abc import Collection
from pathlib import Path

from unitrain.backend import Device
from unitrain.backend.registry import choose_backend
from unitrain.cli.assembly import Assembly, assemble
from unitrain.cli.sources import require_run_folder
from unitrain.config.loading import ResolvedConfig
from unitrain.config.schema import Config
from unitrain.errors import ConfigError
from unitrain.models.config import LoraConfig
from unitrain.parity import ComparisonReport, compare, compare_recording, record
from unitrain.parity.comparison import choose_sides
from unitrain.parity.sides import Export, Recorded
from unitrain.tasks.registry import SETTINGS
from unitrain.train import TrainConfig
from unitrain.utils.files import require_writable
from unitrain.utils.terminal import show

log = logging.getLogger(__name__)

# What a recording settles by itself.
_RECORDED = ("run", "model", "data", "task", *SETTINGS, "optimizer", "seed", "compare")
# What changes a training's step, and not the plain one that is compared.
_LEFT_OUT = ("amp", "accumulate", "clip_norm", "ema", "jit_level", "sync_bn", "fused", "recompute")


def run(resolved: ResolvedConfig) -> int:
    config = resolved.config
    a, settings = _side_a(config), config.compare
    outputs = _outputs(config, a)
    _warn_of_left_out(config.train, resolved.stated.get("train", ()))
    if settings.record and config.b is None:
        if outputs:
            raise ConfigError("With no b=, nothing is compared.", "Give b=, or leave output= out.")
        made = _assembled(resolved)
        record(
            *(settings.record, made.model, made.optimizer, made.train),
            task=made.task,
            side=a,
            mode=config.mode,
            seed=config.seed,
            config=settings,
        )
        show(f"Wrote {settings.record}. On the other machine, run compare with a= that file.")
        return 0
    report = _report(resolved, a, config.b)
    show(report)
    for path in outputs:
        report.save(path)
    if outputs:
        show(f"Wrote {' and '.join(map(str, outputs))}.")
    return 0 if report.agree else 1


def _warn_of_left_out(train: TrainConfig, stated: Collection[str]) -> None:
    """It is no error, since a recipe that sets them should still be open to comparison."""
    keys = [k for k in _LEFT_OUT if k in stated and getattr(train, k) != getattr(TrainConfig, k)]
    if keys:
        named = ", ".join(f"train.{key}" for key in keys)
        hint = f" Half precision is part of a side, as in b=mindspore:{train.dtype}."
        hint *= "amp" in keys
        hint += " To leave fused kernels out, add :unfused to a side." * ("fused" in keys)
        log.warning(f"compare takes plain steps, without {named}.{hint}")


def _side_a(config: Config) -> str | None:
    """backend= and device= choose side a, as they choose where every other command runs."""
    if config.backend is None and config.device == "cpu":
        return config.a
    if config.a is not None:
        raise ConfigError("a= names a side, and so do backend= and device=.", "Give only a=.")
    return f"{choose_backend(config.backend, Device.parse(config.device))}:{config.device}"


def _outputs(config: Config, a: str | None) -> list[Path]:
    if config.output is None:
        return []
    output = config.output
    require_writable("output", output)
    is_page = output.suffix.lower() in (".html", ".htm")
    paths = (
        [output.with_suffix(".json"), output] if is_page else [output, output.with_suffix(".html")]
    )
    for path in paths:
        require_writable("output", path)
    for side in map(str, filter(None, (a, config.b, config.compare.record))):
        if os.path.realpath(side) in map(os.path.realpath, paths):
            raise ConfigError(f"The report would overwrite {side}.", "Choose another output=.")
    return paths


def _report(resolved: ResolvedConfig, a: str | None, b: str | None) -> ComparisonReport:
    config = resolved.config
    sides = choose_sides(a, b, config.mode)
    for side, other in zip(sides, (b, a), strict=True):
        if isinstance(side, Recorded):
            if stated := [key for key in _RECORDED if resolved.stated.get(key) not in (None, {})]:
                raise ConfigError(
                    f"{side} is a recording, which brings its own model, data and settings.",
                    f"Leave out those of: {', '.join(stated)}.",
                )
            return compare_recording(side.path, other, mode=config.mode)
    exports = [side for side in sides if isinstance(side, Export)]
    if exports and not (config.run or config.model.pretrained):
        raise ConfigError(
            f"{exports[0]} is taken for an export, but nothing says which weights it should have.",
            "Give the run= or the model.pretrained= that it was made from.",
        )
    made = _assembled(resolved)
    return compare(
        *(made.model, made.optimizer, made.train),
        task=made.task,
        a=a,
        b=b,
        mode=config.mode,
        seed=config.seed,
        config=config.compare,
    )


def _assembled(resolved: ResolvedConfig) -> Assembly:
    """With run=, the model starts from that run's checkpoint."""
    config = resolved.config
    if config.run is None:
        return assemble(resolved)
    require_run_folder(config.run)
    model = dataclasses.replace(config.model, pretrained=str(config.run), lora=LoraConfig())
    return assemble(resolved._replace(config=dataclasses.replace(config, model=model)))
