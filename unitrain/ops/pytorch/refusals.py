"""What PyTorch has and unitrain cannot have, and what to write instead."""

from collections.abc import Callable, Mapping
from typing import Any, NoReturn

from unitrain.errors import ModelError
from unitrain.ops.interpreter import model_error


class UnsupportedError(ModelError, AttributeError):
    """It is an AttributeError too, so `hasattr` finds no such name."""


def _each(names: str, remedy: str) -> dict[str, str]:
    return dict.fromkeys(names.split(), remedy)


_PLACEMENT = "Leave it out: all tensors are on the device that backend= and device= choose."
_HALF = "Model code computes in float32. For mixed precision, set train.amp."
_GRADIENTS = "The Trainer takes the gradients. In a step of your own, use ops.value_and_grad."
_IN_PLACE = (
    "abs add addcdiv addcmul bernoulli clamp clamp_max clamp_min clip copy detach div exp fill "
    "fill_diagonal index_add index_copy index_fill index_put lerp log masked_fill masked_scatter "
    "mul neg normal pow relu round scatter scatter_add sigmoid sqrt squeeze sub t tanh transpose "
    "tril triu uniform unsqueeze zero"
)
_BY_VALUE = _each(
    "nonzero argwhere masked_select unique unique_consecutive bincount",
    "A shape cannot depend on values. Keep the shape with ops.where(mask, x, 0), "
    "or take a fixed number with ops.topk.",
)

_COMPOSED = {
    name: f"Write {source}."
    for name, source in {
        "baddbmm": "x + a @ b",
        "binary_cross_entropy": "ops.binary_cross_entropy_with_logits, without the sigmoid",
        "cdist": "(a.unsqueeze(-2) - b.unsqueeze(-3)).norm(dim=-1)",
        "cumprod": "x.log().cumsum(dim).exp(), for positive numbers",
        "diag": "ops.eye(n) * vector, or ops.einsum('ii->i', matrix)",
        "diagonal": "ops.einsum('...ii->...i', x)",
        "dot": "(a * b).sum()",
        "glu": "a * b.sigmoid(), with a, b = x.chunk(2, dim)",
        "hardtanh": "x.clamp(-1, 1)",
        "lerp": "a + weight * (b - a)",
        "median": "x.sort(dim).values.narrow(dim, (x.size(dim) - 1) // 2, 1)",
        "nan_to_num": "ops.where(x.isfinite(), x, 0)",
        "prod": "x.log().sum(dim).exp(), for positive numbers",
        "tan": "x.sin() / x.cos()",
    }.items()
}

OF_TENSORS = {
    **_BY_VALUE,
    **_COMPOSED,
    **_each("values indices", "x.max(1) gives the values alone. x.max(dim=1) gives both."),
    **_each("cuda device is_cuda pin_memory", _PLACEMENT),
    **_each("half bfloat16 double", _HALF),
    **_each("backward grad grad_fn retain_grad register_hook", _GRADIENTS),
    **_each("requires_grad requires_grad_", "Use parameter.trainable, or x.detach()."),
    **_each(
        _IN_PLACE.replace(" ", "_ ") + "_",
        "Tensors never change. Keep the new one, as in x = x.clamp(0, 1); "
        "for a parameter or a buffer, use assign(value).",
    ),
    "cpu": "x.numpy() copies a tensor to the host.",
    "data": "Use x.detach(); for a parameter, numpy() and set(array).",
}
OF_OPS = {
    **_BY_VALUE,
    **_COMPOSED,
    **_each("pi inf nan", "Use math.pi, math.inf or math.nan."),
    **_each("cuda device", _PLACEMENT),
    **_each("half float16 bfloat16 double float64 autocast", _HALF),
    **_each("float float32 long int64 int int32 bool", 'Element types are strings, as "int64".'),
    **_each("no_grad inference_mode", "Only value_and_grad records. Inside it, use x.detach()."),
    **_each(
        "from_numpy as_tensor FloatTensor LongTensor",
        "Use ops.tensor(array), or pass the array itself.",
    ),
    **_each("empty empty_like", "Tensors never change: build one with ops.stack or ops.where."),
    "manual_seed": "Set train.seed, or call model.init(seed).",
    "multinomial": "Use ops.argmax(logits - ops.log(-ops.log(ops.rand_like(logits))), -1).",
    "randint": 'Use (ops.rand(shape) * high).astype("int64").',
    "randperm": "Use ops.argsort(ops.rand(n)).",
}
OF_MODULES = {
    **_each("to cuda cpu", _PLACEMENT),
    **_each("half bfloat16 double", _HALF),
    "zero_grad": _GRADIENTS,
    **_each(
        "register_forward_hook register_forward_pre_hook register_full_backward_hook",
        "Return what you need from forward, or wrap the layer in a Module of your own.",
    ),
}
OF_NN = {
    "functional": "The functions are in unitrain.ops.",
    "utils": "For padded batches, pass lengths= to the LSTM or GRU. To clip, set train.clip_norm.",
    "RNN": "Use nn.GRU or nn.LSTM.",
    "BCELoss": "Use nn.BCEWithLogitsLoss, without the sigmoid.",
    "Transformer": "Use nn.TransformerEncoder and nn.TransformerDecoder.",
    **_each("DataParallel parallel", "Set devices=N."),
    "SyncBatchNorm": "Use BatchNorm2d, and set train.sync_bn=true.",
    **_each("ParameterList ParameterDict", "Keep the parameters in a plain list or dict."),
}


def refuse(spelling: str, remedy: str) -> NoReturn:
    raise model_error(f"PyTorch's {spelling} does not exist here.", remedy, UnsupportedError)


class _Refused:
    """Unlike `__getattr__` on its class, this slows down no other attribute.

    An instance's own attribute of the same name comes first.
    """

    def __init__(self, spelling: str, remedy: str) -> None:
        self._spelling, self.__doc__ = spelling, remedy

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else refuse(self._spelling, str(self.__doc__))


def refuse_attributes(kind: type, label: str, remedies: Mapping[str, str]) -> None:
    """Make reading each of these names on an instance of `kind` raise its remedy."""
    for name, remedy in remedies.items():
        setattr(kind, name, _Refused(f"{label}.{name}", remedy))


def missing_names(package: str, remedies: Mapping[str, str]) -> Callable[[str], NoReturn]:
    """Return a package's `__getattr__`."""

    def missing(name: str) -> NoReturn:
        if name in remedies:
            refuse(name, remedies[name])
        remedy = "Compose it from others, or import the PyTorch model with interop.from_torch."
        raise AttributeError(f"module {package!r} has no attribute {name!r}. {remedy}")

    return missing
