"""The other end of `lite_runtime`: `python lite_worker.py MODEL.ms` answers batches on its pipes.

It runs in MindSpore Lite's environment, which may have Python 3.7 and does not have unitrain.
"""

import contextlib
import os
import pickle
import sys
from typing import Any

import mindspore_lite as lite
import numpy as np


def serve(path: str) -> None:
    # Lite prints to stdout, so the replies get a copy of it to themselves.
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    context, model = lite.Context(), lite.Model()
    context.target = ["cpu"]
    model.build_from_file(path, lite.ModelType.MINDIR_LITE, context)
    # The first, empty reply says that the model has loaded.
    results: list[Any] = []
    while True:
        pickle.dump([(y.tobytes(), y.dtype.name, y.shape) for y in results], replies)
        replies.flush()
        request = pickle.load(sys.stdin.buffer)
        arrays = [np.frombuffer(content, dtype).reshape(shape) for content, dtype, shape in request]
        shapes = [list(array.shape) for array in arrays]
        if shapes != [list(tensor.shape) for tensor in model.get_inputs()]:
            model.resize(model.get_inputs(), shapes)
        tensors = model.get_inputs()
        for position, array in enumerate(arrays):
            tensors[position].set_data_from_numpy(array)
        results = [tensor.get_data_to_numpy() for tensor in model.predict(tensors)]


if __name__ == "__main__":
    with contextlib.suppress(EOFError):
        serve(sys.argv[1])
