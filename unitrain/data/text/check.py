"""`check-data` for text: read everything, and report every problem at once."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from unitrain.data.config import DataConfig
from unitrain.data.report import DataReport
from unitrain.data.text.buckets import IGNORED
from unitrain.data.text.datasets import PackedDataset, SampleDataset, TokenDataset
from unitrain.data.text.reading import Reading
from unitrain.data.text.splits import TextSplits, read_splits
from unitrain.data.text.tokenizer import Tokenizer
from unitrain.errors import DataError

_SHOWN_TOKENS = 60


@dataclass
class TextReport(DataReport):
    """What `check_text_data` found. It also shows the lengths in tokens, and a sample."""

    sections: list[str] = field(default_factory=list)
    """The sources, the lengths and a sample."""

    def render(self) -> str:
        return "\n\n".join([*self.sections, super().render()])


def check_text_data(
    config: DataConfig, tokenizer: Tokenizer, *, seed: int, max_positions: int | None = None
) -> TextReport:
    """Tokenise everything. The arguments are `load_text_data`'s."""
    report = TextReport(unit="texts")
    note = report.problems.append
    try:
        reading = Reading(config, seed, max_positions, note, note)
        splits = read_splits(reading, tokenizer)
    except DataError as error:
        note(error)
        return report
    train, val = (
        x.samples if isinstance(x, PackedDataset) else x for x in (splits.train, splits.val)
    )
    if not len(train):
        remedy = "To train on this data, add some, or name that split with data.train=."
        note(DataError("There are no training texts.", remedy))
    report.sections = [
        "\n".join(f"{name}: {source}" for name, source in reading.sources.items()),
        _length_table(splits),
        _shown_sample(train or val, splits),
    ]
    if isinstance(train, SampleDataset) and isinstance(val, SampleDataset):
        report.problems += _duplicates([train] if reading.validates_on_train else [train, val])
        counts = (np.bincount(x.labels, minlength=len(splits.classes)) for x in (train, val))
        report.counts = list(zip(splits.classes, *(x.tolist() for x in counts), strict=True))
    return report


def _length_table(splits: TextSplits) -> str:
    rows = [["", "samples", "tokens", "mean", "median", "95%", "longest", "truncated", "padded to"]]
    for name, dataset in (("train", splits.train), ("val", splits.val)):
        if len(lengths := dataset.full_lengths):
            spread = np.percentile(lengths, [50, 95, 100])
            truncated = (lengths > splits.max_length).sum()
            figures = (len(lengths), lengths.sum(), lengths.mean(), *spread, truncated)
            buckets = ", ".join(map(str, np.unique(dataset.padded_lengths())))
            rows.append([name, *(f"{figure:.0f}" for figure in figures), buckets])
    lines = [f"{row[0]:5}{''.join(f'{x:>11}' for x in row[1:-1])}  {row[-1]}" for row in rows]
    return "\n".join([f"Lengths in tokens, before truncation to {splits.max_length}:", *lines])


def _shown_sample(dataset: TokenDataset, splits: TextSplits) -> str:
    sample, name = dataset[0], dataset.name_of(0)
    ids = sample["input_ids"].tolist()

    def shown(tokens: list[int]) -> str:
        if len(tokens) > 2 * _SHOWN_TOKENS:
            return f"{shown(tokens[:_SHOWN_TOKENS])} ... {shown(tokens[-_SHOWN_TOKENS:])}"
        return splits.tokenizer.decode(tokens, special_tokens=True)

    if "label" in sample:
        return f"{name}, of class {splits.classes[sample['label']]}, is read as:\n{shown(ids)}"
    is_counted = [False, *(sample["labels"][1:] != IGNORED)]
    runs = itertools.groupby(zip(ids, is_counted, strict=True), lambda pair: pair[1])
    pieces = (
        ("⟦{}⟧" if counts else "{}").format(shown([x for x, _ in run])) for counts, run in runs
    )
    return f"{name} is read as follows. The loss counts the tokens in ⟦ ⟧.\n{''.join(pieces)}"


def _duplicates(splits: list[SampleDataset]) -> Iterator[DataError]:
    """Samples whose tokens are in both splits, or have two labels."""
    first_seen: dict[bytes, tuple[SampleDataset, int]] = {}
    for dataset in splits:
        for index, sample in enumerate(dataset):
            other, place = first_seen.setdefault(sample["input_ids"].tobytes(), (dataset, index))
            if other is not dataset:
                fault = "is in both training and validation"
                remedy = "Remove one of each pair: validation on training samples flatters a model."
            elif "label" in sample and sample["label"] != other.labels[place]:
                fault, remedy = "has two labels", "Remove the one of each pair that is mislabelled."
            else:
                continue
            names = f"{other.name_of(place)} and {dataset.name_of(index)}"
            yield DataError(f"The same text {fault}: {names}.", remedy)
