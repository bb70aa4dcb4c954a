"""Weights that are split over several files, with an index of which tensor is in which."""

from collections.abc import Callable
from pathlib import Path

from unitrain.errors import CheckpointError
from unitrain.models.formats.json_files import parsing, read_object
from unitrain.models.formats.renaming import State

INDEX_SUFFIX = ".index.json"
_REMEDY = "Copy or download the whole folder again."


def shard_names(index: Path) -> list[str]:
    return sorted(set(_weight_map(index).values()))


def read_shards(index: Path, read: Callable[[Path], State]) -> State:
    names = shard_names(index)
    if absent := [name for name in names if not (index.parent / name).is_file()]:
        raise CheckpointError(f"{index} lists {absent[0]}, which is not there.", _REMEDY)
    state = {key: array for name in names for key, array in read(index.parent / name).items()}
    if differing := state.keys() ^ _weight_map(index).keys():
        raise CheckpointError(f"{index} and its shards disagree on {min(differing)}.", _REMEDY)
    return state


def _weight_map(index: Path) -> dict[str, str]:
    with parsing(index):
        files = read_object(index)["weight_map"]
        if not (isinstance(files, dict) and all(isinstance(x, str) for x in files.values())):
            raise TypeError("weight_map does not name a file for each tensor")
    elsewhere = [name for name in files.values() if Path(name).name != name]
    if elsewhere:
        raise CheckpointError(f"{index} lists {elsewhere[0]}, outside its folder.", _REMEDY)
    return files
