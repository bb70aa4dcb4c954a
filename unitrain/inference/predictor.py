"""From image files to their likeliest classes, or to their boxes."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from unitrain.backend import Backend, Device, load_backend
from unitrain.data import DataConfig, decode_image
from unitrain.data.images.decode import UnreadableImageError
from unitrain.data.images.drawing import draw_boxes, legible_name
from unitrain.data.images.files import image_files
from unitrain.engine.checkpoint import Checkpoints
from unitrain.engine.config import CheckpointConfig
from unitrain.errors import CheckpointError, require
from unitrain.inference.config import RuntimeConfig
from unitrain.inference.loading import load_artifact
from unitrain.inference.model import LoadedModel
from unitrain.ops.spec import Array
from unitrain.tasks import Detection
from unitrain.tasks.detection.suppression import MIN_SCORE, detections
from unitrain.tasks.stored import stored_task

TOP_K = 5

PathLike = str | os.PathLike[str]


class _Input(NamedTuple):
    values: Array
    size: tuple[int, int]
    """The file's own width and height."""


_Decoded = list[tuple[Path, _Input | UnreadableImageError]]


@dataclass(frozen=True)
class Score:
    index: int
    label: str
    score: float


@dataclass(frozen=True)
class Box(Score):
    xyxy: tuple[float, ...]
    """Left, top, right and bottom, in the pixels of the image as a viewer shows it."""


@dataclass(frozen=True)
class Prediction:
    file: Path
    top: tuple[Score, ...] = ()
    """The likeliest classes, best first."""
    error: str | None = None
    """Why there is no result."""
    boxes: tuple[Box, ...] | None = None
    """What a detector found, best first."""

    def to_json(self) -> dict[str, Any]:
        if self.error is not None:
            return {"file": str(self.file), "error": self.error}
        if self.boxes is not None:
            return {"file": str(self.file), "boxes": [asdict(box) for box in self.boxes]}
        return {"file": str(self.file), "top": [asdict(score) for score in self.top]}


class Predictor:
    """Runs a model on images, with the preprocessing and the class names that it carries."""

    def __init__(self, model: LoadedModel) -> None:
        self._task = task = stored_task(model.card.task)
        if task.preprocessing is None:
            raise CheckpointError(
                "The model does not say how an image becomes its input.",
                f"Train it with task={type(task).__name__}(classes, preprocessing).",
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
        min_score: float = MIN_SCORE,
        batch_size: int = DataConfig.batch_size,
    ) -> Iterator[Prediction]:
        """Yield a prediction for each file, in order, as soon as its batch is done.

        `images` is a file, a folder, or any number of either. `top_k` is for a classifier,
        and `min_score` for a detector.
        """
        require(top_k >= 1, "top_k", top_k, "1 or more")
        require(0 <= min_score <= 1, "min_score", min_score, "from 0 to 1")
        require(batch_size >= 1, "batch_size", batch_size, "1 or more")
        paths = [images] if isinstance(images, str | os.PathLike) else images
        files = (file for path in paths for file in image_files(Path(path)))
        for batch in self._decoded_batches(files, batch_size):
            readable = [image.values for _, image in batch if isinstance(image, _Input)]
            outputs, rows = self._outputs(readable), itertools.count()
            for file, image in batch:
                if isinstance(image, UnreadableImageError):
                    yield Prediction(file, error=image.reason)
                    continue
                row = next(rows)
                if not all(np.isfinite(x[row].max()) for x in outputs.values()):
                    yield Prediction(file, error="the model's output for it is not finite")
                elif isinstance(self._task, Detection):
                    frame = self.preprocessing.frame(image.size)
                    found = detections(outputs, row, frame, self._task.config, min_score)
                    yield Prediction(file, boxes=tuple(map(self._box, found.tolist())))
                else:
                    yield Prediction(file, self._ranked(outputs["logits"][row], top_k))

    def draw(self, prediction: Prediction) -> Image.Image:
        """Return the prediction's image, with its boxes drawn on it."""
        boxes = [
            (box.xyxy, box.index, f"{legible_name(box.index, self.classes)} {box.score:.2f}")
            for box in prediction.boxes or ()
        ]
        return draw_boxes(decode_image(prediction.file), reversed(boxes))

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
                image = decode_image(file)
                decoded.append((file, _Input(self.preprocessing(image), image.size)))
            except UnreadableImageError as error:
                decoded.append((file, error))
        return decoded

    def _outputs(self, images: Sequence[Array]) -> dict[str, Array]:
        outputs = self.model.task_outputs(image=np.stack(images)) if images else {}
        return {name: output.numpy() for name, output in outputs.items()}

    def _box(self, row: list[float]) -> Box:
        *corners, score, label = row
        xyxy = tuple(round(corner, 2) for corner in corners)
        return Box(int(label), self.classes[int(label)], score, xyxy)

    def _ranked(self, logits: Array, top_k: int) -> tuple[Score, ...]:
        weights = np.exp(logits.astype(np.float64) - logits.max())
        scores = weights / weights.sum()
        # A stable sort gives a tie to the lower index, as validation does.
        best = np.argsort(-logits, kind="stable")[:top_k].tolist()
        return tuple(Score(i, self.classes[i], float(scores[i])) for i in best)
