"""PyTorch's files, and the models of transformers and timm. Each library is imported on use."""

import importlib
from pathlib import Path
from typing import Any

from unitrain.models.formats.renaming import State
from unitrain.models.libraries import Hub, Library, LibraryName


class _TorchHub(Hub):
    def read_pickle(self, path: Path) -> State:
        from unitrain_torch.hub.pickles import read_pickle

        return read_pickle(path)

    def library(self, name: LibraryName) -> Library:
        library: Library = importlib.import_module(f"{__name__}.{name}_models").library
        return library


hub = _TorchHub()


def metadata_of(model: Any) -> dict[str, Any]:
    """Return what lets transformers or timm build this model again, if it is one of theirs."""
    package = type(model).__module__.partition(".")[0]
    if package not in ("transformers", "timm"):
        return {}
    info = importlib.import_module(f"{__name__}.{package}_models").describe(model)
    return dict(info.as_metadata()) if info else {}
