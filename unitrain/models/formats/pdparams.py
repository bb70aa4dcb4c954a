"""The file that `paddle.save` makes of a state dict: a pickle of NumPy arrays."""

import pickle
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from ml_dtypes import bfloat16

from unitrain.data.pickles import read_pickled_dict
from unitrain.errors import CheckpointError, DataError
from unitrain.models.formats.renaming import State
from unitrain.ops.spec import Array

_INTERNAL_NAMES = "StructuredToParameterName@@"


def read_pdparams(path: Path) -> State:
    remedy = "Copy it again, or save it with paddle.save(model.state_dict(), path)."
    try:
        content = read_pickled_dict(path)
    except DataError as error:
        raise CheckpointError(error.cause, remedy) from error
    content.pop(_INTERNAL_NAMES, None)
    for name, value in content.items():
        if not isinstance(name, str) or not isinstance(value, np.ndarray):
            raise CheckpointError(f"{path} holds {name!r}, which is not a named array.", remedy)
    # Paddle stores bfloat16 as uint16.
    return {n: a.view(bfloat16) if a.dtype == np.uint16 else a for n, a in content.items()}


def encode_pdparams(state: Mapping[str, Array]) -> bytes:
    arrays = {name: np.ascontiguousarray(array, np.float32) for name, array in state.items()}
    return pickle.dumps(arrays, protocol=4)
