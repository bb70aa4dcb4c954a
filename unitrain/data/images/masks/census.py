"""The values of all masks together, and what kind of mask they suggest."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from numpy.typing import NDArray

from unitrain.data.images.masks.coding import COLOUR, channels_of
from unitrain.data.images.masks.survey import Survey

TOPS = (255, 65535)
"""The largest values of 8 and 16 bits. Among indices, they mark pixels to be ignored."""
# Nobody paints with a grey or a colour darker than this, so such a value is an index.
DARK = 16
# A value is a region if it has this many solid blocks, and for this share of its own pixels.
_LEAST_SOLID, _SOLID_SHARE = 8, 0.1
# Thin lines are one too with this share of all pixels, unless so many values suggest a blur.
_LARGE_SHARE, _BLUR_LEVELS = 0.02, 6
_LEAST_INDEX_PIXELS = 32


class Census:
    def __init__(self, surveys: Sequence[Survey], by_colour: bool) -> None:
        """`by_colour` reads palette images by their colours, and not by their indices."""
        self.surveys, self.by_colour = surveys, by_colour
        self.pixels, self._solid = Counter[int](), Counter[int]()
        self.files: dict[int, list[int]] = {}
        """The places in `surveys` of the masks that have each value."""
        for place, survey in enumerate(surveys):
            columns = self.values_in(survey), survey.pixels, survey.solid
            for value, pixels, solid in zip(*(x.tolist() for x in columns), strict=True):
                self.pixels[value] += pixels
                self._solid[value] += solid
                self.files.setdefault(value, []).append(place)
        self.palette = None if by_colour else dict(sorted(palette_entries(surveys))) or None

    def values_in(self, survey: Survey) -> NDArray[Any]:
        return survey.colours if self.by_colour and survey.colours is not None else survey.values

    def first_file(self, value: int) -> str:
        return self.surveys[self.files[value][0]].pair.mask

    @cached_property
    def regions(self) -> set[int]:
        """The values that fill areas. The others come of blurred edges, or of a slip of the pen."""
        least = {value: max(_LEAST_SOLID, _SOLID_SHARE * n) for value, n in self.pixels.items()}
        solid = {value for value in self.pixels if self._solid[value] >= least[value]}
        if solid and len(self.pixels) - len(solid) >= _BLUR_LEVELS:
            return solid
        large = _LARGE_SHARE * self.pixels.total()
        return solid | {value for value, pixels in self.pixels.items() if pixels >= large}

    @cached_property
    def is_noisy(self) -> bool:
        """Whether the masks are JPEGs, or once were."""
        has_ripples = all(0 < self.pixels[value] < self.pixels[255] for value in (252, 253, 254))
        return has_ripples or any(survey.is_lossy for survey in self.surveys)

    @cached_property
    def has_indices(self) -> bool:
        """Whether values count classes, so that neighbours have nothing to do with each other."""
        if self.palette or self.is_noisy:
            return bool(self.palette)
        dark = {value for value in self.pixels if 0 < channels_of(value).max() < DARK}
        if dark & self.regions:
            return True
        others = self.pixels.keys() - dark - {0}
        is_ample = sum(self.pixels[value] for value in dark) >= _LEAST_INDEX_PIXELS
        return not others or (others <= set(TOPS) and is_ample)


def palette_entries(surveys: Sequence[Survey]) -> set[tuple[int, int]]:
    """Each index that palette images use, with each colour that it has."""
    return {
        entry
        for survey in surveys
        if survey.colours is not None
        for entry in zip(survey.values.tolist(), survey.colours.tolist(), strict=True)
    }


def needs_colours(surveys: Sequence[Survey], known: Mapping[int, int] | None) -> bool:
    """Whether a palette's indices say less than its colours. `known` are the values expected."""
    entries = palette_entries(surveys)
    indices, colours = ({entry[part] for entry in entries} for part in (0, 1))
    if entries and all(index == colour for index, colour in entries):
        return True  # A ramp of greys is no palette.
    if known and colours <= known.keys() and len(colours) == len(indices) == len(entries):
        return not indices <= known.keys()
    # An optimiser gives each file a palette of its own, and turns only some files into palettes.
    others = {value for each in surveys if each.colours is None for value in each.values.tolist()}
    has_colours = any(value >= COLOUR for value in (*others, *(known or ())))
    return len(entries) > len(indices) or has_colours or bool(others & colours - indices)
