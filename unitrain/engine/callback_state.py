"""Callbacks' state in checkpoints: JSON and arrays, so that loading it runs no code."""

import json
import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from unitrain.distributed.group import Group
from unitrain.engine.callbacks import Callback, RunState
from unitrain.engine.checkpoint import Checkpoint
from unitrain.errors import CheckpointError, ConfigError
from unitrain.ops.spec import Array

log = logging.getLogger(__name__)

_DEEPEST = 32


class Packed(NamedTuple):
    layout: Any
    """JSON. Each dict, tuple and array is an object of one key, which says what it was."""
    arrays: dict[str, Array]


class CallbackStates(Callback):
    """Saves and restores the callbacks that have a `state_dict`. It is the last to be called."""

    def __init__(self, callbacks: Sequence[Callback], group: Group, strict: bool) -> None:
        self._group, self._strict = group, strict
        self._callbacks: dict[str, Callback] = {}
        self._restored: dict[str, Packed] = {}
        self._fault: Exception | None = None
        seen = Counter[str]()
        # Those of every rank come first, so that they have the same names on all.
        for callback in sorted(filter(_has_state, callbacks), key=lambda x: not x.every_rank):
            seen[name := type(callback).__name__] += 1
            self._callbacks[name if seen[name] == 1 else f"{name} #{seen[name]}"] = callback

    def restore(self, checkpoint: Checkpoint | None) -> None:
        """Only rank 0 has the checkpoint. A callback on every rank gets rank 0's state."""
        group = self._group
        if (layouts := group.broadcast(checkpoint and checkpoint.callbacks)) is None:
            return
        arrays = checkpoint.callback_arrays if checkpoint else {}
        arrays = group.broadcast_arrays(arrays) if layouts and group.world > 1 else arrays
        if group.rank == 0:
            for name in sorted(layouts.keys() - self._callbacks.keys()):
                self._mismatch(f"The checkpoint has the state of a callback {name}, which is gone.")
            for name in sorted(self._callbacks.keys() - layouts.keys()):
                log.warning("The checkpoint has no state of %s, so that starts afresh.", name)
        for name, callback in self._callbacks.items():
            if name in layouts:
                state = _unpack(layouts[name], arrays)
                self._restored[name] = pack(name, _unpack(layouts[name], arrays))
                try:
                    callback.load_state_dict(state)
                except Exception as error:
                    del self._restored[name]
                    cause = f"{type(error).__name__}: {error}"
                    self._mismatch(f"{name} does not take its state from the checkpoint ({cause}).")

    def _mismatch(self, cause: str) -> None:
        if self._strict:
            raise CheckpointError(
                cause,
                "Resume with the callback as it was, or drop its state with "
                "checkpoint.strict_callbacks=false.",
            )
        log.warning("%s That state is dropped.", cause)

    def on_start(self, run: RunState) -> None:
        for name, callback in self._callbacks.items() if run.rank == 0 else ():
            now = pack(name, callback.state_dict())
            if name in self._restored and not _is_same(now, self._restored.pop(name)):
                log.warning(
                    f"{name} does not have the state that was restored. If its on_start sets it "
                    "anew, move that to __init__."
                )

    def snapshot(self) -> Packed:
        """A state that cannot be stored is left out, so that the weights are saved all the same."""
        layouts, arrays = {}, {}
        for name, callback in self._callbacks.items():
            try:
                layouts[name], own = pack(name, callback.state_dict())
                arrays.update(own)
            except Exception as error:
                self._fault = error
        return Packed(layouts, arrays)

    def on_save(self, run: RunState, checkpoint: Path) -> None:
        if self._fault:
            raise self._fault


def _has_state(callback: Callback) -> bool:
    kind = type(callback)
    saves = kind.state_dict is not Callback.state_dict
    if saves != (kind.load_state_dict is not Callback.load_state_dict):
        raise ConfigError(
            f"{kind.__name__} has only one of state_dict and load_state_dict.", "Write both."
        )
    return saves


def pack(owner: str, state: object) -> Packed:
    arrays: dict[str, Array] = {}

    def layout(value: object, path: str, depth: int) -> Any:
        if depth > _DEEPEST:
            raise _unstorable(owner, "", f"nested more than {_DEEPEST} deep, or holds itself")
        if isinstance(value, np.ndarray | np.generic) and _is_numeric(value):
            arrays[key := f"{owner}/{len(arrays)}"] = np.asarray(value)
            return {"array" if isinstance(value, np.ndarray) else "scalar": key}
        if value is None or type(value) in (bool, int, float, str, np.str_):
            return value
        if isinstance(value, list | tuple):
            items = [layout(x, f"{path}[{n}]", depth + 1) for n, x in enumerate(value)]
            return items if isinstance(value, list) else {"tuple": items}
        if isinstance(value, Mapping):
            pairs = [
                [layout(part, f"{path}[{key!r}]", depth + 1) for part in (key, x)]
                for key, x in value.items()
            ]
            return {"dict": pairs}
        kind = f"an array of {value.dtype}" if isinstance(value, np.ndarray) else None
        raise _unstorable(owner, path, kind or f"a {type(value).__name__}")

    return Packed(layout(state, "", 0), arrays)


def _is_numeric(value: Array | np.generic) -> bool:
    dtype = value.dtype
    is_plain = dtype.kind in "biuf" and dtype.itemsize <= 8 and dtype.isnative
    return is_plain and not isinstance(value, np.ma.MaskedArray)


def _unstorable(owner: str, path: str, found: str) -> ConfigError:
    return ConfigError(
        f"{owner}.state_dict(){path} is {found}, which a checkpoint cannot hold.",
        "Return numbers, text, None and NumPy arrays of numbers, in dicts, lists and tuples.",
    )


def _unpack(layout: Any, arrays: Mapping[str, Any]) -> Any:
    match layout:
        case {"array": key}:
            return np.array(arrays[key])
        case {"scalar": key}:
            return np.asarray(arrays[key])[()]
        case {"tuple": items}:
            return tuple(_unpack(items, arrays))
        case {"dict": pairs}:
            return dict(_unpack(pairs, arrays))
        case list():
            return [_unpack(item, arrays) for item in layout]
    return layout


def _is_same(one: Packed, other: Packed) -> bool:
    # As text and as bytes, since NaN is not equal to itself.
    return json.dumps(one.layout) == json.dumps(other.layout) and all(
        array.tobytes() == other.arrays[key].tobytes() for key, array in one.arrays.items()
    )
