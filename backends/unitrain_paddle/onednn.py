"""Moving chosen ops of a static program to oneDNN, while all others keep Paddle's own kernels.

`FLAGS_use_onednn` would move every op that has a oneDNN kernel, and many of those are wrong for
some shapes or next to some other ops. With the flag off, an op still runs on oneDNN if it belongs
to the `onednn_op` dialect, which only a rewrite rule can create from Python.
"""

import functools
from collections.abc import Iterator
from typing import Any

import paddle
from paddle import pir

from unitrain.ops.interpreter import Handle
from unitrain_paddle import feature_maps
from unitrain_paddle.lowering import kernels

_CHOSEN = "unitrain_onednn"
_FLOAT32 = {"mkldnn_data_type": "float32", "onednn_data_type": ""}
# The attributes that each op has in oneDNN's dialect, besides its usual ones.
_EXTRA_ATTRIBUTES: dict[str, dict[str, Any]] = {
    "conv2d": {**_FLOAT32, "is_test": False, "force_fp32_output": False},
    "conv2d_grad": {"is_test": False},
    "batch_norm": {"fuse_with_relu": False},
    "batch_norm_grad": {"fuse_with_relu": False},
    "swish": {"beta": 1.0},
    "swish_grad": {"beta": 1.0},
    "hardswish": {},
    "hardswish_grad": {},
    "gelu": _FLOAT32,
    "gelu_grad": _FLOAT32,
    "relu": _FLOAT32,
    "relu_grad": {},
    "relu6_grad": {"threshold": 6.0},
    "add": {**_FLOAT32, "use_quantizer": False, "scale_x": 1.0, "scale_y": 1.0, "scale_out": 1.0},
}
_RESERVE_SPACE = 7
_BOOKKEEPING = {"op_callstack", "stop_gradient", "struct_name", _CHOSEN}


def choose(result: Handle) -> Handle:
    """Mark the op that computes `result`. Its backward op follows it to oneDNN."""
    result.get_defining_op().set_bool_attr(_CHOSEN, True)
    return result


def move_chosen_ops(program: Any) -> set[str]:
    """Call this once the gradients are built. It returns the kinds of ops that were moved."""
    block = program.global_block()
    forward = [op for op in _all_ops(block) if op.has_attr(_CHOSEN)]
    backward = {op.id(): op for each in forward for op in _backward_ops(each)}
    chosen = [*forward, *backward.values()]
    if not chosen:
        return set()
    if any(op.name() == "pd_op.conv2d" for op in forward):
        chosen += feature_maps.elementwise_ops(block)
    examples = {op.name(): op for op in chosen}
    for op in _all_ops(block):
        if op.name() in examples:
            op.set_bool_attr(_CHOSEN, False)
    exits = []
    _separate_twins(chosen)
    for op in chosen:
        op.set_bool_attr(_CHOSEN, True)
        exits.append((_exit_of(op), [result.type() for result in op.results()]))
    pir.reset_insertion_point_to_end()
    _register_dialect()
    passes = pir.PassManager()
    for name, op in examples.items():
        passes.register_pass(f"unitrain_{name}", _rule_for(op))
    passes.run(program)
    for exit_op, types in exits:
        if exit_op is None:
            continue
        op = exit_op.operand_source(0).get_defining_op()
        # The rewrite puts an op right after its operands, ahead of writes to a variable.
        op.move_before(exit_op)
        if op.name() == "onednn_op.conv2d_grad":
            # A gradient that nothing needs has no type, and is then not computed.
            for result, kind in zip(op.results(), types, strict=True):
                result.set_type(kind)
    for op in _all_ops(block):
        if op.name() == "onednn_op.batch_norm_grad":
            # Only cuDNN fills it, and it would keep both passes in one piece of the program.
            op.operand(_RESERVE_SPACE).set_source(pir.fake_value())
    return {name.removeprefix("pd_op.") for name in examples}


def _all_ops(block: Any) -> Iterator[Any]:
    for op in block.ops:
        yield op
        for inner in op.blocks():
            yield from _all_ops(inner)


def _backward_ops(op: Any) -> Iterator[Any]:
    """A backward op starts with its forward op's operands, but for the running statistics."""
    operands = op.operands_source()
    operands = [operands[0], *operands[-2:]] if op.name() == "pd_op.batch_norm" else operands
    for user in operands[0].all_used_ops():
        pairs = zip(operands, user.operands_source(), strict=False)
        if user.name() == f"{op.name()}_grad" and all(a.is_same(b) for a, b in pairs):
            yield user


def _separate_twins(ops: list[Any]) -> None:
    """Paddle caches a convolution by its operands' names, so two with other strides would clash."""
    seen = set()
    for op in (op for op in ops if "conv2d" in op.name()):
        key = op.name(), op.operand_source(0).hash(), op.operand_source(1).hash()
        if key in seen:
            pir.set_insertion_point(op)
            op.operand(1).set_source(paddle.assign(op.operand_source(1)))
        seen.add(key)


def _exit_of(op: Any) -> Any:
    """Give each result a single user that is not on oneDNN, and return the first of those.

    Paddle converts to the plain layout before such a user. So no other op meets a blocked layout,
    and each result is converted once.
    """
    first = None
    for result in op.results():
        if result.use_empty() or result.dtype != paddle.float32:
            continue
        pir.set_insertion_point_after(op)
        shared = kernels.share_data(result)
        first = shared.get_defining_op()
        result.replace_all_uses_with(shared)
        first.operand(0).set_source(result)
    return first


@functools.cache
def _register_dialect() -> None:
    """Paddle registers the dialect when it first lowers a program."""
    program = paddle.static.Program()
    with paddle.static.program_guard(program, paddle.static.Program()):
        zero = paddle.zeros([])
    paddle.static.Executor(paddle.CPUPlace()).run(program, {}, [zero], scope=paddle.static.Scope())


def _rule_for(op: Any) -> Any:
    name = op.name().removeprefix("pd_op.")
    usual = sorted(set(op.get_attr_names()) - _BOOKKEEPING)
    context = pir.DrrPatternContext()

    def connect(pattern: Any, call: Any) -> None:
        operands = [pattern.Tensor(f"operand{n}") for n in range(op.num_operands())]
        call(operands, [pattern.Tensor(f"result{n}") for n in range(op.num_results())])

    source = context.SourcePattern()
    attributes = {key: source.Attr(key) for key in usual}
    connect(source, source.Op(op.name(), {**attributes, _CHOSEN: source.Attr(_CHOSEN)}))
    source.AddConstraint(lambda match: match.BoolAttr(_CHOSEN))
    target = source.ResultPattern()
    kinds = {bool: target.BoolAttr, str: target.StrAttr, float: target.Float32Attr}
    extra = {key: kinds[type(value)](value) for key, value in _EXTRA_ATTRIBUTES[name].items()}
    connect(target, target.Op(f"onednn_op.{name}", {**attributes, **extra}))
    return context
