"""A framework's own Cell or Layer as a `Module`, whose variables are that model's memory."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from unitrain import ops
from unitrain.backend import Runtime, Slot, providers
from unitrain.backend.lowering import EXTERNAL
from unitrain.errors import ModelError, UnitrainError
from unitrain.graph.frozen import NATIVE
from unitrain.graph.tracer import Tracer
from unitrain.interop.bridge import Native, backend_of, bridge_of
from unitrain.nn import Module
from unitrain.ops.free_sizes import ANY_BATCH, BATCH, evaluate, is_symbolic
from unitrain.ops.interpreter import Call, Handle, Interpreter, current, model_error
from unitrain.ops.spec import DTYPES, Spec
from unitrain.ops.tensors import Tensor
from unitrain.ops.variables import Buffer, Parameter, Variable

_GIST_LENGTH = 400


class _NoLowering:
    """Answers a target that meets `NATIVE`, in a graph that was traced for running."""

    def lower(self, target: str, context: object, call: Call, operands: object) -> NoReturn:
        raise no_graph(f"the {call.attrs['backend']} model {call.attrs['model']}")


EXTERNAL[NATIVE] = _NoLowering()


class NativeModule(Module):
    """A MindSpore Cell or a Paddle Layer, wrapped as a `Module`.

    Trains `model` in place. It takes tensors by position, and runs in eager functions only.

    What the framework does not train when it is wrapped becomes a buffer.
    """

    def __init__(self, model: Any) -> None:
        backend = backend_of(model)
        if backend and providers()[backend].importer:
            raise ModelError(
                f"A {backend} model is imported, not wrapped.", "Use interop.from_torch(model)."
            )
        if backend is None or not isinstance(model, bridge_of(backend).model_class):
            raise ModelError(
                f"The model is a {type(model).__name__}.",
                "Pass an instance of unitrain.nn.Module, torch.nn.Module, mindspore.nn.Cell "
                "or paddle.nn.Layer.",
            )
        self.backend = backend
        self.jit = False
        """Whether the framework's own compiler runs the model. The Trainer's `mode` sets it."""
        self._native = bridge_of(backend).native(model)
        self._wrapped = self._native.parameters()
        self._keys: dict[str, str] = {}
        for name, (slot, trained) in self._native.slots().items():
            # As attributes, the variables have the names that the framework gives them.
            key = self._keys[name] = f"{name}_" if hasattr(self, name) else name
            kind = _SharedParameter if trained else _SharedBuffer
            vars(self)[key] = kind(name, slot, self._native.runtime)

    @property
    def model(self) -> Any:
        """The Cell or the Layer that it wraps."""
        return self._native.model

    def forward(self, *inputs: Tensor, **named: Any) -> Any:
        """Call the wrapped model on tensors, which are given by position."""
        interpreter = current()
        if named or not all(isinstance(x, Tensor) for x in inputs):
            raise model_error(
                f"{self.title} is called with something other than tensors by position.",
                "Wrap it in a Cell or a Layer that adds the other arguments.",
            )
        self._require_unchanged()
        handles = [x.handle(interpreter) for x in inputs]
        if isinstance(interpreter, Tracer):
            return self._record(interpreter, [x.spec for x in inputs], handles)
        try:
            result = self._run(interpreter, handles)
        except UnitrainError:
            raise
        except Exception as error:
            # The framework's own report stays attached.
            compiler = " If its framework cannot compile it, use mode=eager." * self.jit
            specs = ", ".join(str(x.spec) for x in inputs)
            raise ModelError(
                f"{type(self.model).__name__} fails on {specs}. {_gist(error)}",
                f"Check what input it takes; data.channels and data.size set an image's.{compiler}",
            ) from error
        tensors = [Tensor(self._spec(x), x, interpreter) for x in tensors_of(self._native, result)]
        return _arranged(result, tensors)

    @property
    def title(self) -> str:
        """What messages call the wrapped model."""
        return f"the {self.backend} model {type(self.model).__name__}"

    def probe(self, inputs: Sequence[Spec]) -> tuple[Any, list[Spec]]:
        """Evaluate zeros, and return the result and its specs. Two sizes show the batch axes."""

        def run(batch: int) -> tuple[Any, list[Spec]]:
            arrays = [np.zeros(evaluate(shape, {BATCH: batch}), kind) for shape, kind in inputs]
            result = self._native.evaluate(arrays)
            return result, [self._spec(x) for x in tensors_of(self._native, result)]

        result, small = run(2)
        if not any(is_symbolic(size) for spec in inputs for size in spec.shape):
            return result, small
        specs = []
        for (shape, dtype), large in zip(small, run(3)[1], strict=True):
            sizes: Any = zip(shape, large.shape, strict=True)
            specs.append(Spec(tuple(a if a == b else ANY_BATCH * (b - a) for a, b in sizes), dtype))
        return result, specs

    def _require_unchanged(self) -> None:
        now, then = (
            {name: (id(x), trained) for name, (x, trained) in parameters.items()}
            for parameters in (self._native.parameters(), self._wrapped)
        )
        if now != then:
            name = next(name for name in {**now, **then} if now.get(name) != then.get(name))
            raise ModelError(
                f"In {self.title}, {name} was replaced, frozen or unfrozen after it was wrapped.",
                "Make a new Trainer. To freeze during a run, leave it trainable in the framework "
                "and set trainer.model.parameters()[NAME].trainable.",
            )

    def _run(self, interpreter: Interpreter, inputs: Sequence[Handle]) -> Any:
        variables = {name: vars(self)[key] for name, key in self._keys.items()}
        # This also brings back a value that another runtime has changed.
        handles = {name: variable.handle(interpreter) for name, variable in variables.items()}
        if not all(isinstance(x, self._native.tensor) for x in inputs):
            raise model_error(f"{self.title} runs on its own backend only.", f"Use {self.backend}.")
        if self.training and getattr(interpreter, "draws", None) is not None:
            # So that dropout depends on the seed, the step and the rank, as our own does.
            self._native.reseed(int(ops.uniform((1,)).item() * 2**24))
        if self.training:
            # Which buffers the model moves is unknown. Running statistics are vectors, and the
            # rest are mostly frozen weights, which are not worth averaging over ranks.
            for variable in variables.values():
                if isinstance(variable, Buffer) and variable.ndim < 2:
                    interpreter.note_write(variable, NATIVE)
        watched = {n: x for n, x in handles.items() if id(variables[n]) in interpreter.watched}
        return self._native.run(inputs, watched, self.training, self.jit)

    def _record(self, tracer: Tracer, inputs: Sequence[Spec], handles: Sequence[Handle]) -> Any:
        if self.training or tracer.differentiating:
            raise no_graph(self.title)
        result, specs = self.probe(inputs)
        attrs = {"backend": self.backend, "model": type(self.model).__name__}
        call = Call(NATIVE, attrs | {"path": tracer.module_path()}, tuple(inputs), tuple(specs))
        pairs = zip(specs, tracer.apply(call, handles), strict=True)
        return _arranged(result, [Tensor(spec, value, tracer) for spec, value in pairs])

    def _spec(self, tensor: Handle) -> Spec:
        # They print as Float32 and as paddle.float32.
        dtype = str(tensor.dtype).rpartition(".")[2].lower()
        if dtype not in DTYPES:
            raise model_error(
                f"{self.title} returns {dtype}.", "Have it cast its results to float32."
            )
        return Spec(tuple(tensor.shape), dtype)  # type: ignore[arg-type,unused-ignore]

    def __deepcopy__(self, memo: dict[int, Any]) -> NativeModule:
        twin = NativeModule(self._native.copied_model(memo))
        twin.training, twin.jit = self.training, self.jit
        for name, parameter in twin.parameters().items():
            parameter.trainable = vars(self)[name].trainable
        return twin


def no_graph(title: str) -> ModelError:
    return model_error(
        f"{title} has no neutral graph, which to_native and compile in graph mode need.",
        'Train it with the Trainer or under compile(..., mode="eager"), on its own backend. '
        "For the rest, write it as a unitrain Module.",
    )


def keys_of(result: Any) -> list[Any] | None:
    """Return the keys or the positions of a model's result, or None for a lone tensor."""
    if isinstance(result, Mapping):
        return list(result)
    return list(range(len(result))) if isinstance(result, tuple | list) else None


def tensors_of(native: Native, result: Any) -> list[Handle]:
    keys = keys_of(result)
    tensors = [result] if keys is None else [result[key] for key in keys]
    for item in tensors:
        if not isinstance(item, native.tensor):
            raise model_error(
                f"{type(native.model).__name__} returns a {type(item).__name__}.",
                "Have it return a tensor, or one flat tuple, list or dict of tensors.",
            )
    return tensors


def _gist(error: Exception) -> str:
    """Paddle's compiler puts a traceback first, and names the kind of error where it ends."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    named = [line for line in lines if re.match(r"\w+Error: ", line)]
    return textwrap.shorten((named[-1:] or lines or [type(error).__name__])[0], _GIST_LENGTH)


def _arranged(like: Any, tensors: Sequence[Tensor]) -> Any:
    if isinstance(like, Mapping):
        return dict(zip(like, tensors, strict=True))
    return tuple(tensors) if isinstance(like, tuple | list) else tensors[0]


class _Shared(Variable):
    """In its framework's eager runtime, its memory is the native parameter's."""

    def __init__(self, name: str, own: Slot, runtime: type[Runtime]) -> None:
        value = own.read()
        if value.dtype.name not in DTYPES:
            raise ModelError(
                f"The model keeps {name} in {value.dtype.name}.",
                f"Keep weights in float32, and buffers in one of {', '.join(DTYPES)}.",
            )
        super().__init__(value)
        self._own, self._runtime = own, runtime
        self._host, self._holder = None, own

    def slot(self, runtime: Runtime) -> Slot:
        if isinstance(runtime, self._runtime):
            self._slots[runtime] = self._own
        return super().slot(runtime)

    def set(self, value: ArrayLike) -> None:
        super().set(value)
        # At once, because the user may call the native model itself next.
        self._own.write(self._value())
        # The native model may change its parameter unseen, so no checkpoint may leave it out.
        self._host, self._holder, self._provenance = None, self._own, None


class _SharedParameter(_Shared, Parameter):
    pass


class _SharedBuffer(_Shared, Buffer):
    pass


def natives_in(model: Module) -> dict[str, NativeModule]:
    return {path: m for path, m in model.named_modules().items() if isinstance(m, NativeModule)}
