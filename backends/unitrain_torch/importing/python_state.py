"""What a model keeps in Python, where no graph can follow it."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch

from unitrain.errors import ModelError

Attributes = dict[str, Any]


def refuse_gradient_hooks(tensors: Mapping[str, torch.Tensor]) -> None:
    for name, x in tensors.items():
        if x._backward_hooks or x._post_accumulate_grad_hooks:
            raise ModelError(
                f"The PyTorch model's {name} has a gradient hook, which a graph cannot hold.",
                "Remove it. To freeze or to clip, use requires_grad or train.clip_norm.",
            )


def _plain_attributes(model: torch.nn.Module) -> Attributes:
    return {
        f"{path}.{name}".lstrip("."): x.detach().clone() if isinstance(x, torch.Tensor) else x
        for path, module in model.named_modules()
        for name, x in vars(module).items()
        if isinstance(x, int | float | torch.Tensor)
    }


def _is_same(a: Any, b: Any) -> bool:
    a, b = torch.as_tensor(a), torch.as_tensor(b)
    return a.shape == b.shape and bool(((a == b) | (a.isnan() & b.isnan())).all())


def _changed(before: Attributes, after: Attributes) -> list[str]:
    return [n for n, x in after.items() if n not in before or not _is_same(before[n], x)]


@contextlib.contextmanager
def refusing_changing_state(model: torch.nn.Module, again: Callable[[], object]) -> Iterator[None]:
    """Watch one call. A cache or a kept activation does not change when it is made `again`."""
    before = _plain_attributes(model)
    yield
    if not _changed(before, once := _plain_attributes(model)):
        return
    again()
    if names := _changed(once, _plain_attributes(model)):
        raise ModelError(
            f"The model changes its attribute {names[0]} in each call, and a graph holds no "
            "Python state.",
            "Make it a tensor with register_buffer, or remove it.",
        )


@contextlib.contextmanager
def refusing_changed_weights(model: torch.nn.Module) -> Iterator[None]:
    """Some LoRA layers merge their adapters in `eval()`, and split them off in `train()`."""

    def sums() -> Attributes:
        return {name: x.detach().sum() for name, x in model.named_parameters()}

    before = sums()
    yield
    if names := _changed(before, sums()):
        raise ModelError(
            f"The model's train() or eval() changes {names[0]}, which an import cannot follow.",
            "Turn that off, as with merge_weights=False.",
        )


class Snapshot:
    """Tells whether a tensor has been replaced, written to or frozen since it was taken."""

    def __init__(self, tensors: Mapping[str, torch.Tensor]) -> None:
        self._tensors = dict(tensors)
        self._stamps = {name: (x._version, x.requires_grad) for name, x in tensors.items()}

    def __reduce__(self) -> tuple[Any, ...]:
        # A pickle keeps no version counters.
        return Snapshot, (self._tensors,)

    def first_change(self, tensors: Mapping[str, torch.Tensor]) -> str | None:
        now = Snapshot(tensors)
        changed = (
            name
            for name in self._tensors | now._tensors
            if self._tensors.get(name) is not now._tensors.get(name)
            or self._stamps[name] != now._stamps[name]
        )
        return next(changed, None)
