"""Writing each image straight into its row of the batch, which spares two copies of it."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeAlias, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from unitrain.data.dataset import Sample

Allocate: TypeAlias = Callable[[tuple[int, ...]], NDArray[np.float32]]
"""Returns an empty array of a shape. In a worker, it lies in shared memory."""


@runtime_checkable
class WritesInPlace(Protocol):
    """A dataset whose training images all have one shape, and can go into a given array."""

    @property
    def augmented_shape(self) -> tuple[int, ...]: ...

    def augmented(
        self, index: int, random: np.random.Generator, /, out: NDArray[np.float32] | None = None
    ) -> Sample:
        """Return a training sample whose image is `out`."""


class PreallocatedSamples(list[Sample]):
    """A batch's samples, with the array whose rows their images are written into."""

    def __init__(self, images: NDArray[np.float32]) -> None:
        self.images = images
        self.rows = list(images)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy is a plain list, since the images of a deep one are no views of one array."""
        return list, (list(self),)


def allocate_locally(shape: tuple[int, ...]) -> NDArray[np.float32]:
    return np.empty(shape, np.float32)


def stack_images(images: Sequence[NDArray[Any]], samples: Sequence[Sample]) -> NDArray[Any]:
    """The same as `np.stack(images)`, with no copy if the images of `samples` are in one array."""
    # A user's `collate` may have replaced or reordered them before it called ours.
    if isinstance(samples, PreallocatedSamples) and [*map(id, images)] == [*map(id, samples.rows)]:
        return samples.images
    return np.stack(images)
