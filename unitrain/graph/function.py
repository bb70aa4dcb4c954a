"""`compile`: from a Python function of tensors to one that runs on a device."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, Literal

from unitrain import ops
from unitrain.backend import Backend, EagerRuntime, GraphRuntime, load_backend
from unitrain.errors import ConfigError
from unitrain.graph.cache import ProgramCache, Variant
from unitrain.graph.differentiation import with_backward_nodes
from unitrain.graph.eager import Eager
from unitrain.graph.folding import with_folded_norms
from unitrain.graph.recomputation import with_recomputation
from unitrain.graph.rng import RngKey
from unitrain.graph.tracer import Tracer
from unitrain.ops.interpreter import active, model_error
from unitrain.ops.spec import Array, Spec, as_array
from unitrain.ops.tensors import Tensor
from unitrain.ops.tracking import reading
from unitrain.ops.variables import Variable

Mode = Literal["graph", "eager"]


class Function:
    """Takes arrays and returns tensors, nested in dicts, lists or tuples as the function does.

    An argument may also be a result of a function on the same runtime. It stays on the device.

    In graph mode the function is traced again for new shapes, and when an attribute that it read
    from a module, a parameter, an optimizer or a task has changed. Any other Python value is fixed
    at the first call. Pass what changes in every call as an argument.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        runtime: EagerRuntime | GraphRuntime,
        draws: RngKey | None = None,
        fused: bool = True,
    ) -> None:
        self.draws = draws
        """Keys the next call's random numbers, and then moves on a step. None: the device draws."""
        self._function = function
        self._runtime = runtime
        self._fused = fused
        self._cache = ProgramCache()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if active() is not None:
            raise model_error(
                "a compiled function is called inside another.", "Call the plain function there."
            )
        named = {**{str(position): arg for position, arg in enumerate(args)}, **kwargs}
        inputs = {name: self._argument(value) for name, value in named.items()}

        def call(**tensors: Tensor) -> Any:
            positional = [tensors.pop(str(position)) for position in range(len(args))]
            return self._function(*positional, **tensors)

        if isinstance(self._runtime, EagerRuntime):
            result = self._run_eagerly(self._runtime, call, inputs)
        else:
            result = self._run_graph(self._runtime, call, inputs)
        if (draws := self.draws) is not None:
            self.draws = RngKey(draws.seed, draws.step + 1, draws.first_row, draws.host_only)
        return result

    def _argument(self, value: Any) -> Tensor | Array:
        is_resident = type(value) is Tensor and value.origin is self._runtime
        return value if is_resident else as_array(value)

    def _run_eagerly(
        self, runtime: EagerRuntime, call: Callable[..., Any], inputs: dict[str, Tensor | Array]
    ) -> Any:
        eager = Eager(runtime, self.draws, self._fused)

        def argument(x: Tensor | Array) -> Tensor:
            return Tensor(x.spec, x.raw_handle, eager) if isinstance(x, Tensor) else ops.tensor(x)

        def result(leaf: Any) -> Tensor:
            x = ops.copy(leaf) if isinstance(leaf, Variable) else ops.tensor(leaf)
            return Tensor(x.spec, x.handle(eager), runtime)

        return eager.run(lambda: _map(result, call(**{n: argument(x) for n, x in inputs.items()})))

    def _run_graph(
        self, runtime: GraphRuntime, call: Callable[..., Any], inputs: dict[str, Tensor | Array]
    ) -> Any:
        specs = {n: x.spec if isinstance(x, Tensor) else Spec.of(x) for n, x in inputs.items()}
        feed = {name: x.raw_handle if isinstance(x, Tensor) else x for name, x in inputs.items()}
        host_only = self.draws and self.draws.host_only
        variant = self._cache.get(specs, host_only, lambda: self._compile(runtime, call, specs))
        tracer, program, layout, *_ = variant
        for variable in tracer.variables.values():
            variable.slot(runtime)
        if self.draws is not None:
            for name, key in tracer.draw_keys.items():
                feed[name] = self.draws.uniform(tracer.graph.inputs[name].spec.shape, key)
        outputs, values = program(feed), tracer.graph.outputs
        return _map(lambda name: Tensor(values[name].spec, outputs[name], runtime), layout)

    def _compile(
        self, runtime: GraphRuntime, call: Callable[..., Any], specs: Mapping[str, Spec]
    ) -> Variant:
        outputs: dict[str, Tensor] = {}
        layout = None

        def name_output(leaf: Any) -> str:
            name = str(len(outputs))
            outputs[name] = ops.tensor(leaf)
            return name

        def flat(**tensors: Tensor) -> dict[str, Tensor]:
            nonlocal layout
            layout = _map(name_output, call(**tensors))
            return outputs

        tracer = Tracer(rng=self.draws, fuses=lambda call: self._fused and runtime.fuses(call))
        with reading() as reads:
            graph = tracer.trace(flat, specs)
        graph = with_folded_norms(graph) if runtime.folds_norms else graph
        graph = with_recomputation(graph, runtime.fuses)
        graph = with_backward_nodes(graph) if runtime.wants_backward_nodes else graph
        state = {name: variable.slot(runtime) for name, variable in tracer.variables.items()}
        return Variant(tracer, runtime.compile(graph, state), layout, *reads.snapshots())


def _map(function: Callable[[Any], Any], tree: Any) -> Any:
    if isinstance(tree, Mapping):
        return {key: _map(function, branch) for key, branch in tree.items()}
    if isinstance(tree, list | tuple):
        return getattr(tree, "_make", type(tree))([_map(function, branch) for branch in tree])
    return None if tree is None else function(tree)


def compile(
    function: Callable[..., Any],
    backend: Backend | str,
    mode: Mode = "graph",
    *,
    seed: int = 0,
    deterministic: bool | None = None,
    fused: bool = True,
) -> Function:
    """Make `function`, or a module, callable with arrays. The variables that it uses are its state.

    A backend's name stands for its CPU.
    With `deterministic`, the default on CPU, random numbers come from `seed` and the number of
    the call, the same on every backend. Otherwise they come from the device's generator.
    Without `fused`, the vendors' fused kernels are left out, and simple ops take their place.
    """
    if mode not in ("graph", "eager"):
        raise ConfigError(f"There is no mode {mode!r}.", "Use graph or eager.")
    backend = load_backend(backend) if isinstance(backend, str) else backend
    if deterministic is None:
        deterministic = backend.device.kind == "cpu"
    runtime = backend.graph if mode == "graph" else backend.eager
    return Function(function, runtime, RngKey(seed) if deterministic else None, fused)
