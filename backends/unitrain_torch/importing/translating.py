"""From an exported graph to a program of plain data."""

import operator
import re
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import Node

from unitrain.errors import ModelError
from unitrain.interop.imported.converters import require_converters
from unitrain.interop.imported.original import Layout
from unitrain.interop.imported.program import Argument, Input, Program, Step
from unitrain_torch.importing.calling import (
    PREFIX,
    FlatCall,
    as_array,
    dtype_of,
    innermost_line,
    place_in_words,
)
from unitrain_torch.importing.sizes import DependsOnValuesError, Sizes

# These say where and how a result is stored. Its type comes with each step's results.
_STORAGE_ARGUMENTS = {
    *("dtype", "layout", "device", "pin_memory"),
    *("memory_format", "non_blocking", "generator", "requires_grad"),
}
# A larger tensor is cheaper to compute in each call than to store.
_LARGEST_FOLDED = 2**18
_FRAME = re.compile(r'File "(.+)", line (\d+)')


def translated(
    exported: ExportedProgram, flat: FlatCall, layout: Layout, evaluating: list[str]
) -> Program:
    return _Translation(exported, flat, layout).program(evaluating)


class _Translation:
    def __init__(self, exported: ExportedProgram, flat: FlatCall, layout: Layout) -> None:
        self._exported, self._flat, self._layout = exported, flat, layout
        self._nodes = {node.name: node for node in exported.graph.nodes}
        first_paths = {module: path for path, module in flat.model.named_modules()}
        modules = flat.model.named_modules(remove_duplicate=False)
        self._paths = {PREFIX + path: first_paths[module] for path, module in modules}
        self._inputs: list[Node] = []
        self._state: dict[Node, str] = {}
        self._constants: dict[Node, Any] = {}
        self._sort_placeholders()
        self._sizes = Sizes([node.meta["val"] for node in self._inputs])

    def program(self, evaluating: list[str]) -> Program:
        outputs, updates = self._sorted_outputs()
        self._fold_constants()
        needed = self._needed([*outputs, *updates.values()])
        nodes = [node for node in self._nodes.values() if node in needed]
        computed = [n for n in nodes if n.op != "placeholder" and n not in self._constants]
        steps = [self._step(n, needed) for n in computed if n.target is not operator.getitem]
        require_converters(steps)
        return Program(
            call=self._flat.call,
            evaluating=evaluating,
            inputs=list(map(self._input, self._inputs)),
            state={node.name: self._state[node] for node in nodes if node in self._state},
            constants={n.name: as_array(self._constants[n]) for n in nodes if n in self._constants},
            steps=steps,
            updates={name: self._argument(node) for name, node in updates.items()},
            outputs=list(map(self._argument, outputs)),
            result=self._flat.results[-1],
            conditions=self._sizes.conditions(),
        )

    def _variable(self, target: str) -> str | None:
        name = target.removeprefix(PREFIX)
        name = self._layout.aliases.get(name, name)
        return name if name in self._layout.variables else None

    def _sort_placeholders(self) -> None:
        stored = {**self._exported.state_dict, **self._exported.constants}
        for spec in self._exported.graph_signature.input_specs:
            node = self._nodes[spec.arg.name]
            if spec.kind == InputKind.USER_INPUT:
                self._inputs.append(node)
            elif spec.target and (name := self._variable(spec.target)):
                self._state[node] = name
            elif spec.target:
                self._constants[node] = stored[spec.target].detach()

    def _sorted_outputs(self) -> tuple[list[Any], dict[str, Any]]:
        outputs, updates = [], {}
        specs = self._exported.graph_signature.output_specs
        for spec, node in zip(specs, self._exported.graph.output_node().args[0], strict=True):
            if spec.kind == OutputKind.USER_OUTPUT:
                outputs.append(node)
            elif spec.kind not in (OutputKind.USER_INPUT_MUTATION, OutputKind.TOKEN):
                name = self._variable(spec.target)
                if name is None or name not in self._layout.buffers:
                    raise self._error(
                        node,
                        f"the model changes {spec.target.removeprefix(PREFIX)} while it runs.",
                        "Only a persistent buffer can be changed. Constrain a weight with "
                        "torch.nn.utils.parametrize instead.",
                    )
                updates[name] = node
        return outputs, updates

    def _fold_constants(self) -> None:
        """Masks and tables of positions are computed here once, with any operator."""
        for node in self._nodes.values():
            value = node.meta.get("val")
            parts = value if isinstance(value, list | tuple) else [value]
            if (
                node.op == "call_function"
                and all(x in self._constants for x in node.all_input_nodes)
                and all(isinstance(x, torch.Tensor) and _is_small(x) for x in parts)
                and _is_determined(node.target)
            ):
                args, kwargs = torch.fx.map_arg((node.args, node.kwargs), self._constants.get)
                self._constants[node] = node.target(*args, **kwargs)

    def _needed(self, outputs: list[Any]) -> set[Node]:
        """This leaves out PyTorch's assertions, and the arithmetic of sizes."""
        needed: set[Node] = set()
        waiting = [node for node in outputs if isinstance(node, Node)]
        while waiting:
            node = waiting.pop()
            if node in needed or _is_number(node) or _is_empty(node):
                continue
            needed.add(node)
            waiting += [] if node in self._constants else node.all_input_nodes
        return needed

    def _input(self, node: Node) -> Input:
        fake = node.meta["val"]
        return Input(node.name, dtype_of(fake.dtype), self._sizes.shape(fake))

    def _step(self, node: Node, needed: set[Node]) -> Step:
        if not isinstance(node.target, torch._ops.OpOverload):
            raise self._error(
                node,
                "the model uses torch.cond or another operator that holds a graph.",
                "Compute both sides, and choose with torch.where.",
            )
        parts = {user.args[1]: user for user in node.users if user.target is operator.getitem}
        parts = {place: user for place, user in parts.items() if user in needed} or {0: node}
        try:
            for part in parts.values():
                self._sizes.shape(part.meta["val"])
            dtypes = {place: dtype_of(part.meta["val"].dtype) for place, part in parts.items()}
            args, kwargs = self._arguments(node)
        except DependsOnValuesError:
            raise self._error(
                node,
                f"in {node.target}, a size or a number depends on the values of a tensor.",
                "Keep numbers as tensors, and mask with torch.where instead of selecting.",
            ) from None
        except ModelError as error:
            raise self._error(
                node, error.cause[0].lower() + error.cause[1:], error.remedy
            ) from None
        results = [
            (parts[n].name, dtypes[n]) if n in parts else None for n in range(max(parts) + 1)
        ]
        return Step(str(node.target), args, kwargs, results, *self._place(node))

    def _arguments(self, node: Node) -> tuple[list[Argument], dict[str, Argument]]:
        args, kwargs = [], {}
        for position, parameter in enumerate(node.target._schema.arguments):
            given = node.kwargs.get(parameter.name, parameter.default_value)
            given = node.args[position] if position < len(node.args) else given
            if node.target is torch.ops.aten.cat.default and position == 0:
                given = [x for x in given if not _is_empty(x)]
            if not parameter.kwarg_only:
                args.append(self._argument(given))
            elif parameter.name not in _STORAGE_ARGUMENTS:
                kwargs[parameter.name] = self._argument(given)
        return args, kwargs

    def _argument(self, given: Any) -> Argument:
        if isinstance(given, list | tuple):
            return list(map(self._argument, given))
        if not isinstance(given, Node):
            return given if isinstance(given, bool | int | float | str | None) else str(given)
        if _is_empty(given):
            raise ModelError(
                "The model computes with an empty tensor.", "Skip that part when its size is 0."
            )
        if _is_number(given):
            return {"size": self._sizes.expression(given.meta["val"])}
        return {"value": given.name}

    def _place(self, node: Node) -> tuple[str, str]:
        """Return the path of the node's module, and its line."""
        stack = [path for path, _ in (node.meta.get("nn_module_stack") or {}).values()]
        path = next((self._paths[p] for p in reversed(stack) if p in self._paths), "")
        return path, innermost_line(_FRAME.findall(node.meta.get("stack_trace") or ""))

    def _error(self, node: Node, cause: str, remedy: str) -> ModelError:
        path, line = self._place(node)
        return ModelError(
            f"{place_in_words(line, path, self._layout.modules[path])} {cause}", remedy
        )


def _is_number(node: Node) -> bool:
    kinds = torch.SymInt | torch.SymFloat | torch.SymBool | int | float
    return isinstance(node.meta.get("val"), kinds)


def _is_empty(node: Node) -> bool:
    value = node.meta.get("val")
    return isinstance(value, torch.Tensor) and any(type(n) is int and n == 0 for n in value.shape)


def _is_small(fake: torch.Tensor) -> bool:
    return all(type(size) is int for size in fake.shape) and fake.numel() <= _LARGEST_FOLDED


def _is_determined(op: Any) -> bool:
    if not isinstance(op, torch._ops.OpOverload):
        return op is operator.getitem
    is_random = torch.Tag.nondeterministic_seeded in op.tags
    return op.namespace == "aten" and not is_random and "empty" not in op.__name__
