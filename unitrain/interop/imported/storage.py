"""An imported model as one safetensors file: its weights, with its programs in the header."""

import dataclasses
import json
from pathlib import Path, PurePath
from typing import Any, NamedTuple

from unitrain.errors import CheckpointError
from unitrain.interop.imported.converters import require_converters
from unitrain.interop.imported.original import Layout
from unitrain.interop.imported.program import Program, values_in
from unitrain.ops.spec import Array
from unitrain.utils.tensor_files import TensorFile, read_metadata, write_tensors
from unitrain.utils.typed_json import from_json

_HEADER_KEY = "unitrain.imported"
_FORMAT = 1


class Saved(NamedTuple):
    layout: Layout
    programs: list[Program]
    state: dict[str, Array]
    frozen: list[str]
    evaluating: list[str]
    metadata: dict[str, Any]


def write_saved(path: Path, saved: Saved) -> None:
    arrays, programs = dict(saved.state), []
    for number, program in enumerate(saved.programs):
        arrays |= {_constant_key(number, name): x for name, x in program.constants.items()}
        # The file travels, and the folders of its author should not.
        steps = [{**vars(step), "source": PurePath(step.source).name} for step in program.steps]
        inputs = list(map(vars, program.inputs))
        programs.append({**vars(program), "steps": steps, "inputs": inputs, "constants": {}})
    document = {
        "format": _FORMAT,
        "layout": vars(saved.layout),
        "programs": programs,
        "frozen": saved.frozen,
        "evaluating": saved.evaluating,
        "metadata": saved.metadata,
    }
    write_tensors(path, arrays, {_HEADER_KEY: json.dumps(document)})


def is_imported(path: str | Path) -> bool:
    """Tell a file of `ImportedModule.save` from any other path, by its header."""
    return _HEADER_KEY in read_metadata(path)


def read_saved(path: Path) -> Saved:
    remedy = "Give a whole file that ImportedModule.save or `unitrain import` wrote."
    try:
        file = TensorFile(path)
        if _HEADER_KEY not in file.metadata:
            raise CheckpointError(f"{path} holds weights, but no imported model.", remedy)
        document = json.loads(file.metadata[_HEADER_KEY])
        if document["format"] > _FORMAT:
            raise CheckpointError(
                f"{path} has format {document['format']}, and this unitrain reads {_FORMAT}.",
                "Upgrade unitrain.",
            )
        saved = _parsed(document, file.arrays())
    except (OSError, KeyError, TypeError, ValueError) as error:
        reason = f"{error} is missing" if isinstance(error, KeyError) else error
        raise CheckpointError(f"{path} cannot be read: {reason}.", remedy) from error
    require_converters([step for program in saved.programs for step in program.steps])
    return saved


def _constant_key(program: int, name: str) -> str:
    # No variable's name starts with a dot.
    return f".constants.{program}.{name}"


def _parsed(document: dict[str, Any], arrays: dict[str, Array]) -> Saved:
    layout, programs = from_json(Layout, document["layout"], "layout"), []
    for number, stored in enumerate(from_json(list[Program], document["programs"], "programs")):
        start = _constant_key(number, "")
        constants = {n.removeprefix(start): x for n, x in arrays.items() if n.startswith(start)}
        programs.append(dataclasses.replace(stored, constants=constants))
        _require_whole(programs[-1], layout)
    state = {name: arrays[name] for name in layout.variables}
    frozen, evaluating = (from_json(list[str], document[k], k) for k in ("frozen", "evaluating"))
    return Saved(layout, programs, state, frozen, evaluating, dict(document["metadata"]))


def _require_whole(program: Program, layout: Layout) -> None:
    defined = {*program.state, *program.constants, *(x.name for x in program.inputs)}
    defined |= {result[0] for step in program.steps for result in step.results if result}
    used = {name for step in program.steps for name in step.reads()}
    missing = (used | {*values_in([*program.outputs, *program.updates.values()])}) - defined
    missing |= {*program.state.values(), *program.updates} - {*layout.variables}
    missing |= {step.module for step in program.steps} - layout.modules.keys()
    if missing:
        raise KeyError(min(missing))
