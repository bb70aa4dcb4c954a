"""The inputs on which an export is checked and calibrated."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from unitrain.data import Batch, DataConfig, Dataset, Loader, Preprocessing, Sample, load_data
from unitrain.errors import DataError
from unitrain.ops.free_sizes import evaluate, is_symbolic
from unitrain.ops.ir import Graph
from unitrain.tasks import Task
from unitrain.utils.seeding import generator

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ExportData:
    """The model's own data. Quantising needs both parts; the check takes either."""

    task: Task
    train: Dataset = ()
    val: Dataset = ()
    batch_size: int = DataConfig.batch_size
    workers: int = DataConfig.workers

    def calibration_samples(self, count: int) -> Iterator[Batch]:
        """Yield training samples one by one, drawn from all classes and not augmented."""
        if not len(self.train):
            raise DataError(
                "Quantising calibrates on training images, and the data has none.",
                "Give data with a training split.",
            )
        loader = Loader(_Drawn(self.train, count), 1, collate=self.task.collate)
        return (batch for batch, _ in loader.eval_batches())


class _Drawn:
    """A random part of a dataset, which is the same each time."""

    def __init__(self, dataset: Dataset, count: int) -> None:
        self._dataset = dataset
        self._indices: Sequence[int] = (
            # In order, since a pipeline can only be read forwards.
            sorted(generator(0, "export").permutation(len(dataset))[:count].tolist())
        )

    def __len__(self) -> int:
        return len(self._indices)

    def __getitem__(self, index: int) -> Sample:
        return self._dataset[self._indices[index]]


def check_batch(
    data: ExportData | None, graph: Graph, task: Mapping[str, Any], size: int
) -> tuple[Batch, str]:
    """Return a batch to compare on, and what it consists of."""
    if data is not None and (len(data.val) or len(data.train)):
        dataset, split = (data.val, "validation") if len(data.val) else (data.train, "training")
        loader = Loader(_Drawn(dataset, size), size, collate=data.task.collate)
        batch, noun = next(loader.eval_batches())[0], f"{split} {data.task.inputs_noun}"
        if task.get("preprocessing") or not (fitted := _at_fixed_sizes(batch, graph)):
            return batch, noun
        return {**batch, **fitted}, f"{noun}, cut or repeated to the model's shape,"
    if task.get("preprocessing"):
        batch = _shipped_images(Preprocessing.from_json(task["preprocessing"]), size)
        substitute = "the Fashion-MNIST images that ship with unitrain"
    else:
        batch, substitute = _noise(graph, size), "random noise"
    log.warning("The model's own data is not at hand, so the check runs on %s.", substitute)
    return batch, substitute


def _at_fixed_sizes(batch: Batch, graph: Graph) -> Batch:
    """Return the inputs that had to change, for a model whose length could not be left free."""
    fitted: Batch = {}
    for name, value in graph.inputs.items():
        sizes = zip(value.spec.shape, batch[name].shape, strict=False)
        for axis, (size, own) in enumerate(sizes):
            if axis and not is_symbolic(size) and size != own:
                fitted[name] = fitted.get(name, batch[name]).take(range(size), axis, mode="wrap")
    return fitted


def _shipped_images(preprocessing: Preprocessing, size: int) -> Batch:
    images = load_data(DataConfig(), seed=0, preprocessing=preprocessing).val
    return {"image": np.stack([images[row % len(images)]["image"] for row in range(size)])}


def _noise(graph: Graph, size: int) -> Batch:
    """Make inputs that are spread as normalised data is. 0 and 1 suit any integer input."""
    rng = generator(0, "export")
    batch, lengths = {}, {name: length.seen[0] for name, length in graph.lengths.items()}
    for name, value in graph.inputs.items():
        shape, dtype = (size, *evaluate(value.spec.shape[1:], lengths)), value.spec.dtype
        values = rng.standard_normal(shape) if dtype == "float32" else rng.integers(2, size=shape)
        batch[name] = values.astype(dtype)
    return batch
