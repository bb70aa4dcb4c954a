"""A class for each pixel."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from unitrain import ops
from unitrain.data import Batch, Preprocessing, Sample, decode_image
from unitrain.data.framework_datasets import to_array
from unitrain.data.images.masks.coding import IGNORED, MaskCoding
from unitrain.data.images.masks.dataset import MaskDataset
from unitrain.data.images.masks.drawing import overlay
from unitrain.data.images.masks.tiles import Tile, tile_count, tile_of
from unitrain.errors import ConfigError, DataError, ShapeError, require
from unitrain.nn import Module
from unitrain.ops.spec import Array
from unitrain.ops.tensors import Operand, Tensor
from unitrain.tasks.class_weights import checked_class_weights, resolve_class_weights
from unitrain.tasks.images import ImageTask, stored_preprocessing
from unitrain.tasks.predictions import PredictInput, Prediction, Predictions, PredictOptions
from unitrain.tasks.segmentation.config import SegmentationConfig
from unitrain.tasks.segmentation.loss import segmentation_loss
from unitrain.tasks.segmentation.report import overlay_sections
from unitrain.tasks.segmentation.scoring import pixel_counts, pixel_counts_on_device, pixel_metrics
from unitrain.tasks.task import Tallies, Tally, TaskSetup, overrides
from unitrain.utils.html import Html


class Segmentation(ImageTask):
    """Semantic segmentation, with one class for each pixel.

    Samples are `(image, mask)` pairs, or dicts with those keys.

    A mask holds a class's index for each pixel. Those that are negative or `ignore_index` count
    for nothing. The model returns logits of shape (batch, classes, height, width), which are
    enlarged if they are smaller than the image. With two classes, one channel will do.

    `coding` says what `predict` writes for each class. By default that is its index.
    """

    registered_name, settings_schema, data_kinds = "segmentation", SegmentationConfig, ("masks",)
    output_options, picture_suffix = ("masks", "pictures"), ".overlay.jpg"
    takes_class_weights = True
    # Logits are as large as an image for each class.
    max_predict_batch = 8
    # No model draws every edge exactly.
    sanity_fitted_share = 0.25
    model_noun, model_role, targets_noun = "segmentation model", "segments images", "masks"

    def __init__(
        self,
        classes: Sequence[str],
        preprocessing: Preprocessing | None = None,
        config: SegmentationConfig | None = None,
        *,
        ignore_index: int | None = None,
        class_weights: Sequence[float] | None = None,
        label_smoothing: float = 0.0,
        coding: MaskCoding | None = None,
    ) -> None:
        require(len(classes) > 1, "The task's classes", list(classes), "two names or more")
        require(0 <= label_smoothing < 1, "train.label_smoothing", label_smoothing, "0 to below 1")
        self.classes = tuple(classes)
        self.preprocessing = preprocessing and preprocessing.for_masks()
        self.config = config or SegmentationConfig()
        self.ignore_index = ignore_index
        self.class_weights = checked_class_weights(class_weights, self.classes)
        self.label_smoothing = label_smoothing
        self.coding = coding or MaskCoding.of_indices(self.classes, ignore_index)

    def collate(self, samples: Sequence[Sample]) -> Batch:
        """The samples of `data=masks` may also say which `tile` of an image they are, and
        bring the `full_mask` of an image that was resized."""
        try:
            samples = [_as_dict(sample) for sample in samples]
            images, masks = (np.stack([to_array(s[k]) for s in samples]) for k in ("image", "mask"))
            count, _, height, width = images.shape
            masks = masks[:, 0] if masks.shape[1:] == (1, height, width) else masks
            if masks.shape != (count, height, width):
                raise ValueError(f"images of {images.shape[1:]} and masks of {masks.shape[1:]}")
        except (KeyError, TypeError, ValueError) as error:
            raise DataError(
                f"The samples do not make a batch of images and masks ({error!r}).",
                "Each must be (image, mask) or a dict with those keys, all of one shape: "
                "(channels, height, width) and (height, width).",
            ) from None
        batch = {"image": images, "mask": self._labels(masks)}
        batch["is_first"] = np.array([not s.get("tile") for s in samples], np.int32)
        if "full_mask" in samples[0]:
            sizes = np.array([s["full_mask"].shape for s in samples], np.int32)
            masks = np.full((count, *sizes.max(0)), IGNORED, np.int32)
            for padded, (rows, columns), sample in zip(masks, sizes, samples, strict=True):
                padded[:rows, :columns] = sample["full_mask"]
            batch |= {"full_mask": masks, "full_size": sizes}
        return batch

    def _labels(self, masks: Array) -> Array:
        labels, count = np.nan_to_num(masks).astype(np.int32), len(self.classes)
        is_wrong = labels != masks
        if self.ignore_index is not None:
            labels[labels == self.ignore_index] = IGNORED
        if len(wrong := masks[is_wrong | (labels >= count)]):
            raise DataError(
                f"A mask has the value {wrong[0]:g}, and there are {count} classes.",
                f"Number them from 0 to {count - 1}. To leave such pixels out, give the task "
                "that value as ignore_index.",
            )
        return labels

    def predict(self, model: Module, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        image, count = inputs["image"], len(self.classes)
        logits = _main_output(model(image))
        shape = logits.shape if isinstance(logits, Tensor) else type(logits).__name__
        if not isinstance(logits, Tensor) or logits.ndim != 4 or max(shape[1], 2) != count:
            raise ShapeError(
                f"The model returns {shape}, not logits of shape (batch, {count}, height, width).",
                "End it with a convolution that has one output for each class.",
            )
        if logits.shape[2:] != image.shape[2:]:
            logits = ops.resize(logits, image.shape[2:], "bilinear")
        if logits.shape[1] == 1:
            # The softmax of 0 and x is the sigmoid of x.
            logits = ops.pad(logits, [(1, 0), (0, 0), (0, 0)])
        return {"logits": logits}

    def loss(
        self, outputs: Mapping[str, Tensor], batch: Mapping[str, Tensor]
    ) -> tuple[Tensor, Operand]:
        settings = self.config.dice_weight, self.class_weights, self.label_smoothing
        return segmentation_loss(outputs["logits"], batch["mask"], *settings)

    def device_targets(self) -> Sequence[str] | None:
        is_resized = self.preprocessing is not None and self.preprocessing.resize != "tile"
        needs_values = is_resized or overrides(self, Segmentation, "loss", "tally")
        return None if needs_values else ("mask", "is_first")

    def tally_on_device(
        self, outputs: Mapping[str, Tensor], batch: Mapping[str, Tensor]
    ) -> dict[str, Tensor]:
        pixels = pixel_counts_on_device(outputs["logits"], batch["mask"])
        return {"pixels": pixels, "images": batch["is_first"].sum()}

    def tally(self, outputs: Mapping[str, Array], batch: Batch) -> dict[str, Tally]:
        pixels = np.zeros((3, len(self.classes)), np.int64)
        for row, logits in enumerate(outputs["logits"]):
            if "full_mask" in batch and self.preprocessing:
                height, width = batch["full_size"][row].tolist()
                tile = tile_of((width, height), self.preprocessing)
                predicted, truth = tile.labels(logits), batch["full_mask"][row, :height, :width]
            else:
                predicted, truth = logits.argmax(0), batch["mask"][row]
            pixels += pixel_counts(predicted, truth, len(self.classes))
        return {"pixels": pixels, "images": np.asarray(batch["is_first"].sum())}

    def metrics(self, tallies: Tallies) -> dict[str, Any]:
        return {"count": int(tallies["images"]), **pixel_metrics(tallies["pixels"], self.classes)}

    def score(self, metrics: Mapping[str, Any]) -> float:
        return float(metrics["miou"])

    def describe(self) -> dict[str, Any]:
        return {
            **super().describe(),
            **self.coding.describe(),
            "segmentation": dataclasses.asdict(self.config),
            "ignore_index": self.ignore_index,
            "class_weights": self.class_weights and list(self.class_weights),
            "label_smoothing": self.label_smoothing,
        }

    @classmethod
    def from_description(cls, description: Mapping[str, Any]) -> Segmentation:
        return cls(
            description["classes"],
            stored_preprocessing(description["preprocessing"]),
            SegmentationConfig(**description["segmentation"]),
            coding=MaskCoding.described_in(description),
            **{k: description[k] for k in ("ignore_index", "class_weights", "label_smoothing")},
        )

    @classmethod
    def from_setup(cls, setup: TaskSetup) -> Segmentation:
        classes = tuple(setup.classes or map(str, range(setup.num_classes or 0)))
        require(bool(classes), "model.num_classes", "unset", "given, as the data has no `classes`")
        coding, pixels = None, None
        if isinstance(setup.train, MaskDataset):
            coding, pixels = setup.train.images.coding, setup.train.class_pixels()
        elif setup.train is None and setup.weights:
            coding = MaskCoding.described_in(setup.weights.task)
        return cls(
            classes,
            setup.preprocessing,
            setup.settings,
            class_weights=resolve_class_weights(setup.class_weights, classes, lambda: pixels),
            label_smoothing=setup.label_smoothing,
            coding=coding,
        )

    @classmethod
    def default_settings(cls, data: str, has_lora: bool) -> dict[str, Any]:
        return {
            "model": {"name": "unet"},
            "optimizer": {"name": "adamw", "lr": 1e-3, "decay_vectors": False},
            "schedule": {"name": "cosine", "warmup_ratio": 0.05},
            "train": {"epochs": 20},
        }

    def with_stated_settings(self, stated: Mapping[str, Any]) -> Segmentation:
        for key, value in stated.items():
            if value != getattr(self.config, key):
                raise ConfigError(
                    f"segmentation.{key} is not what the model was trained with.", "Leave it out."
                )
        return self

    def data_arguments(self) -> dict[str, Any]:
        return {**super().data_arguments(), "mask_coding": self.coding}

    def image_inputs(self, file: Path, image: Image.Image) -> Iterator[PredictInput]:
        """An image's tiles share the array in which its mask is put together."""
        assert self.preprocessing is not None
        pixels = np.asarray(self.preprocessing.convert(image))
        mask = np.zeros(pixels.shape[:2], np.min_scalar_type(len(self.classes) - 1))
        count = tile_count(image.size, self.preprocessing)
        for number in range(count):
            tile = tile_of(image.size, self.preprocessing, number)
            arrays, continues = {"image": tile.input(pixels)}, number + 1 < count
            yield PredictInput(file, arrays, context=(tile, mask), continues=continues)

    def make_prediction(
        self, sample: PredictInput, outputs: Mapping[str, Array], options: PredictOptions
    ) -> Prediction:
        tile: Tile
        tile, mask = sample.context
        mask[tile.owned] = tile.labels(outputs["logits"])
        if sample.continues:
            return Prediction(sample.file)
        counts = np.bincount(mask.ravel())
        shares: dict[str, float] = {}
        for label in np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]:
            name = self.classes[label]
            shares[name] = round(shares.get(name, 0) + float(counts[label]) / mask.size, 6)
        return Prediction(sample.file, values={"shares": shares}, mask=mask)

    def draw_mask(self, prediction: Prediction) -> Image.Image:
        assert prediction.mask is not None
        return self.coding.encode(prediction.mask)

    def draw_prediction(self, prediction: Prediction) -> Image.Image:
        assert prediction.mask is not None
        assert self.preprocessing is not None
        image = decode_image(prediction.file, self.preprocessing.value_range)
        return overlay(image, prediction.mask, self.classes)

    def report_sections(
        self, predictions: Iterable[Predictions], metrics: Mapping[str, Any], available: int
    ) -> list[Html]:
        return overlay_sections(predictions, self.classes, self.preprocessing)


def _as_dict(sample: Sample) -> Mapping[str, Any]:
    return (
        sample if isinstance(sample, Mapping) else dict(zip(("image", "mask"), sample, strict=True))
    )


def _main_output(outputs: Any) -> Any:
    """transformers and torchvision name the logits, and PaddleSeg lists them first."""
    if isinstance(outputs, Mapping):
        return outputs.get("logits", outputs.get("out", outputs))
    return outputs[0] if isinstance(outputs, list | tuple) and outputs else outputs
