"""From the values that masks have to classes: as the user says, else by how they look."""

import itertools
import logging
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from unitrain.data.config import DataConfig
from unitrain.data.images.examples import Complain
from unitrain.data.images.masks.census import TOPS, Census, needs_colours
from unitrain.data.images.masks.coding import (
    COLOUR,
    IGNORED,
    MaskCoding,
    parse_value,
    spelt,
)
from unitrain.data.images.masks.heuristics import (
    MAX_CLASSES,
    NEAR_IN_JPEG,
    apparent_classes,
    blurred_indices,
    distance_between,
    doubtful_indices,
    is_alias,
    nearest_of,
    void_values,
)
from unitrain.data.images.masks.legends import Legend
from unitrain.data.images.masks.survey import Survey
from unitrain.data.listing import abridged
from unitrain.data.root import DataRoot
from unitrain.errors import ConfigError, DataError

log = logging.getLogger(__name__)

_MOST_STRAY_SHARE = 0.25
_NO_JPEG = "JPEG blurs indices beyond repair: save the masks as PNG."
_SAY = "List the classes' values in data.mask_values=, and those to leave out in data.mask_ignore=."


class Settled(NamedTuple):
    coding: MaskCoding
    labels: dict[int, int]
    """For every value that the masks have, the stray ones too."""
    census: Census


def settle_classes(
    surveys: Sequence[Survey],
    legend: Legend | None,
    trained: MaskCoding | None,
    is_binding: bool,
    root: DataRoot,
    complain: Complain,
) -> Settled:
    """`trained` is a model's coding. Unless it `is_binding`, it only serves data that fits it."""
    config = root.config
    legend = _stated_legend(config, trained if is_binding else None) or legend
    if is_binding and trained and legend and not legend.values and legend.names == trained.classes:
        legend = None  # It says less than the model does, for data that lacks a class.
    expected = dict.fromkeys(legend.values or (), 0) if legend else trained and trained.labels
    census = Census(surveys, needs_colours(surveys, expected or None))
    if trained and trained.palette and not legend and _has_colours_of(trained, surveys):
        census = Census(surveys, by_colour=True)
        colours = {x: trained.labels[i] for i, x in trained.palette.items() if i in trained.labels}
        trained = MaskCoding(trained.classes, colours)
    if trained and not legend and (is_binding or _fits(trained, census)):
        names, labels = trained.classes, dict(trained.labels)
        _check_foreground(trained, census, root)
    else:
        names, labels = _own_classes(census, legend, root)
        if trained and is_binding:
            names, labels = trained.classes, _by_name(names, labels, trained.classes)
    labels |= dict.fromkeys(_ignored(census, labels.keys(), root), IGNORED)
    coding = MaskCoding(names, labels, census.palette)
    _require_apart_in_jpegs(coding, surveys)
    log.info("The masks' values are read as %s.", _in_words(coding))
    return Settled(coding, labels | _others(census, coding, root, complain), census)


def _require_apart_in_jpegs(coding: MaskCoding, surveys: Sequence[Survey]) -> None:
    if lossy := next((survey.pair.mask for survey in surveys if survey.is_lossy), None):
        for (low, label), (high, other) in itertools.pairwise(sorted(coding.labels.items())):
            if label != other and high - low <= NEAR_IN_JPEG:
                cause = f"{lossy} is a JPEG, in which {spelt(low)} and {spelt(high)} run together."
                raise DataError(cause, _NO_JPEG)


def _stated_legend(config: DataConfig, trained: MaskCoding | None) -> Legend | None:
    names = tuple(map(str, config.mask_names or ()))
    if config.mask_values is None:
        return Legend("data.mask_names", names) if names else None
    values = _parsed(config.mask_values, "mask_values")
    names = names or (trained.classes if trained else _named_by(values))
    if not len(names) == len(values) == len(set(values)):
        raise ConfigError(
            f"data.mask_values has {len(set(values))} different value(s) for {len(names)} names.",
            f"Give one for each of {abridged(names)}, in that order. To join two values into one "
            "class, repeat its name in data.mask_names.",
        )
    return Legend("data.mask_values", names, values)


def _parsed(given: Iterable[int | str] | None, key: str) -> tuple[int, ...]:
    try:
        return tuple(map(parse_value, given or ()))
    except ValueError as error:
        raise ConfigError(f"In data.{key}, {error}.", "Correct it.") from None


def _has_colours_of(trained: MaskCoding, surveys: Sequence[Survey]) -> bool:
    """A model that learnt from palette images may meet them in RGB, or with other palettes."""
    found = Census(surveys, by_colour=True).pixels.keys()
    is_plain = all(survey.colours is None for survey in surveys) and max(found) < COLOUR
    return not is_plain and found <= set((trained.palette or {}).values())


def _fits(trained: MaskCoding, census: Census) -> bool:
    found = {trained.labels.get(value) for value in apparent_classes(census, ())}
    return found - {IGNORED} == set(range(len(trained.classes)))


def _own_classes(
    census: Census, legend: Legend | None, root: DataRoot
) -> tuple[tuple[str, ...], dict[int, int]]:
    stated = _parsed(root.config.mask_ignore, "mask_ignore")
    if legend and legend.values and not _has_indices_for_colours(census, legend):
        values = list(legend.values)
    else:
        void = void_values(census) if root.config.mask_ignore is None else stated
        values = apparent_classes(census, void)
        _check_guess(values, census, legend, root)
        values = _values_for(legend, values, census, stated) if legend else values
    entries = zip(values, legend.names if legend else _named_by(values), strict=True)
    named = {value: name for value, name in entries if value not in stated}
    names = tuple(dict.fromkeys(named.values()))
    if not 2 <= len(names) <= MAX_CLASSES:
        raise DataError(
            f"The masks have {len(names):,} class(es) ({abridged(names)}), and 2 to "
            f"{MAX_CLASSES:,} are needed.",
            _NO_JPEG if census.is_noisy else _SAY,
        )
    return names, {value: names.index(name) for value, name in named.items()}


def _check_foreground(trained: MaskCoding, census: Census, root: DataRoot) -> None:
    """A model that ignores 255 would score perfectly on masks whose objects are 255."""
    top = max(census.pixels)
    if top in TOPS and census.pixels.keys() <= {0, top} and trained.labels.get(top) == IGNORED:
        cause = f"The masks have only 0 and {top}, and the model ignores {top}."
        remedy = f"If it marks objects, list it for their class in data.mask_values=, as [0,{top}]."
        if root.config.mask_ignore is None:
            raise DataError(cause, f"{remedy} Else set data.mask_ignore={top}.")
        root.notes.append(f"{cause} {remedy}")


def _check_guess(values: list[int], census: Census, legend: Legend | None, root: DataRoot) -> None:
    """`values` are those that look like classes."""
    stated = root.config.mask_ignore
    for void in void_values(census):
        indices = doubtful_indices(census, void)
        if stated is None and indices:
            raise DataError(
                f"A few masks, such as {census.first_file(indices[0])}, have {_listed(indices)} "
                f"({_share(indices, census)}). If those are indices, {void} is to be ignored, and "
                f"it is {_share([void], census)}.",
                f"If they are slips, set data.mask_ignore=[{','.join(map(str, indices))}]. Else "
                f"set data.mask_ignore={void}.",
            )
        if stated and void in values and not indices:
            root.notes.append(
                f"{spelt(void)} ({_share([void], census)}) is a class, since data.mask_ignore does "
                "not list it. If it marks outlines, as in Pascal VOC, add it there."
            )
    if not legend and (blurred := blurred_indices(census, values)):
        root.notes.append(
            f"The classes {_listed(blurred)} fill no area. If they are blurred edges, list the "
            "true classes in data.mask_values=."
        )
    if legend and max(values, default=0) >= COLOUR:
        root.notes.append(
            f"{legend.source} gives no colours, so its names go to {_listed(values)} in that "
            "order, which is a guess. Give data.mask_values= with data.mask_names=."
        )


def _has_indices_for_colours(census: Census, legend: Legend) -> bool:
    """CVAT lists colours even where its masks hold the numbers of the lines."""
    found = census.pixels.keys() - set(TOPS)
    has_colours = max(legend.values or (0,)) >= COLOUR and not legend.source.startswith("data.")
    return has_colours and not census.by_colour and max(found, default=0) < len(legend.names)


def _values_for(
    legend: Legend, found: list[int], census: Census, ignored: Sequence[int]
) -> list[int]:
    """Names alone go by index. Else they go to the values in rising order."""
    count = len(legend.names)
    if max(found, default=0) < count:
        return list(range(count))
    if 0 in ignored and max(found) == count:
        return list(range(1, count + 1))
    with_ignored = sorted({*found, *(census.pixels.keys() & set(ignored))})
    for values in (found, with_ignored):
        if len(values) == count:
            return values
    raise DataError(
        f"{legend.source} names {count} classes ({abridged(legend.names)}), and the masks have "
        f"the values {_listed(found)}.",
        "Name the background too, or give data.mask_values= and data.mask_names=.",
    )


def _ignored(census: Census, known: Collection[int], root: DataRoot) -> Sequence[int]:
    if root.config.mask_ignore is not None:
        return _parsed(root.config.mask_ignore, "mask_ignore")
    void = [value for value in void_values(census) if value not in known]
    for value in void:
        is_binary = census.pixels.keys() == {0, 1, value} and max(known) == 1
        if is_binary and set(census.files[1]).isdisjoint(census.files[value]):
            raise DataError(
                f"Masks such as {census.first_file(1)} have 0 and 1, and others such as "
                f"{census.first_file(value)} have 0 and {value}.",
                f"If those mean the same, set data.mask_values=[0,1,{value}] "
                f"data.mask_names=[background,object,object]. Else set data.mask_ignore={value}.",
            )
        root.notes.append(
            f"Pixels of value {spelt(value)} ({_share([value], census)}) are ignored, as in Pascal "
            "VOC. data.mask_ignore=[] makes them a class."
        )
    return void


def _others(
    census: Census, coding: MaskCoding, root: DataRoot, complain: Complain
) -> dict[int, int]:
    """Give a label to each value that is no class's, or complain of it."""
    known, labels, far = list(coding.labels), {}, 0
    for value in sorted(census.pixels.keys() - coding.labels.keys()):
        nearest = nearest_of(value, known)
        if value not in census.regions and distance_between(value, nearest) > NEAR_IN_JPEG:
            far += census.pixels[value]
        labels[value] = IGNORED if census.has_indices else coding.labels[nearest]
        if value in census.regions and (census.has_indices or not is_alias(value, nearest, census)):
            complain(
                DataError(
                    f"{len(census.files[value])} mask(s), such as {census.first_file(value)}, have "
                    f"areas of value {spelt(value)}, and the classes are {_in_words(coding)}.",
                    _SAY,
                )
            )
            labels[value] = IGNORED
    if far > _MOST_STRAY_SHARE * census.pixels.total():
        raise DataError(
            f"The masks have {len(census.pixels):,} values, and large parts are near no class's.",
            "Check that they are masks, and not pictures or probabilities.",
        )
    if labels:
        places = sorted({place for value in labels for place in census.files[value]})
        masks = [census.surveys[place].pair.mask for place in places]
        fate = "are ignored" if census.has_indices else "count as the nearest class"
        root.notes.append(
            f"{len(masks)} mask(s) ({abridged(masks, 3)}) have the stray values {_listed(labels)}, "
            f"in {_share(labels, census)}. They {fate}; data.mask_values= names the classes."
        )
    return labels


def _by_name(names: Sequence[str], labels: dict[int, int], theirs: Sequence[str]) -> dict[int, int]:
    if unknown := [name for name in names if name not in theirs]:
        raise DataError(
            f"The data has the classes {abridged(unknown)}, and the model has {abridged(theirs)}.",
            "Give the value of each of the model's classes in data.mask_values=.",
        )
    return {value: theirs.index(names[label]) for value, label in labels.items()}


def _named_by(values: Iterable[int]) -> tuple[str, ...]:
    return tuple(str(spelt(value)) for value in values)


def _listed(values: Iterable[int]) -> str:
    return abridged(_named_by(values))


def _share(values: Iterable[int], census: Census) -> str:
    return (
        f"{100 * sum(census.pixels[x] for x in values) / census.pixels.total():.2g}% of all pixels"
    )


def _in_words(coding: MaskCoding) -> str:
    entries = [f"{spelt(x)}={coding.classes[n]}" for x, n in coding.labels.items() if n != IGNORED]
    if coding.classes == _named_by(x for x, n in coding.labels.items() if n != IGNORED):
        entries = list(coding.classes)
    ignored = coding.values_of(IGNORED)
    return f"{abridged(entries)}, with {_listed(ignored)} ignored"
