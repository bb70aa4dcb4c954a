"""Images with masks, for `load_data` and `check_data`."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from unitrain.data.images.examples import Collection, Complain, Examples, Integers
from unitrain.data.images.input_defaults import choose_preprocessing
from unitrain.data.images.kind import ImageKind
from unitrain.data.images.masks.classes import settle_classes
from unitrain.data.images.masks.coding import MaskCoding
from unitrain.data.images.masks.dataset import AugmentedMaskDataset, MaskDataset
from unitrain.data.images.masks.images import MEMORY_CACHE_BYTES, MaskedImages
from unitrain.data.images.masks.layout import Layout
from unitrain.data.images.masks.legends import Legend, legend_files, read_legend
from unitrain.data.images.masks.pairing import Pair
from unitrain.data.images.masks.survey import Survey, survey_all
from unitrain.data.images.preprocessing import Preprocessing
from unitrain.data.listing import abridged
from unitrain.data.root import DataRoot
from unitrain.errors import ConfigError, DataError

log = logging.getLogger(__name__)

# What the shipped encoders divide a side by.
_STRIDE = 32


class MaskKind(ImageKind):
    unit = "pixels"

    def read(
        self,
        root: DataRoot,
        classes: Sequence[str] | None,
        num_classes: int | None,
        complain: Complain,
    ) -> tuple[Collection, tuple[str, ...]]:
        train, val = Layout(root, complain).splits()
        surveys = self._surveys(root, list(dict.fromkeys([*train, *(val or ())])), complain)
        _note_doubts(surveys, root)
        trained = self.mask_coding or (MaskCoding.of_indices(classes) if classes else None)
        settled = settle_classes(surveys, _legend(root), trained, bool(classes), root, complain)
        names = settled.coding.classes
        if num_classes not in (None, len(names)):
            raise ConfigError(
                f"model.num_classes is {num_classes}, and the masks have {len(names)} classes.",
                "Leave it out. data.mask_values= lists classes that no mask has.",
            )
        images = MaskedImages(root.path, surveys, settled)
        rows = {survey.pair: row for row, survey in enumerate(surveys)}

        def split(pairs: Sequence[Pair]) -> Examples:
            own = np.array([rows[pair] for pair in dict.fromkeys(pairs) if pair in rows], np.int64)
            return Examples(images, own, np.zeros_like(own))

        return Collection(split(train) or None, None if val is None else split(val), names), names

    def _surveys(self, root: DataRoot, pairs: list[Pair], complain: Complain) -> list[Survey]:
        results = survey_all(root.path, pairs)
        surveys = [result for result in results if isinstance(result, Survey)]
        root.use(root.path / survey.pair.mask for survey in surveys)
        root.flaws_summary = "pair(s) of image and mask are left out"
        for pair, result in zip(pairs, results, strict=True):
            if isinstance(result, DataError):
                root.leave_out((root.path / x for x in pair), "the image or its mask has a problem")
                if self.config.on_error == "skip":
                    root.flaws.append(result)
                else:
                    remedy = f"{result.remedy} data.on_error=skip goes on without such pairs."
                    complain(DataError(result.cause, remedy))
        if not surveys:
            first = cast(DataError, results[0])
            cause = f"None of the {len(pairs)} images and masks can be used. {first.cause}"
            raise DataError(cause, first.remedy)
        return surveys

    def preprocessing(self, of_weights: Preprocessing | None, examples: Examples) -> Preprocessing:
        chosen = choose_preprocessing(self.config, of_weights, examples)
        if chosen.resize == "crop" and not (self.config.size or self.config.width):
            # A classifier's size says little here, and a tile larger than every image is padding.
            largest = cast(MaskedImages, examples.images).sizes.max(0)[::-1]
            height, width = np.minimum(chosen.size, -(-largest // _STRIDE) * _STRIDE).tolist()
            chosen = replace(chosen, size=(height, width))
        return chosen.for_masks()

    def evaluation_set(
        self, examples: Examples, preprocessing: Preprocessing, classes: Sequence[str]
    ) -> MaskDataset:
        return MaskDataset(examples, preprocessing, self.config.on_error == "skip")

    def training_set(
        self, examples: Examples, preprocessing: Preprocessing, classes: Sequence[str]
    ) -> MaskDataset:
        config, skip = self.config, self.config.on_error == "skip"
        crops = AugmentedMaskDataset(
            examples, preprocessing, skip, config.augment, cached=config.cache
        )
        size = crops.images.sizes[examples.rows].prod(1).sum() * (preprocessing.channels + 2)
        if size > MEMORY_CACHE_BYTES and len(crops) > 4 * len(examples) and not config.cache:
            log.warning(
                "The training images are too many to keep in memory, so most crops decode a whole "
                "image. data.cache=true keeps them decoded on disk, in %.1f GB.",
                size / 1e9,
            )
        return crops

    def counts(self, examples: Examples, num_classes: int) -> Integers:
        pixels = cast(MaskedImages, examples.images).class_pixels[examples.rows]
        return np.asarray(pixels.sum(0, np.int64))


def _legend(root: DataRoot) -> Legend | None:
    config = root.config
    files = [config.label_names] if config.label_names else legend_files(root.path)
    if config.mask_values or config.mask_names:
        root.leave_out(files, "the settings name the classes", expected=True)
        return None
    root.use(files)
    legends = list(map(read_legend, files))
    if len(set(legends)) > 1:
        raise DataError(
            f"The files {root.shown(files)} name other classes.",
            "Choose one with data.label_names=.",
        )
    return legends[0] if legends else None


def _note_doubts(surveys: Sequence[Survey], root: DataRoot) -> None:
    doubts = {
        "are JPEGs, whose edges are blurred": [x.pair.mask for x in surveys if x.is_lossy],
        "have transparent pixels, which count as 0; a mask that has no colour is read from its "
        "alpha channel": [x.pair.mask for x in surveys if x.is_transparent],
        "belong to images that EXIF turns, and are taken to fit them as a viewer shows them": [
            x.pair.mask for x in surveys if x.is_turned
        ],
    }
    for doubt, masks in doubts.items():
        if masks:
            root.notes.append(f"{len(masks)} mask(s) ({abridged(masks, 3)}) {doubt}.")
