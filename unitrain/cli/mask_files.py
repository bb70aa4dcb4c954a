"""The masks that `predict` writes."""

import dataclasses
from contextlib import suppress
from pathlib import Path

from PIL import PngImagePlugin

from unitrain.data.images.decode import UnreadableImageError, open_image
from unitrain.errors import ConfigError
from unitrain.tasks import Prediction, Task
from unitrain.utils.files import open_atomically

DEFAULT_FOLDER = Path("predicted_masks")
_MARK = ("Software", "unitrain")


class MaskWriter:
    """Names each mask as a training set would: a PNG of its image's name."""

    def __init__(self, task: Task, folder: Path) -> None:
        self._task, self.folder = task, folder
        self._written: set[Path] = set()

    def write(self, prediction: Prediction, name: Path) -> Prediction:
        """Return the prediction with its mask's path among its values."""
        path = self.folder / name.with_suffix(".png")
        # For a.jpg beside a.png.
        while path in self._written:
            path = path.with_name(f"{path.name}.png")
        if path.exists() and not _is_predicted(path):
            raise ConfigError(
                f"{path} was not written by predict, and may be a true mask.",
                "Name another folder with masks=.",
            )
        notes = PngImagePlugin.PngInfo()
        notes.add_text(*_MARK)
        with open_atomically(path) as file:
            self._task.draw_mask(prediction).save(file, "PNG", pnginfo=notes)
        self._written.add(path)
        values = {"mask": str(path), **(prediction.values or {})}
        return dataclasses.replace(prediction, values=values)


def _is_predicted(path: Path) -> bool:
    with suppress(UnreadableImageError), open_image(path) as image:
        return _MARK in image.info.items()
    return False
