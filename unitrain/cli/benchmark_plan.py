"""What a benchmark is to train: its sides and its recipe, all checked before the first run."""

import dataclasses
import hashlib
import itertools
import os
import threading
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from unitrain.backend import Device, load_backend, providers
from unitrain.backend.registry import choose_backend
from unitrain.cli.arguments import Arguments
from unitrain.cli.assembly import Assembly, assemble, callbacks_of
from unitrain.cli.launch import checked_launch
from unitrain.cli.preflight import require_trainable
from unitrain.cloud.staging import Staging
from unitrain.config.checking import nearest
from unitrain.config.fields import all_keys, key_of
from unitrain.config.loading import ResolvedConfig, load_config, to_settings
from unitrain.config.schema import Config
from unitrain.data import Loader
from unitrain.distributed.placement import Placement
from unitrain.engine.recipe import batch_digest, flatten, recipe_of
from unitrain.errors import BackendError, ConfigError
from unitrain.parity.sides import ROUNDING, Live, counterpart, parse_side
from unitrain.utils.processes import FreshProcess, ProcessDiedError

_Result = TypeVar("_Result")

_SET_FOR_EACH_RUN = "sides", "seeds", "benchmark", "seed", "out", "backend", "device", "mode"
# A single run may change these on the way, but they decide which validation is the last.
_ENDING = "train.patience", "train.validate_every", "train.validate_every_steps"
_LOADING = "data.workers", "data.cache", "data.on_error"
_WITHOUT_EFFECT = "train.stop_after", "train.log_every"
_DIGESTED_BATCHES = 8


class Side(NamedTuple):
    name: str
    words: list[str]
    """The settings of its runs, but for seed and out."""
    config: Config


def sides_of(resolved: ResolvedConfig, arguments: Arguments) -> list[Side]:
    config = resolved.config
    if config.nodes > 1 or Placement.from_environment().world > 1:
        raise ConfigError(
            "A benchmark starts its own runs, on one host.",
            "Start it once, with devices=N, and without nodes= or a launcher.",
        )
    sides = [_side(name, resolved, arguments) for name in _names(config, arguments)]
    names = [side.name for side in sides]
    if twice := [name for name in names if names.count(name) > 1]:
        raise ConfigError(f"sides= has {twice[0]} twice.", "Name it once; seeds= repeats its runs.")
    return sides


def _names(config: Config, arguments: Arguments) -> tuple[str, ...]:
    if config.sides:
        if {"backend", "device"} & set(map(key_of, arguments.words)):
            raise ConfigError("sides= names sides, and so do backend= and device=.", "Give one.")
        return config.sides
    if config.backend or config.device != "cpu":
        return (f"{choose_backend(config.backend, Device.parse(config.device))}:{config.device}",)
    first = counterpart(None, config.mode)
    try:
        return str(first), str(counterpart(first, config.mode))
    except BackendError:
        raise ConfigError(
            f"Only {first.backend} is installed, so the sides must be named.",
            f"Write sides=[{first.backend}], with any cards after it as BACKEND:DEVICE.",
        ) from None


def _side(name: str, resolved: ResolvedConfig, arguments: Arguments) -> Side:
    backend, *parts = name.lower().split(":")
    if backend not in providers():
        guess = nearest(backend, providers())
        hint = f"Did you mean {guess}?" if guess else "`benchmark join` takes finished benchmarks."
        raise ConfigError(
            f"sides= has {name!r}, which names no backend. {hint}",
            f"Give {' or '.join(providers())}, as BACKEND[:DEVICE][:MODE][:PRECISION].",
        )
    side, train = parse_side("sides", name, resolved.config.mode), resolved.config.train
    assert isinstance(side, Live)
    if train.amp != "O0" and not ROUNDING.keys() & parts:
        side = dataclasses.replace(side, precision=train.dtype)
    own = {"backend": side.backend, "device": side.device, "mode": side.mode, "train.amp": "O0"}
    if side.precision != "float32":
        own |= {"train.amp": max(train.amp, "O1"), "train.dtype": side.precision}
    own |= {} if side.fused else {"train.fused": "false"}
    # In a cloud job, a training that is not told takes all cards and hosts.
    own |= {key: "1" for key in ("devices", "nodes") if key not in resolved.stated}
    own["monitor.measure"] = "true"
    if resolved.config.monitor.histograms_every is None:
        # A histogram waits for the card outside the timed steps, which would flatter its speed.
        own["monitor.histograms_every"] = "0"
    dropped = {*_SET_FOR_EACH_RUN, "train.dtype"}
    words = [w for w in arguments.words if not {key_of(w), key_of(w).split(".")[0]} & dropped]
    words += [f"{key}={value}" for key, value in own.items()]
    config = load_config(words, arguments.config_dir, arguments.config_name).config
    require_trainable(config, arguments, 1)
    return Side(str(side).replace(":cpu", ""), words, config)


def require_usable(side: Side) -> None:
    """A missing card must not show only after another side has trained for hours."""
    config = side.config
    if config.device != "cpu" or (config.train.amp, config.train.jit_level) != ("O0", "O0"):
        failure = f"The side {side.name} does not start."
        try:
            _in_fresh_process(failure, _open, side)
        except BackendError as error:
            raise BackendError(f"{failure} {error.cause}", error.remedy) from None


def _open(side: Side) -> None:
    config, device = side.config, Device.parse(side.config.device)
    if config.devices != 1 and device.kind != "cpu":
        device = Device(device.kind, max(checked_launch(config, device).cards))
    backend = load_backend(config.backend, device)
    if config.mode == "graph":
        backend.graph.set_jit_level(config.train.jit_level)
    if config.train.amp != "O0" and config.train.dtype not in backend.half_precisions:
        raise ConfigError(
            f"{backend.name} on {config.device} cannot compute in {config.train.dtype}.",
            f"Write that side as {backend.name}:{config.device}:float32.",
        )


def shared_recipe(resolved: ResolvedConfig) -> dict[str, Any]:
    """Return what every side must share. This also unpacks the data, so no run is timed on that."""
    # The seed may decide the split, and benchmarks with other seeds have the same data.
    with Staging(dataclasses.replace(resolved.config, out=None, seed=0), Placement()) as staging:
        resolved = resolved._replace(config=staging.localise(with_data=True))
        return _in_fresh_process("The model or the data cannot be built.", _recipe, resolved)


def _recipe(resolved: ResolvedConfig) -> dict[str, Any]:
    config, made = resolved.config, assemble(resolved)
    callbacks_of(resolved)
    if made.val is None or not len(made.val):
        raise ConfigError(
            "The data has no validation set, so there is no accuracy to judge.",
            "Return a tuple (train, val) from data._target_.",
        )
    settings = to_settings(config)
    recipe = recipe_of(settings, made.model, made.task, config.data.batch_size)
    # A task describes itself by what it measured on the data, which may round differently.
    recipe = {k: x for k, x in recipe.items() if k != "seed" and not k.startswith("task.")}
    sections = {key: settings[key] for key in ("model", "task", "callbacks", *config.task_settings)}
    origin = dict(made.origin)
    if source := origin.pop("data source", None):
        kept = {key: value for key, value in flatten(source).items() if not _is_path(value)}
        origin["data"] = {**kept, "content": _data_digest(made, config.data.batch_size)}
    ending = {key: value for key, value in flatten(settings).items() if key in _ENDING}
    return recipe | ending | flatten(sections) | flatten(origin)


def _is_path(value: object) -> bool:
    # `Path.exists` raises for a text that is too long to be a name.
    return isinstance(value, str) and os.path.lexists(os.path.expanduser(value))  # noqa: PTH111


def _data_digest(made: Assembly, batch_size: int) -> str:
    assert made.val is not None
    train, val = (Loader(x, batch_size, collate=made.task.collate) for x in (made.train, made.val))
    batches = itertools.chain(
        train.train_batches(0, min(max(len(made.train) // batch_size, 1), _DIGESTED_BATCHES)),
        (batch for batch, _ in itertools.islice(val.eval_batches(), _DIGESTED_BATCHES)),
    )
    parts = len(made.train), len(made.val), *map(batch_digest, batches)
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def setup_of(side: Side, recipe: dict[str, Any]) -> dict[str, Any]:
    """Return the settings that may differ between sides, where they are not the defaults."""
    settings = flatten(to_settings(side.config))
    # The side's name has the precision.
    free = settings.keys() - {*recipe, *_WITHOUT_EFFECT, "train.dtype"}
    keys = [k for k in settings if k in free and (k.startswith("train.") or k in _LOADING)]
    return {k: settings[k] for k in ("devices", *keys) if settings[k] != all_keys()[k].default}


def _in_fresh_process(failure: str, function: Callable[[Any], _Result], argument: Any) -> _Result:
    """This process loads no framework, so it holds no card and no memory while the runs train."""
    try:
        # A download may take longer than any patience.
        with FreshProcess(threading.TIMEOUT_MAX) as process:
            return process.call(function, argument)
    except ProcessDiedError as error:
        raise ConfigError(error.explained(failure), "Mend what is named above.") from None
