"""Comparing an exported model's outputs with the checkpoint's."""

import itertools
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from unitrain.data import Batch
from unitrain.errors import ExportError
from unitrain.export.deployable import Deployable
from unitrain.inference import LoadedModel
from unitrain.ops.free_sizes import Length
from unitrain.ops.spec import Array
from unitrain.tasks.ending import Ending

# The largest difference allowed, as a share of the output's largest magnitude.
TOLERANCE = 1e-4
_REMEDY = "No file was written. Try another export.format, and report this as a bug."


def batch_sizes(source: Deployable) -> tuple[int, int]:
    fixed = source.metadata.fixed_batch
    return (fixed, fixed) if fixed else (1, 3)


class CheckBatch(NamedTuple):
    inputs: Batch
    """As the exported graph takes them."""
    expected: dict[str, Array]
    lengths: dict[str, int]

    @property
    def has_nan(self) -> bool:
        return any(np.isnan(x).any() for x in self.expected.values())


def check_batches(source: Deployable, samples: Batch) -> list[CheckBatch]:
    """Cut a batch of each size from `samples`, and add batches of lengths that are new."""
    bounds = itertools.pairwise(itertools.accumulate(batch_sizes(source), initial=0))
    batches = [{name: x[start:stop] for name, x in samples.items()} for start, stop in bounds]
    own = {name: _own_length(length, samples) for name, length in source.lengths.items()}
    found = [_at_lengths(source, batch, source.fixed_lengths or own) for batch in batches]
    if any(batch.has_nan for batch in found):
        shapes = ", ".join(f"{name} of shape {x.shape}" for name, x in found[0].inputs.items())
        raise ExportError(
            f"The checkpoint itself gives NaN for {shapes}, so no export can be checked.",
            "Check the data. With export.length, stay within the model's table of positions.",
        )
    free = source.graph.lengths
    for candidates in (_shorter, _longer) if free else ():
        for sizes in zip(*map(candidates, free.values()), strict=False):
            batch = _at_lengths(source, batches[-1], dict(zip(free, sizes, strict=True)))
            # Past the end of a table of positions, the model itself has no result.
            if not batch.has_nan:
                found.append(batch)
                break
    return found


def _own_length(length: Length, samples: Batch) -> int:
    name, axis = length.axes[0]
    size: int = samples[name].shape[axis]
    return size if length.allows(size) else length.seen[0]


def _shorter(length: Length) -> list[int]:
    """Return up to three unseen lengths below the longest. Broadcasting hides faults at 1."""
    sizes = (*range(2, max(length.seen)), 1)
    return [size for size in sizes if length.allows(size) and size not in length.seen][:3] or (
        _longer(length)
    )


def _longer(length: Length) -> list[int]:
    longest = max(length.seen)
    return [size for size in (longest + 3, longest + 1) if length.allows(size)]


def _at_lengths(source: Deployable, batch: Batch, sizes: dict[str, int]) -> CheckBatch:
    """Cut the samples short, or repeat them."""
    batch = dict(batch)
    for name, size in sizes.items():
        for key, axis in source.lengths[name].axes:
            batch[key] = batch[key].take(range(size), axis, mode="wrap")
    return CheckBatch(source.inputs_for(batch), source.expected_outputs(batch), sizes)


def largest_difference(exported: LoadedModel, batches: Iterable[CheckBatch]) -> float:
    """Run each batch, and refuse a difference above the tolerance."""
    largest = 0.0
    for batch in batches:
        outputs = exported(**batch.inputs)
        for name, expected in batch.expected.items():
            difference = _relative_difference(outputs[name], expected)
            if not difference <= TOLERANCE:
                raise ExportError(
                    f"The exported model's {name}, of shape {outputs[name].shape}, differs from "
                    f"the checkpoint's, of shape {expected.shape}, by {difference:.1e} of its "
                    f"size; {TOLERANCE:.0e} is allowed.",
                    _REMEDY,
                )
            largest = max(largest, difference)
    return largest


def require_final_results(
    exported: LoadedModel, batches: Iterable[CheckBatch], ending: Ending
) -> None:
    for batch in batches:
        results = exported(**batch.inputs)
        if fault := ending.fault(results, batch.expected, batch.inputs, TOLERANCE):
            raise ExportError(f"The exported model is wrong: {fault}.", _REMEDY)


def _relative_difference(actual: Array, expected: Array) -> float:
    if actual.shape != expected.shape:
        return np.inf
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    differing = actual != expected
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=np.finfo(np.float32).tiny)
    return float(np.abs(actual[differing] - expected[differing]).max(initial=0) / scale)
