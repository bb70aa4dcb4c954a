"""From a model to a graph of the operators that have converters, with `torch.export`."""

import contextlib
import inspect
import io
import itertools
import logging
import operator
import traceback
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.export import Dim, ExportedProgram
from torch.fx import traceback as fx_traceback
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from unitrain.errors import ModelError, UnitrainError
from unitrain.interop.imported.converters import has_converter
from unitrain_torch.importing.calling import FlatCall, gist, place_of
from unitrain_torch.importing.rewrites import rewritten

# Inputs with more axes are images or videos. Our spatial ops take fixed sides.
_MOST_AXES_OF_A_SEQUENCE = 3


def exported(flat: FlatCall, inputs: Sequence[torch.Tensor]) -> ExportedProgram:
    """Every size that the model does not fix stays free."""
    free = tuple(
        {
            axis: Dim.AUTO
            for axis, size in enumerate(x.shape)
            if size > 1 and (axis == 0 or x.ndim <= _MOST_AXES_OF_A_SEQUENCE)
        }
        for x in inputs
    )
    flat.during_call = lambda: _while_exporting(flat.model)
    try:
        with _quiet():
            examples = tuple(x.clone() for x in inputs)
            program = torch.export.export(flat, examples, dynamic_shapes=(free,), strict=False)
            _inline_regions(program.graph_module)
            return program.run_decompositions(_decompositions())
    except UnitrainError:
        raise
    except GuardOnDataDependentSymNode as error:
        raise ModelError(
            f"{place_of(error, flat.model)} the model branches on the values of a tensor, or "
            "takes a size from them. A graph cannot hold that.",
            "Compute both sides and choose with torch.where, mask instead of selecting, and "
            "remove assertions on values.",
        ) from None
    except Exception as error:
        raise ModelError(
            f"{place_of(error, flat.model)} torch.export cannot capture the model. {gist(error)}.",
            "Keep forward to operations on tensors: no NumPy, no .item() and no .tolist().",
        ) from error
    finally:
        flat.during_call = contextlib.nullcontext


class _NotingLines(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """PyTorch would note only lines of methods named `forward`, and none of their helpers."""

    def __torch_function__(
        self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        frames = traceback.walk_stack(inspect.currentframe())
        inside = itertools.takewhile(lambda f: f[0].f_code is not FlatCall.forward.__code__, frames)
        lines = [f'File "{frame.f_code.co_filename}", line {line}\n' for frame, line in inside]
        with fx_traceback.preserve_node_meta():
            fx_traceback.set_stack_trace(lines[::-1])
            return function(*args, **(kwargs or {}))


@contextlib.contextmanager
def _while_exporting(model: torch.nn.Module) -> Iterator[None]:
    with _NotingLines(), rewritten(model):
        yield


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """A failed export prints the whole graph so far, and one that works warns of its internals."""
    loggers = list(map(logging.getLogger, ("torch", "torch.fx.experimental.symbolic_shapes")))
    levels = [each.level for each in loggers]
    try:
        for each in loggers:
            each.setLevel(logging.CRITICAL)
        with warnings.catch_warnings(), contextlib.redirect_stderr(io.StringIO()):
            warnings.simplefilter("ignore")
            yield
    finally:
        for each, level in zip(loggers, levels, strict=True):
            each.setLevel(level)


def _decompositions() -> dict[Any, Callable[..., Any]]:
    table = torch.export.default_decompositions().materialize()
    return {op: function for op, function in table.items() if not has_converter(str(op))}


def _inline_regions(module: torch.fx.GraphModule) -> None:
    """Turn `torch.no_grad()` into `detach`, since the decomposition would drop it without a word.

    Inlining also keeps the modules and the lines of the operators inside.
    """
    graph, regions = module.graph, torch.ops.higher_order
    for node in list(graph.nodes):
        if node.target is regions.wrap_with_set_grad_enabled:
            has_gradient, body, *operands = node.args
        elif node.target is regions.wrap_with_autocast:
            # Precision is the run's choice, with train.amp.
            has_gradient, (body, *operands) = True, node.args[4:]
        else:
            continue
        inner = getattr(module, body.target)
        _inline_regions(inner)
        placeholders = inner.graph.find_nodes(op="placeholder")
        with graph.inserting_before(node):
            results = graph.graph_copy(inner.graph, dict(zip(placeholders, operands, strict=True)))
            for user in list(node.users):
                assert user.target is operator.getitem
                result = results[user.args[1]]
                if not has_gradient and isinstance(result.meta.get("val"), torch.Tensor):
                    detached = graph.call_function(torch.ops.aten.detach.default, (result,))
                    detached.meta, result = dict(result.meta), detached
                user.replace_all_uses_with(result)
                graph.erase_node(user)
                result.name = user.name
        graph.erase_node(node)
        graph.erase_node(body)
        delattr(module, body.target)
    module.recompile()
