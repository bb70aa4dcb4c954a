"""Bounding the buffers that Paddle caches for oneDNN's convolutions.

Each convolution keeps up to six copies of its operands, in the layouts that oneDNN wants, for as
long as the process lives. They are scratch space, and in all they outweigh a network's activations.

Paddle Inference has a mode in which the cache holds one input shape, and a new shape evicts all
else. So a program runs in pieces, and a new shape is announced before each. Python has no binding
for those settings, so they are reached by their C++ names. A Python op inside the program could
not do this: once one exists, Paddle Inference aborts the process.
"""

import ctypes
import functools
import itertools
import math
from pathlib import Path
from typing import Any

import paddle

# A program whose convolutions need no more than this keeps their buffers from run to run.
MOST_BYTES = 128 << 20

# UNITRAIN_TUNED=1 may bring any version here, but these names are private.
_HAS_KNOWN_NAMES = paddle.__version__ == "3.3.1"
_SETTINGS = "_ZN3phi25OneDNNContextThreadLocals"
_STRING = "NSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE"
_EVICTING_SESSION = ctypes.c_size_t(-1)
_shapes = itertools.count()


class _String(ctypes.Structure):
    """libstdc++'s `std::string`, for a function that only reads it."""

    _fields_ = (("text", ctypes.c_char_p), ("size", ctypes.c_size_t), ("spare", ctypes.c_char * 16))


def eviction_points(program: Any) -> set[int]:
    """Return the id of each convolution that would take the cache past `MOST_BYTES`."""
    points: set[int] = set()
    held = 0
    for op in program.global_block().ops if _HAS_KNOWN_NAMES else ():
        if op.name().startswith("onednn_op.conv2d"):
            size = _cached_bytes(op)
            held += size
            if held > MOST_BYTES:
                held = size
                points.add(op.id())
    return points


def _cached_bytes(op: Any) -> int:
    """A backward op has two kernels, and each takes its own copy of the result's gradient."""
    operands = op.operands_source()
    return 4 * sum(math.prod(x.shape) for x in (*operands, *operands[2:]))


@functools.cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL(str(Path(paddle.__file__).parent / "libs" / "libphi_core.so"))


def evict() -> None:
    """Have this thread's next convolution free what all earlier ones have cached."""
    library, shape = _library(), b"%x" % next(_shapes)
    this_thread = getattr(library, f"{_SETTINGS}5fetchEv")
    this_thread.restype = ctypes.POINTER(ctypes.c_char)
    for setter, value in (
        ("25set_cur_onednn_session_idEm", _EVICTING_SESSION),
        ("34set_cur_input_shape_cache_capacityEi", 1),
        (f"23set_cur_input_shape_strE{_STRING}", ctypes.byref(_String(shape, len(shape)))),
    ):
        getattr(library, f"{_SETTINGS}4Body{setter}")(this_thread(), value)
