"""Arrays from the raw bytes that files of weights hold."""

from collections.abc import Sequence

import numpy as np

from unitrain.ops.spec import Array

_NUMPY_TYPES = {
    "bool",
    *(f"float{bits}" for bits in (16, 32, 64)),
    *(f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)),
}


def decode_array(content: bytes, element_type: str, shape: Sequence[int]) -> Array:
    """Raise ValueError if the type is unknown, or if the content does not fill the shape."""
    if element_type == "bfloat16":
        return widen_bfloat16(np.frombuffer(content, "<u2")).reshape(shape)
    if element_type not in _NUMPY_TYPES:
        raise ValueError(f"it has a tensor of type {element_type[:20]!r}")
    return np.frombuffer(content, np.dtype(element_type).newbyteorder("<")).reshape(shape)


def widen_bfloat16(bits: Array) -> Array:
    """NumPy has no bfloat16, which is the upper half of a float32."""
    return (bits.astype(np.uint32) << 16).view(np.float32)
