"""Bounding the buffers that Paddle caches for oneDNN's convolutions.

Each convolution keeps up to six copies of its operands, in the layouts that oneDNN wants, for as
long as the process lives. They are scratch space, and in all they outweigh a network's activations.

Paddle Inference has a mode in which the cache holds one input shape, and a new shape evicts all
else. So an op inside the program turns that mode on, and announces a new shape. Python has no
binding for those settings, so they are reached by their C++ names.
"""

import ctypes
import functools
import itertools
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import paddle
from paddle import pir

from unitrain_paddle.lowering import kernels

# A program whose convolutions need no more than this keeps their buffers from run to run.
MOST_BYTES = 64 << 20

# UNITRAIN_TUNED=1 may bring any version here, but these names are private.
_HAS_KNOWN_NAMES = paddle.__version__ == "3.3.1"
_SETTINGS = "_ZN3phi25OneDNNContextThreadLocals"
_STRING = "NSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE"
_EVICTING_SESSION = ctypes.c_size_t(-1)


class _String(ctypes.Structure):
    """libstdc++'s `std::string`, for a function that only reads it."""

    _fields_ = (("text", ctypes.c_char_p), ("size", ctypes.c_size_t), ("spare", ctypes.c_char * 16))


def insert_evictions(convolutions: Sequence[Any]) -> None:
    """Evict before the first of these ops, and whenever the next one would exceed `MOST_BYTES`."""
    sizes = list(map(_cached_bytes, convolutions))
    if sum(sizes) <= MOST_BYTES or not _HAS_KNOWN_NAMES:
        return
    held = math.inf
    for op, size in zip(convolutions, sizes, strict=True):
        held += size
        if held > MOST_BYTES:
            held = size
            pir.set_insertion_point(op)
            kernels._run_python_op(
                paddle.zeros([]),
                name="unitrain_evict",
                input_names=["x"],
                output_names=["y"],
                attrs={"infer_meta_fn_ptr": _same, "fn_ptr": _evicting_identity()},
                inplace_map={},
            )
    pir.reset_insertion_point_to_end()


def _cached_bytes(op: Any) -> int:
    """A backward op has two kernels, and each takes its own copy of the result's gradient."""
    operands = op.operands_source()
    return 4 * sum(math.prod(x.shape) for x in (*operands, *operands[2:]))


def _same(x: Any) -> Any:
    return x


@functools.cache
def _evicting_identity() -> Callable[[Any], Any]:
    """Build the op's function from built-ins, so that it runs no Python code.

    That would be where Ctrl-C is raised, and Paddle would turn it into a `SystemError`.
    """
    library = ctypes.CDLL(str(Path(paddle.__file__).parent / "libs" / "libphi_core.so"))
    this_thread = library[f"{_SETTINGS}5fetchEv"]
    this_thread.restype = ctypes.POINTER(ctypes.c_char)
    shapes = [ctypes.byref(_String(b"%02d" % number, 2)) for number in range(100)]
    settings: dict[str, list[Any]] = {
        "25set_cur_onednn_session_idEm": [_EVICTING_SESSION],
        "34set_cur_input_shape_cache_capacityEi": [1],
        f"23set_cur_input_shape_strE{_STRING}": shapes,
    }
    calls = (
        map(library[f"{_SETTINGS}4Body{setter}"], iter(this_thread, None), itertools.cycle(values))
        for setter, values in settings.items()
    )
    # Each time, `zip` makes the three calls and stops at the empty tuple. So `next` returns its
    # second argument, which is the op's operand.
    return functools.partial(next, zip(*calls, (), strict=False))
