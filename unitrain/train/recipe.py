"""A recipe is the settings that decide a run's result, by dotted key. A resume must match it."""

import dataclasses
import hashlib
import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from unitrain.data import Batch
from unitrain.errors import CheckpointError
from unitrain.nn import Module

_SHOWN = 6


def settings_of(part: object) -> dict[str, Any]:
    """Describe an optimizer or a schedule by its name and, if it is a dataclass, its fields."""
    name = getattr(part, "__name__", type(part).__name__).lower()
    fields = dataclasses.fields(part) if dataclasses.is_dataclass(part) else ()
    return {"name": name, **{field.name: getattr(part, field.name) for field in fields}}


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
            flat[f"{prefix}{key}"] = json.loads(json.dumps(value, default=str))
    return flat


def require_same_recipe(run: Path, old: Mapping[str, Any], new: Mapping[str, Any]) -> None:
    changes = [
        f"  {key}: {_brief(old.get(key))} there, {_brief(new.get(key))} now"
        for key in {**old, **new}
        if old.get(key) != new.get(key)
    ]
    if changes:
        more = [f"  and {len(changes) - _SHOWN} more"] if len(changes) > _SHOWN else []
        raise CheckpointError(
            "\n".join([f"{run} holds a run with other settings:", *changes[:_SHOWN], *more]),
            "Restore them to resume it, or choose another out=. "
            f"To start from its weights, add model.pretrained={run}.",
        )


def _brief(value: object) -> str:
    text = "unset" if value is None else str(value)
    return text if len(text) <= 40 else f"{text[:37]}..."
