"""Bounding the buffers that Paddle caches for oneDNN's convolutions.

Each convolution keeps up to six copies of its operands, in the layouts that oneDNN wants, for as
long as the process lives. They are scratch space, and in all they outweigh a network's activations.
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

_SETTINGS = "_ZN3phi25OneDNNContextThreadLocals"
_EVICTING_SESSION = -1
_labels = itertools.count()


class _ShortString(ctypes.Structure):
    """libstdc++'s `std::string`, for up to 15 characters."""

    _fields_ = (("data", ctypes.c_void_p), ("size", ctypes.c_size_t), ("text", ctypes.c_char * 16))


def insert_evictions(convolutions: Sequence[Any]) -> None:
    """Evict the cache before each run of these ops that fills it with `MOST_BYTES`."""
    sizes = list(map(_cached_bytes, convolutions))
    if sum(sizes) <= MOST_BYTES:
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
                attrs={"infer_meta_fn_ptr": _same, "fn_ptr": _evict},
                inplace_map={},
            )


def _cached_bytes(op: Any) -> int:
    """A backward op has two kernels, and each takes its own copy of the result's gradient."""
    operands = op.operands_source()
    return 4 * sum(math.prod(x.shape) for x in (*operands, *operands[2:]))


def _same(x: Any) -> Any:
    return x


def _evict(x: Any) -> Any:
    """Do what Paddle Inference does for a new input shape. Python has no call for it.

    The cache has room for one shape, so the next convolution frees all that came before it.
    """
    fetch, set_session, set_capacity, set_shape = _cache_functions()
    label = b"%x" % next(_labels)
    shape = _ShortString(size=len(label), text=label)
    shape.data = ctypes.addressof(shape) + _ShortString.text.offset
    settings = ctypes.c_void_p(fetch())
    set_session(settings, ctypes.c_ssize_t(_EVICTING_SESSION))
    set_capacity(settings, 1)
    set_shape(settings, ctypes.byref(shape))
    return x


@functools.cache
def _cache_functions() -> list[Callable[..., Any]]:
    """The C++ functions that return this thread's settings, and those that change them."""
    library = ctypes.CDLL(str(Path(paddle.__file__).parent / "libs" / "libphi_core.so"))
    names = (
        "5fetchEv",
        "4Body25set_cur_onednn_session_idEm",
        "4Body34set_cur_input_shape_cache_capacityEi",
        "4Body23set_cur_input_shape_strENSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE",
    )
    fetch, *setters = (library[_SETTINGS + name] for name in names)
    fetch.restype = ctypes.c_void_p
    return [fetch, *setters]
