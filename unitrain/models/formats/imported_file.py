"""The files of `unitrain import`: safetensors that carry their classes and preprocessing."""

import dataclasses
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from unitrain import interop
from unitrain.data.images.preprocessing import Preprocessing
from unitrain.data.text import Tokenizer
from unitrain.errors import CheckpointError, ConfigError
from unitrain.models.formats.renaming import State
from unitrain.models.formats.safetensors_file import read_safetensors
from unitrain.models.import_info import ImportInfo
from unitrain.nn import Module
from unitrain.utils.tensor_files import read_metadata, write_tensors

_KEY = "unitrain.pretrained"


class Content(NamedTuple):
    state: State
    """Without a head that has not been trained, which each run draws from its own seed."""
    classes: tuple[str, ...] | None
    preprocessing: Preprocessing | None
    imported: ImportInfo | None
    """None for a shipped model."""
    tokenizer: Tokenizer | None


def write_file(
    path: Path,
    model: Module,
    classes: Sequence[str],
    preprocessing: Preprocessing | None,
    tokenizer: Tokenizer | None = None,
) -> None:
    notes: dict[str, Any] = {
        "classes": list(classes),
        "preprocessing": preprocessing and preprocessing.to_json(),
    }
    if tokenizer:
        notes["tokenizer"] = dict(tokenizer.files)
    if isinstance(model, interop.ImportedModule):
        model.metadata[_KEY] = notes
        model.save(path)
    else:
        state = {name: v.lazy() for name, v in model.variables().items() if v.is_set}
        write_tensors(path, state, {_KEY: json.dumps(notes)})


def is_such_file(path: Path) -> bool:
    """A file that `ImportedModule.save` wrote counts too."""
    return interop.is_imported(path) or _KEY in read_metadata(path)


def read_file(path: Path) -> Content:
    try:
        if not interop.is_imported(path):
            return _content(read_safetensors(path), json.loads(read_metadata(path)[_KEY]), None)
        model = interop.load_imported(path)
        info = ImportInfo.of(model.metadata) or ImportInfo()
        info = dataclasses.replace(info, file=str(path.absolute()))
        return _content(model.state(), model.metadata.get(_KEY, {}), info)
    except (ConfigError, LookupError, TypeError, ValueError, AttributeError) as error:
        raise CheckpointError(
            f"The metadata of {path} is not as `unitrain import` writes it: {error!r}.",
            "Import the model again, with this version of unitrain.",
        ) from error


def _content(state: State, notes: dict[str, Any], info: ImportInfo | None) -> Content:
    fields = notes.get("preprocessing")
    untrained = info.head if info and info.head_is_new else ()
    return Content(
        {name: x for name, x in state.items() if name not in untrained},
        tuple(notes.get("classes", ())) or None,
        Preprocessing.from_json(fields) if fields else None,
        info,
        Tokenizer(notes["tokenizer"]) if "tokenizer" in notes else None,
    )
