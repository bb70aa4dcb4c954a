"""From image files to their likeliest classes."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from unitrain.backend import Backend, Device, load_backend
from unitrain.data import DataConfig, decode_image
from unitrain.data.decode import UnreadableImageError
from unitrain.errors import CheckpointError, require
from unitrain.inference.config import RuntimeConfig
from unitrain.inference.images import image_files
from unitrain.inference.loading import load_artifact
from unitrain.inference.model import LoadedModel
from unitrain.ops.spec import Array
from unitrain.tasks import Classification
from unitrain.train import CheckpointConfig
from unitrain.train.checkpoints import Checkpoints

TOP_K = 5

PathLike = str | os.PathLike[str]
_Decoded = list[tuple[Path, Array | UnreadableImageError]]


@dataclass(frozen=True)
class Score:
    index: int
    label: str
    score: float


@dataclass(frozen=True)
class Prediction:
    file: Path
    top: tuple[Score, ...] = ()
    """The likeliest classes, best first."""
    error: str | None = None
    """Why there are none."""

    def to_json(self) -> dict[str, Any]:
        if self.error is not None:
            return {"file": str(self.file), "error": self.error}
        return {"file": str(self.file), "top": [asdict(score) for score in self.top]}


class Predictor:
    """Classifies images with the preprocessing and the class names that the model carries."""

    def __init__(self, model: LoadedModel) -> None:
        task = Classification.from_description(model.card.task)
        if task.preprocessing is None:
            raise CheckpointError(
                "The model does not say how an image becomes its input.",
                "Train it with task=Classification(classes, preprocessing).",
            )
        self.model = model
        self.classes = task.classes
        self.preprocessing = task.preprocessing

    @classmethod
    def from_artifact(
        cls, path: PathLike, device: Device | str = "cpu", runtime: RuntimeConfig | None = None
    ) -> Predictor:
        return cls(load_artifact(path, device, runtime))

    @classmethod
    def from_run(
        cls,
        path: PathLike,
        backend: Backend | str | None = None,
        device: Device | str = "cpu",
        checkpoint: CheckpointConfig | None = None,
    ) -> Predictor:
        choice = checkpoint or CheckpointConfig()
        saved = Checkpoints(Path(path)).load(choice.load)
        backend = backend if isinstance(backend, Backend) else load_backend(backend, device)
        return cls(LoadedModel.compiled(saved.frozen_model(choice.ema), saved.task, backend))

    def predict(
        self,
        images: PathLike | Iterable[PathLike],
        *,
        top_k: int = TOP_K,
        batch_size: int = DataConfig.batch_size,
    ) -> Iterator[Prediction]:
        """Yield a prediction for each file, in order, as soon as its batch is done.

        `images` is a file, a folder, or any number of either.
        """
        require(top_k >= 1, "top_k", top_k, "1 or more")
        require(batch_size >= 1, "batch_size", batch_size, "1 or more")
        paths = [images] if isinstance(images, str | os.PathLike) else images
        files = (file for path in paths for file in image_files(Path(path)))
        for batch in self._decoded_batches(files, batch_size):
            readable = [image for _, image in batch if isinstance(image, np.ndarray)]
            logits = iter(self._logits(readable))
            for file, image in batch:
                if isinstance(image, UnreadableImageError):
                    yield Prediction(file, error=image.reason)
                else:
                    yield self._ranked(file, next(logits), top_k)

    def _decoded_batches(self, files: Iterator[Path], size: int) -> Iterator[_Decoded]:
        """Decode the next batch while the model works on this one."""
        with ThreadPoolExecutor(1) as pool:

            def start() -> Future[_Decoded]:
                return pool.submit(self._decode, itertools.islice(files, size))

            upcoming = start()
            while batch := upcoming.result():
                upcoming = start()
                yield batch

    def _decode(self, files: Iterable[Path]) -> _Decoded:
        decoded: _Decoded = []
        for file in files:
            try:
                decoded.append((file, self.preprocessing(decode_image(file))))
            except UnreadableImageError as error:
                decoded.append((file, error))
        return decoded

    def _logits(self, images: Sequence[Array]) -> Iterable[Array]:
        return self.model.task_outputs(image=np.stack(images))["logits"].numpy() if images else []

    def _ranked(self, file: Path, logits: Array, top_k: int) -> Prediction:
        if not np.isfinite(logits.max()):
            return Prediction(file, error="the model's output for it is not finite")
        weights = np.exp(logits.astype(np.float64) - logits.max())
        scores = weights / weights.sum()
        # A stable sort gives a tie to the lower index, as validation does.
        best = np.argsort(-logits, kind="stable")[:top_k].tolist()
        return Prediction(file, tuple(Score(i, self.classes[i], float(scores[i])) for i in best))
