"""A recipe is the settings that decide a run's result, by dotted key. A resume must match it."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from unitrain.data import Batch
from unitrain.distributed.group import Group
from unitrain.errors import CheckpointError, ConfigError
from unitrain.nn import Module
from unitrain.optim import Schedule
from unitrain.tasks import Task

FIRST_BATCH = "first batch"
STREAM_START = "start of the stream"
STRUCTURE = "model.structure"
_SHOWN = 6
_LONGEST_TEXT = 200
_FREE_TO_CHANGE = {
    *("stop_after", "log_every", "validate_every", "validate_every_steps", "patience"),
    *("detect_anomaly", "profile", "sanity"),
    # These suit a run to its hardware, which may change.
    *("deterministic", "amp", "dtype", "jit_level", "prefetch", "sync_bn", "fused", "recompute"),
}


def recipe_of(
    settings: Mapping[str, Any], model: Module, task: Task, batch_size: int
) -> dict[str, Any]:
    recipe = flatten(
        {
            STRUCTURE: model_digest(model),
            "data": {"batch_size": batch_size},
            **{key: settings[key] for key in ("seed", "optimizer", "schedule")},
            "train": {k: v for k, v in settings["train"].items() if k not in _FREE_TO_CHANGE},
            "task": task.describe(),
        }
    )
    if recipe.get("train.steps"):
        recipe["train.epochs"] = None
    return _with_digests(recipe)


def _with_digests(recipe: Mapping[str, Any]) -> dict[str, Any]:
    """Replace long texts, such as a tokenizer's files, since a recipe is stored, sent and shown."""
    texts = {k: x for k, x in recipe.items() if isinstance(x, str) and len(x) > _LONGEST_TEXT}
    digests = {k: _digest([x.encode(errors="surrogatepass")]) for k, x in texts.items()}
    return {**recipe, **{key: f"text {digest}" for key, digest in digests.items()}}


def settings_of(part: object) -> dict[str, Any]:
    """Describe an optimizer or a schedule by its name and its public attributes of plain types."""
    name = getattr(part, "__name__", type(part).__name__).lower()
    plain = (int, float, str, tuple, list, dict, type(None))
    attributes = getattr(part, "__dict__", {}).items()
    return {"name": name, **{k: v for k, v in attributes if k[0] != "_" and isinstance(v, plain)}}


def schedule_samples(schedule: Schedule, steps_per_epoch: int, total_steps: int) -> list[str]:
    """A plain function has no settings, so it is known by its values at a few steps."""
    steps = sorted({(total_steps - 1) * part // 16 for part in range(17)})
    return [f"{schedule(step, steps_per_epoch, total_steps):.6g}" for step in steps]


def model_digest(model: Module) -> str:
    layers = [(path, type(module).__name__) for path, module in model.named_modules().items()]
    variables = [(name, *variable.spec) for name, variable in model.variables().items()]
    return _digest([repr((layers, variables, list(model.trainable_parameters()))).encode()])


def batch_digest(batch: Batch) -> str:
    return _digest(array.tobytes() for array in batch.values())


def _digest(chunks: Iterable[bytes]) -> str:
    return hashlib.sha256(b"".join(chunks)).hexdigest()[:16]


def flatten(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return dotted keys, with values as they will be when read back from JSON."""
    flat = {}
    for key, value in settings.items():
        if isinstance(value, Mapping):
            flat.update(flatten(value, f"{prefix}{key}."))
        else:
            is_text = type(value) is str
            flat[f"{prefix}{key}"] = (
                value if is_text else json.loads(json.dumps(value, default=str))
            )
    return flat


def is_same_recipe(old: Mapping[str, Any], new: Mapping[str, Any]) -> bool:
    return not recipe_changes(old, new, "now")


def require_same_recipe(run: Path, old: Mapping[str, Any], new: Mapping[str, Any]) -> None:
    if changes := recipe_changes(old, new, "now"):
        remedy = "Restore them to resume it, or choose another out=."
        if STREAM_START in changes:
            remedy += " An iterable must give the same samples again, so a generator must be new."
        raise CheckpointError(
            f"{run} holds a run with other settings:\n{changes}",
            f"{remedy} To start from its weights, add model.pretrained={run}.",
        )


def require_same_on_all_ranks(
    recipe: Mapping[str, Any], settings: Mapping[str, Any], group: Group
) -> None:
    """Ranks that differ would wait for each other in vain, or quietly train on other data."""
    shared = {**recipe, **flatten({key: settings[key] for key in ("mode", "train", "checkpoint")})}
    # A dataset may have random transforms of its own.
    shared.pop(f"data.{FIRST_BATCH}", None)
    shared.pop("checkpoint.base", None)
    if changes := recipe_changes(group.broadcast(shared), shared, f"on rank {group.rank}"):
        remedy = "Give every host the same command and the same data."
        if STREAM_START in changes:
            remedy += " Do not shard an iterable: each rank reads all of it, and keeps its rows."
        raise ConfigError(f"Rank 0 has other settings:\n{changes}", remedy)


def recipe_changes(old: Mapping[str, Any], new: Mapping[str, Any], where: str) -> str:
    # Runs of format 1 hold long texts whole.
    old, new = _with_digests(old), _with_digests(new)
    changes = [
        f"  {key}: {_brief(old.get(key))} there, {_brief(new.get(key))} {where}"
        for key in {**old, **new}
        if old.get(key) != new.get(key)
    ]
    more = [f"  and {len(changes) - _SHOWN} more"] if len(changes) > _SHOWN else []
    return "\n".join([*changes[:_SHOWN], *more])


def _brief(value: object) -> str:
    text = "unset" if value is None else str(value).replace("\n", " ")
    return text if len(text) <= 40 else f"{text[:37]}..."
