"""A run's base: the frozen pretrained weights that its checkpoints name in place of holding."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from unitrain.errors import CheckpointError
from unitrain.graph.frozen import FrozenModel
from unitrain.models.formats.safetensors_file import open_safetensors, sha256_of
from unitrain.models.formats.shards import INDEX_SUFFIX, read_shards
from unitrain.models.weights import locate
from unitrain.nn.module import Module
from unitrain.ops.spec import Array
from unitrain.utils.address import Address, portable
from unitrain.utils.lazy_tensor import LazyTensor, Provenance, numpy_dtype

_REMEDY = (
    "Name the weights that the run started from with checkpoint.base=PATH or ID. "
    "A run with checkpoint.self_contained=true needs no base."
)


def reference_to(tensor: LazyTensor) -> dict[str, Any]:
    """Return what a checkpoint's manifest holds for a tensor that it leaves out."""
    assert tensor.provenance is not None
    source = portable(tensor.provenance.source)
    return {**tensor.provenance._asdict(), "source": source, "shape": tensor.shape}


def base_tensors(
    references: Mapping[str, Mapping[str, Any]], checkpoint: Path, moved_to: str | None
) -> dict[str, BaseTensor]:
    """Nothing is opened yet, since a run that resumes has mostly loaded them already."""
    recorded = {reference["source"] for reference in references.values()}
    sources = {}
    for name in recorded:
        # Of several sources, the ones that have moved are those that are no longer there.
        has_moved = len(recorded) == 1 or not (name.startswith("hf://") or Path(name).exists())
        sources[name] = _Source(moved_to if moved_to and has_moved else name, checkpoint)
    return {key: BaseTensor(sources[each["source"]], each) for key, each in references.items()}


class _Source:
    def __init__(self, name: str, checkpoint: Path) -> None:
        path = Path(name).expanduser()
        self.name = str(path.absolute()) if path.exists() else name
        self._checkpoint = checkpoint

    @functools.cached_property
    def tensors(self) -> dict[str, Any]:
        if Address.parse(self.name):
            raise self.error("which only the command line fetches from its store.")
        if Path(self.name).is_absolute() and not Path(self.name).exists():
            raise self.error("which is not there.")
        try:
            path, _ = locate(self.name, lambda folder: None)
            is_index = path.name.endswith(INDEX_SUFFIX)
            return read_shards(path, open_safetensors) if is_index else open_safetensors(path)
        except (CheckpointError, OSError) as error:
            reason = error.cause if isinstance(error, CheckpointError) else f"{error.strerror}."
            raise self.error(f"which cannot be read. {reason}") from error

    def error(self, fault: str) -> CheckpointError:
        cause = f"{self._checkpoint} takes its frozen weights from {self.name}, {fault}"
        return CheckpointError(cause, _REMEDY)


class BaseTensor(LazyTensor):
    """Its first read checks the hash. After that, its file notices any change."""

    provenance: Provenance

    def __init__(self, source: _Source, reference: Mapping[str, Any]) -> None:
        name, sha256, dtypes = reference["name"], reference["sha256"], tuple(reference["dtypes"])
        provenance = Provenance(source.name, name, sha256, dtypes)
        super().__init__(reference["shape"], provenance.dtypes[-1], self._read, provenance)
        self._source, self._is_verified = source, False

    def find(self) -> LazyTensor:
        name, dtype = self.provenance.name, self.provenance.dtypes[0]
        found: LazyTensor | None = self._source.tensors.get(name)
        if found is None:
            raise self._source.error(f"which has no {name}.")
        if (found.dtype.name, found.shape) != (dtype, self.shape):
            raise self._source.error(
                f"where {name} is {found.dtype.name} {found.shape}, not {dtype} {self.shape}."
            )
        return found

    def _read(self) -> Array:
        array = np.asarray(self.find())
        if not self._is_verified and sha256_of(array) != self.provenance.sha256:
            raise self._source.error(f"where {self.provenance.name} has other values now.")
        self._is_verified = True
        for dtype in self.provenance.dtypes[1:]:
            array = array.astype(numpy_dtype(dtype))
        return array


def require_base(tensors: Iterable[object]) -> None:
    """Report a missing base now, and not in the middle of the work that first reads it."""
    for tensor in tensors:
        if isinstance(tensor, BaseTensor):
            tensor.find()


def fingerprint(tensor: object) -> str | None:
    """Return what is equal for variables and tensors with the same pretrained values."""
    provenance: Provenance | None = getattr(tensor, "provenance", None)
    return provenance.fingerprint if provenance else None


def same_pretrained(a: Any, b: Any) -> bool:
    return fingerprint(a) is not None and (fingerprint(a), a.shape) == (fingerprint(b), b.shape)


def sharing_frozen(stored: FrozenModel, model: Module) -> FrozenModel:
    """Use the model's own frozen parameters where they are equal, so a device holds them once."""
    variables = dict(stored.variables)
    for name, own in model.parameters().items():
        other = variables.get(name)
        if own.trainable or other is None or other.spec != own.spec:
            continue
        if same_pretrained(own, other) or np.array_equal(own.lazy(), other.lazy()):
            variables[name] = own
    return FrozenModel(stored.graph, variables)
