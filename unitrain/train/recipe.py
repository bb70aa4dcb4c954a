"""A recipe is the settings that decide a run's result, by dotted key. A resume must match it."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from unitrain.data import Batch
from unitrain.errors import CheckpointError
from unitrain.nn import Module
from unitrain.optim import Schedule

_SHOWN = 6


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
