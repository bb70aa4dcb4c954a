"""Calling a PyTorch model with a flat list of tensors, in chosen modes."""

import contextlib
import inspect
import traceback
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import torch

from unitrain.errors import ModelError
from unitrain.interop.imported.structure import Outline, split_tensors, with_tensors
from unitrain.ops import spec
from unitrain.ops.interpreter import is_model_code
from unitrain.ops.spec import Array, DType

PREFIX = "model."
"""Where `FlatCall` keeps the model."""

_NOT_THE_MODEL = (f"{Path(torch.__file__).parent}/", f"{Path(__file__).parent}/", "torch/")


class FlatCall(torch.nn.Module):  # type: ignore[misc]
    """With it, `torch.export` need not know the types that hold the model's tensors."""

    def __init__(self, model: torch.nn.Module, call: Outline) -> None:
        super().__init__()
        self.model, self.call = model, call
        self.results: list[Outline] = []
        """The outline of each call's result."""
        self.during_call: Callable[[], AbstractContextManager[None]] = contextlib.nullcontext
        """Entered inside the export's own modes, so that it sees each function before they do."""

    def forward(self, *tensors: torch.Tensor) -> tuple[Any, ...]:
        args, kwargs = with_tensors(self.call, tensors)
        if _has_cache(self.model):
            kwargs = {"use_cache": False, **kwargs}
        with self.during_call():
            result = _without_caches(self.model(*args, **kwargs))
        outline, outputs = split_tensors(result, lambda x: isinstance(x, torch.Tensor))
        self.results.append(outline)
        return tuple(outputs)


def _is_from_transformers(thing: object) -> bool:
    return any(cls.__module__.startswith("transformers.") for cls in type(thing).__mro__)


def _has_cache(model: torch.nn.Module) -> bool:
    return (
        _is_from_transformers(model) and "use_cache" in inspect.signature(model.forward).parameters
    )


def _without_caches(result: Any) -> Any:
    """A key-value cache serves only the generation of `transformers`."""
    if isinstance(result, Mapping):
        return {key: _without_caches(x) for key, x in result.items() if not _is_cache(x)}
    return tuple(x for x in result if not _is_cache(x)) if type(result) is tuple else result


def _is_cache(item: object) -> bool:
    return _is_from_transformers(item) and type(item).__name__.endswith("Cache")


@contextlib.contextmanager
def in_modes(model: torch.nn.Module, evaluating: Collection[str]) -> Iterator[None]:
    before = {path for path, module in model.named_modules() if not module.training}
    fast_path = torch.backends.mha.get_fastpath_enabled()
    try:
        # For inference only, it would put zeros at a transformer's padded positions.
        torch.backends.mha.set_fastpath_enabled(False)
        _set_modes(model, set(evaluating))
        yield
    finally:
        torch.backends.mha.set_fastpath_enabled(fast_path)
        _set_modes(model, before)


def _set_modes(model: torch.nn.Module, evaluating: Collection[str]) -> None:
    for path, module in model.named_modules():
        if module.training == (path in evaluating):
            # A model's own `train` may set more than the flags.
            module.train(path not in evaluating)
            module.training = path not in evaluating


def dtype_of(dtype: torch.dtype) -> DType:
    if dtype.is_complex:
        raise ModelError(
            "The model uses complex numbers, which cannot be imported.",
            "Keep the real and the imaginary parts in two tensors.",
        )
    if dtype.is_floating_point:
        return "float32"
    return "bool" if dtype == torch.bool else "int64" if dtype == torch.int64 else "int32"


def as_array(tensor: torch.Tensor) -> Array:
    return spec.as_array(tensor.detach().to("cpu", getattr(torch, dtype_of(tensor.dtype))).numpy())


def innermost_line(frames: Iterable[tuple[str, Any]]) -> str:
    """Of files and line numbers, outermost first, return the last that is the model's own."""
    own = [
        f"{file}, line {line}"
        for file, line in frames
        if is_model_code(file)
        and not file.startswith(_NOT_THE_MODEL)
        and "eval_with_key" not in file
    ]
    return own[-1] if own else ""


def place_of(error: BaseException, model: torch.nn.Module) -> str:
    """Return the model's line and module in which `error` arose, followed by a colon."""
    frames = list(traceback.walk_tb(error.__traceback__))
    paths = {id(module): path for path, module in model.named_modules()}
    selves = [frame.f_locals.get("self") for frame, _ in frames]
    inside = [place for place, module in enumerate(selves) if id(module) in paths]
    if not inside:
        return f"In {type(model).__name__}:"
    line = innermost_line((frame.f_code.co_filename, n) for frame, n in frames[inside[0] :])
    return place_in_words(line, paths[id(selves[inside[-1]])], type(selves[inside[-1]]).__name__)


def place_in_words(line: str, path: str, kind: str) -> str:
    module = f"{path} ({kind})" if path else kind
    return f"{line}, in {module}:" if line else f"In {module}:"


def gist(error: BaseException) -> str:
    return f"{type(error).__name__}: {next(iter(str(error).strip().splitlines()), '')}".rstrip(".")
