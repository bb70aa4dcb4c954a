"""Primitive ops that are defined outside the package, with one lowering for each target."""

from __future__ import annotations

import functools
import pickle
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from unitrain.backend import providers
from unitrain.backend.lowering import EXTERNAL
from unitrain.errors import BackendError, ConfigError
from unitrain.interop.bridge import bridge_of
from unitrain.ops.free_sizes import is_symbolic
from unitrain.ops.interpreter import Call, Handle, model_error, shape_error
from unitrain.ops.primitive import Primitive
from unitrain.ops.spec import DTYPES, Spec
from unitrain.ops.tensors import Tensor

Lowering = TypeVar("Lowering", bound=Callable[..., Any])
Rule = Callable[..., Spec | Sequence[Spec]]

_NAME = re.compile(r"\w+(\.\w+)+")


class CustomOp:
    """An op of your own, with a lowering for each target.

    Call it with tensors, and with its attributes as keywords. `custom_op` makes one.
    """

    def __init__(self, name: str, rule: Rule) -> None:
        self.name = name
        self._rule = rule
        self._lowerings: dict[str, Callable[..., Any]] = {}
        self._travelling_name = _TravellingName(name)
        # As a view, because a lowering may return its operand.
        self._primitive = _Entry(name, self._result_specs, view=True)
        EXTERNAL[name] = self

    def lowering(self, target: str) -> Callable[[Lowering], Lowering]:
        """Enter a function as the way in which a backend, `numpy` or `onnx` computes the op."""
        targets = (*providers(), "numpy", "onnx")
        if target not in targets:
            raise ConfigError(
                f"{self.name} has no target {target!r}.", f"Use {', '.join(targets)}."
            )

        def enter(function: Lowering) -> Lowering:
            self._lowerings[target] = function
            return function

        return enter

    def __call__(self, *operands: Tensor, **attrs: Any) -> Any:
        if not all(isinstance(operand, Tensor) for operand in operands):
            raise model_error(
                f"{self.name} got something other than a tensor as an operand.",
                "Convert it with ops.tensor(...), or pass it by keyword as an attribute.",
            )
        results = self._primitive.run(*operands, **attrs)
        return results[0] if len(results) == 1 else tuple(results)

    def lower(
        self, target: str, context: object, call: Call, operands: Sequence[Handle]
    ) -> list[Handle]:
        """Compute the op on a target, and check the results against its rule. Targets call it."""
        result = self._compute(target, context, call, operands)
        results = list(result) if isinstance(result, tuple | list) else [result]
        if len(results) != len(call.outputs) or not all(map(_fits, results, call.outputs)):
            raise shape_error(
                f"the {target} lowering of {self.name} returns {', '.join(map(_shown, results))}, "
                f"but its rule says {', '.join(map(str, call.outputs))}.",
                "Make the two agree.",
            )
        return results

    def _compute(self, target: str, context: object, call: Call, operands: Sequence[Handle]) -> Any:
        if target not in self._lowerings:
            uses = "; validation scores and export checks run on NumPy" * (target == "numpy")
            raise BackendError(
                f"The op {self.name} has no lowering for {target}{uses}.",
                f'Write one, under its decorator .lowering("{target}").',
            )
        function = functools.partial(self._lowerings[target], **call.attrs)
        if target in providers():
            return bridge_of(target).lower_custom(function, context, operands)
        return function(*operands) if target == "numpy" else function(context, *operands)

    def _resolve(self, operands: Sequence[Tensor], attrs: Mapping[str, Any]) -> Call:
        attrs = {key: self._storable(key, value) for key, value in attrs.items()}
        specs = tuple(operand.spec for operand in operands)
        return Call(self._travelling_name, attrs, specs, self._result_specs(specs, attrs))

    def _result_specs(self, operands: Sequence[Spec], attrs: Mapping[str, Any]) -> tuple[Spec, ...]:
        result = self._rule(*operands, **attrs)
        specs: Any = result if type(result) in (tuple, list) and result else [result]
        if not all(isinstance(spec, Spec) and spec.dtype in DTYPES for spec in specs):
            raise model_error(
                f"the rule of {self.name} returns {result!r}.",
                f"Return Spec(shape, dtype), or a tuple of them. The types: {', '.join(DTYPES)}.",
            )
        return tuple(Spec(tuple(shape), dtype) for shape, dtype in specs)

    def _storable(self, key: str, value: Any) -> Any:
        """Return the attribute as it will be read back from a checkpoint."""
        several = isinstance(value, tuple | list)
        for item in value if several else [value]:
            if is_symbolic(item):
                int(item)  # Raises the error that makes this size a fixed one in exports.
            if not isinstance(item, bool | int | float | str | None):
                raise model_error(
                    f"the attribute {key} of {self.name} holds a {type(item).__name__}, "
                    "which a checkpoint cannot store.",
                    "Use Python's numbers, strings or a flat tuple. Tensors go by position.",
                )
        return tuple(value) if several else value

    def __reduce__(self) -> tuple[Any, ...]:
        lowerings = {target: _Packed(function) for target, function in self._lowerings.items()}
        return _arrived, (type(self), self.name, _Packed(self._rule), lowerings)


def custom_op(name: str) -> Callable[[Rule], CustomOp]:
    """Register an op by its rule, which takes the operands' specs and returns the result's.

    Checkpoints store only `name`. Registering it again replaces the op, as in a notebook.
    """
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise ConfigError(
            f"{name!r} is no name for a custom op.",
            'Put a prefix of your own first, as in @custom_op("mylab.mish"). '
            "Names without a dot are kept for unitrain's ops.",
        )
    return lambda rule: CustomOp(name, rule)


class _Entry(Primitive):
    """What a graph finds under the op's name. A user's rule is not cached, since it may change."""

    def resolve(self, operands: Sequence[Tensor], attrs: Mapping[str, Any]) -> Call:
        call: Call = EXTERNAL[self.name]._resolve(operands, attrs)
        return call


class _TravellingName(str):
    """An op's name in a graph. Sent to one of our subprocesses, it takes the op along.

    Checkpoints are never pickled, and hold the bare text.
    """

    def __reduce__(self) -> tuple[Any, ...]:
        return getattr, (EXTERNAL[self], "_travelling_name")

    def __deepcopy__(self, memo: object) -> _TravellingName:
        return self


class _Packed:
    """A function that is unpickled only when called, since that may import another framework."""

    def __init__(self, function: Callable[..., Any]) -> None:
        # Unlike pickle, it can send what a script or a notebook defines.
        import cloudpickle  # type: ignore[import-untyped,unused-ignore]

        self._path, self._fault, self._code = list(sys.path), "", b""
        try:
            self._code = cloudpickle.dumps(function)
        except Exception as error:
            self._fault = f"{type(error).__name__}: {error}"

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._function(*args, **kwargs)

    @functools.cached_property
    def _function(self) -> Any:
        if self._fault:
            raise BackendError(
                f"An op or a model cannot be sent to another process ({self._fault}).",
                "Define it at the top level of a module that your script imports.",
            )
        sys.path += [place for place in self._path if place not in sys.path]
        return pickle.loads(self._code)


def _arrived(kind: type[CustomOp], name: str, rule: Rule, lowerings: dict[str, Any]) -> CustomOp:
    known = EXTERNAL.get(name)
    # A graph that comes back must not replace the op with a copy of it.
    if isinstance(known, kind) and not isinstance(known._rule, _Packed):
        return known
    op = kind(name, rule)
    op._lowerings = lowerings
    return op


def _fits(result: Handle, spec: Spec) -> bool:
    """ONNX and MindSpore's graphs deal in names. Paddle writes an unknown size as -1."""
    if isinstance(result, str):
        return True
    if not hasattr(result, "shape") or len(result.shape) != spec.ndim:
        return False
    return all(
        -1 in sizes or is_symbolic(sizes[1]) or sizes[0] == sizes[1]
        for sizes in zip(result.shape, spec.shape, strict=True)
    )


def _shown(result: object) -> str:
    return f"shape {tuple(result.shape)}" if hasattr(result, "shape") else repr(result)
