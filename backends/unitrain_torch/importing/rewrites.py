"""What a model does differently while it is exported, so that its graph stays right and general."""

import contextlib
import functools
import inspect
import logging
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import PackedSequence
from torch.utils import checkpoint

log = logging.getLogger(__name__)

# PyTorch's own operators for these layers would fix the length of the sequence.
_LIBRARY = torch.library.Library("unitrain", "FRAGMENT")
_LIBRARY.define(
    "recurrent(Tensor x, Tensor[] state, Tensor[] weights, Tensor? lengths, int layers, "
    "float dropout) -> Tensor[]"
)


@torch.library.register_fake("unitrain::recurrent", lib=_LIBRARY)  # type: ignore[untyped-decorator]
def _recurrent_shapes(
    x: Tensor, state: list[Tensor], weights: Any, lengths: Any, layers: int, dropout: float
) -> list[Tensor]:
    cells, _, width = state[0].shape
    y = x.new_empty(*x.shape[:2], cells // layers * width)
    return [y, *(part.new_empty(part.shape) for part in state)]


def _recurrent(layer: Any, input: Any, hx: Any = None) -> tuple[Any, Any]:
    """`nn.LSTM.forward` and `nn.GRU.forward`. A packed sequence is one that `_pack` made."""
    is_packed, is_lstm = isinstance(input, PackedSequence), isinstance(layer, torch.nn.LSTM)
    x = input.data if is_packed else input
    is_single = x.dim() == 2
    is_time_first = is_packed or not (layer.batch_first or is_single)
    x = x[None] if is_single else x.transpose(0, 1) if is_time_first else x
    if hx is None:
        cells = layer.num_layers * (1 + layer.bidirectional)
        state = [x.new_zeros(cells, x.shape[0], layer.hidden_size)] * (1 + is_lstm)
    else:
        state = [part[:, None] if is_single else part for part in (hx if is_lstm else [hx])]
    if is_packed and hx is not None and input.sorted_indices is not None:
        state = [part.index_select(1, input.sorted_indices) for part in state]
    weights = [weight for cell in layer.all_weights for weight in cell]
    lengths = input.batch_sizes.sum(0) if is_packed else None
    dropout = float(layer.dropout) * layer.training
    y, *state = torch.ops.unitrain.recurrent(x, state, weights, lengths, layer.num_layers, dropout)
    if is_packed and input.unsorted_indices is not None:
        state = [part.index_select(1, input.unsorted_indices) for part in state]
    y = y[0] if is_single else y.transpose(0, 1) if is_time_first else y
    state = [part[:, 0] for part in state] if is_single else state
    return input._replace(data=y) if is_packed else y, tuple(state) if is_lstm else state[0]


def _pack(x: Tensor, lengths: Tensor, batch_first: bool) -> tuple[Tensor, Tensor]:
    """Packed data has a size that depends on values. So it stays padded, beside a mask."""
    x = x.transpose(0, 1) if batch_first else x
    return x, (torch.arange(x.shape[0])[:, None] < lengths).long()


def _pad(
    x: Tensor, mask: Tensor, batch_first: bool, value: float, total_length: int
) -> tuple[Tensor, Tensor]:
    _warn_of_padded_length()
    x = torch.where(mask.bool().reshape(*mask.shape, *[1] * (x.dim() - 2)), x, value)
    x = functional.pad(x, [0, 0] * (x.dim() - 1) + [0, total_length - x.shape[0]])
    return x.transpose(0, 1) if batch_first else x, mask.sum(0)


@functools.cache
def _warn_of_padded_length() -> None:
    log.warning(
        "In an imported model, pad_packed_sequence pads to the input's length. "
        "Without total_length, PyTorch cuts a batch to its longest sequence."
    )


def _instance_norm(*args: Any, **kwargs: Any) -> Any:
    """PyTorch would merge the batch axis into the channels, which fixes the batch size."""
    call = inspect.signature(functional.instance_norm).bind(*args, **kwargs)
    call.apply_defaults()
    x, mean, _, weight, bias, _, _, eps = call.args
    if mean is not None:
        return functional.instance_norm(*args, **kwargs)
    return functional.group_norm(x, x.shape[1], weight, bias, eps)


_REPLACEMENTS: dict[Any, Callable[..., Any]] = {
    torch._pack_padded_sequence: _pack,
    torch._pad_packed_sequence: _pad,
    functional.instance_norm: _instance_norm,
    # The export cannot follow `x.data`.
    Tensor.data.__get__: Tensor.detach,
}


class _Replacing(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    def __torch_function__(
        self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        return _REPLACEMENTS.get(function, function)(*args, **(kwargs or {}))


def _length(item: Any) -> Any:
    """Python's `len` must give a plain integer, which would fix the batch size."""
    return item.shape[0] if isinstance(item, Tensor) and item.dim() else len(item)


@contextlib.contextmanager
def _adding(namespace: dict[str, Any], name: str, value: Any) -> Iterator[None]:
    namespace[name] = value
    try:
        yield
    finally:
        del namespace[name]


def _without_checkpoint(function: Callable[..., Any], keeps_rng: bool, *args: Any) -> Any:
    """The reentrant form runs its block under `no_grad`, which would stop the gradient."""
    return function(*args)


@contextlib.contextmanager
def _updating_buffers_in_place(model: torch.nn.Module) -> Iterator[None]:
    """The export would lose an update that is written `self.mean = ...`."""
    buffers = [(m, n, x) for m in model.modules() for n, x in m.named_buffers(recurse=False)]
    yield
    for module, name, old in buffers:
        new = getattr(module, name)
        if new is not old and isinstance(new, Tensor) and new.shape == old.shape:
            setattr(module, name, old.copy_(new.detach()))


@contextlib.contextmanager
def rewritten(model: torch.nn.Module) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for owner, name, value in (
            (checkpoint.CheckpointFunction, "apply", _without_checkpoint),
            # Validation would branch on the values of a distribution's parameters.
            (torch.distributions.Distribution, "_validate_args", False),
        ):
            stack.enter_context(mock.patch.object(owner, name, value))
        stack.enter_context(_updating_buffers_in_place(model))
        for module in model.modules():
            forward = type(module).forward
            is_recurrent = forward in (torch.nn.LSTM.forward, torch.nn.GRU.forward)
            if is_recurrent and not module.proj_size and "forward" not in vars(module):
                replacement = functools.partial(_recurrent, module)
                stack.enter_context(_adding(vars(module), "forward", replacement))
            names = getattr(inspect.unwrap(forward), "__globals__", {"len": None})
            if "len" not in names and not names.get("__name__", "").startswith("torch."):
                stack.enter_context(_adding(names, "len", _length))
        with _Replacing():
            yield
