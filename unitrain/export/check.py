"""Comparing an exported model's outputs with the checkpoint's."""

import itertools

import numpy as np

from unitrain.data import Batch
from unitrain.errors import ExportError
from unitrain.export.deployable import Deployable
from unitrain.inference import LoadedModel
from unitrain.ops.spec import Array

# The largest difference allowed, as a share of the output's largest magnitude.
TOLERANCE = 1e-4


def batch_sizes(source: Deployable) -> tuple[int, int]:
    fixed = source.card.fixed_batch
    return (fixed, fixed) if fixed else (1, 3)


def largest_difference(exported: LoadedModel, source: Deployable, samples: Batch) -> float:
    """Run a batch of each size, cut from `samples`, and refuse a difference above the tolerance."""
    largest = 0.0
    for start, stop in itertools.pairwise(itertools.accumulate(batch_sizes(source), initial=0)):
        batch = {name: array[start:stop] for name, array in samples.items()}
        outputs = exported(**source.inputs_for(batch))
        for name, expected in source.expected_outputs(batch).items():
            difference = _relative_difference(outputs[name], expected)
            if not difference <= TOLERANCE:
                raise ExportError(
                    f"The exported model's {name}, of shape {outputs[name].shape}, differs from "
                    f"the checkpoint's, of shape {expected.shape}, by {difference:.1e} of its "
                    f"size; {TOLERANCE:.0e} is allowed.",
                    "No file was written. Try another export.format, and report this as a bug.",
                )
            largest = max(largest, difference)
    return largest


def _relative_difference(actual: Array, expected: Array) -> float:
    if actual.shape != expected.shape:
        return np.inf
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    differing = actual != expected
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=np.finfo(np.float32).tiny)
    return float(np.abs(actual[differing] - expected[differing]).max(initial=0) / scale)
