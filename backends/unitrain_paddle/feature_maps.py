"""Finding the elementwise ops between convolutions, which Paddle's own kernels run on one core."""

import math
from typing import Any

import paddle
from paddle import pir

# For fewer elements, setting oneDNN up takes longer than the other cores save.
FEWEST = 1 << 16
# ReLU6 itself is left out, because oneDNN's turns NaN into 0.
_ELEMENTWISE = {"pd_op.relu", "pd_op.relu_grad", "pd_op.relu6_grad", "pd_op.add"}


def elementwise_ops(block: Any) -> list[Any]:
    """Return the ops that may move to oneDNN, after reducing all sums of gradients to `add`."""
    for op in block.ops:
        if op.name() == "pd_op.add_grad" and _are_feature_maps(op.operands_source()):
            # Without broadcasting, the kernel only makes two copies of the gradient.
            _replace(op, op.operand_source(2))
        elif op.name() == "pd_op.add_n":
            joined = op.operand_source(0).get_defining_op()
            is_own = joined.name() == "builtin.combine" and joined.result(0).has_one_use()
            if is_own and _are_feature_maps(joined.operands_source()):
                pir.set_insertion_point(op)
                first, *others = joined.operands_source()
                _replace(op, sum(others, first))
                joined.erase()
    pir.reset_insertion_point_to_end()
    return [
        op
        for op in block.ops
        if op.name() in _ELEMENTWISE and _are_feature_maps(op.operands_source())
    ]


def _are_feature_maps(operands: list[Any]) -> bool:
    shape = operands[0].shape
    is_large = len(shape) == 4 and math.prod(shape) >= FEWEST
    return is_large and all(x.shape == shape and x.dtype == paddle.float32 for x in operands)


def _replace(op: Any, value: Any) -> None:
    for result in op.results():
        result.replace_all_uses_with(value)
    op.erase()
