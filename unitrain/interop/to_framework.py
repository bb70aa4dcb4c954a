"""From a neutral model to one that a framework's own tools train and save."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from typing import Any

from numpy.typing import ArrayLike

from unitrain import ops
from unitrain.backend import Backend, load_backend
from unitrain.errors import ConfigError, ModelError, ShapeError
from unitrain.graph.tracer import Tracer
from unitrain.interop.bridge import bridge_of
from unitrain.interop.wrap_native import natives_in, no_graph
from unitrain.nn import Module
from unitrain.nn.modes import keeping_modes
from unitrain.ops.free_sizes import ANY_BATCH, FixedSizeError, is_symbolic
from unitrain.ops.interpreter import Call, model_error
from unitrain.ops.ir import Graph
from unitrain.ops.spec import Shape, Spec, as_array
from unitrain.ops.tensors import Tensor

log = logging.getLogger(__name__)


def to_native(model: Module, backend: Backend | str, *example: ArrayLike) -> Any:
    """Return a Cell, a Layer or a `torch.nn.Module` with a copy of the model's weights.

    It takes inputs like those of the `example` batch, in a batch of any size.
    """
    specs = [Spec.of(as_array(array)) for array in example]
    if not specs or not all(spec.ndim for spec in specs):
        raise ConfigError(
            "to_native needs a batch of each of the model's inputs, for their shapes.",
            "Call it as to_native(model, backend, images).",
        )
    for native in natives_in(model).values():
        raise no_graph(native.title)
    backend = backend if isinstance(backend, Backend) else load_backend(backend)
    with keeping_modes(model):
        graphs = [_trace(model.train(training), specs) for training in (True, False)]
    return bridge_of(backend.name).to_native(backend, graphs[0], graphs[1], model.variables())


def _trace(model: Module, specs: list[Spec]) -> Graph:
    def outputs(**inputs: Tensor) -> Mapping[str, Tensor]:
        result = model(*inputs.values())
        results = result if isinstance(result, tuple | list) else [result]
        if not all(isinstance(x, Tensor) for x in results):
            raise model_error(
                f"the model returns a {type(result).__name__}, which to_native cannot rebuild.",
                "Have it return a tensor, or a tuple of tensors.",
            )
        return {str(position): x for position, x in enumerate(results)}

    def trace(batch: int | None) -> Graph:
        inputs = {
            str(i): Spec((batch or s.shape[0], *s.shape[1:]), s.dtype) for i, s in enumerate(specs)
        }
        return _AnyBatchTracer(model.variables()).trace(outputs, inputs)

    try:
        graph = trace(ANY_BATCH)
    except (FixedSizeError, ShapeError) as error:
        # A true mistake is raised again here, with the sizes that the user knows.
        graph = trace(None)
        use = "training" if model.training else "evaluation"
        log.warning(
            "%s In %s it will take batches of %d only.", error.cause, use, graph.fixed_batch
        )
    if set(graph.state) - set(model.variables()):
        raise ModelError(
            "The model uses a parameter or a buffer that is none of its attributes.",
            "Create it in __init__ and keep it on self.",
        )
    return graph


class _AnyBatchTracer(Tracer):
    """Takes the shape of random numbers from a tensor, which knows the batch size when it runs."""

    def uniform(self, shape: Shape, key: tuple[str, int]) -> Tensor:
        if not any(map(is_symbolic, shape)):
            return super().uniform(shape, key)
        like = ops.ones(shape)
        call = Call("random_like", {}, (like.spec,), (like.spec,))
        return Tensor(like.spec, self.apply(call, [like.handle(self)])[0], self)
