"""`check-data` for text: read everything, and report every problem at once."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from unitrain.data.config import DataConfig
from unitrain.data.images.check import DataReport
from unitrain.data.text.buckets import IGNORED
from unitrain.data.text.datasets import SampleDataset
from unitrain.data.text.splits import SplitFacts, SplitReader, TextSplits
from unitrain.data.text.tokenizer import Tokenizer
from unitrain.errors import DataError

_SHOWN_TOKENS = 60


@dataclass
class TextReport(DataReport):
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
    reader = SplitReader(config, tokenizer, seed, max_positions, note, note)
    try:
        splits = reader.read()
    except DataError as error:
        note(error)
        return report
    train, val = (facts.samples for facts in reader.facts.values())
    report.sections = [
        "\n".join(f"{name}: {facts.source}" for name, facts in reader.facts.items()),
        _length_table(reader.facts, splits),
        _shown_sample(splits),
    ]
    if isinstance(train, SampleDataset) and isinstance(val, SampleDataset):
        is_same = reader.facts["val"].is_train
        report.problems += _duplicates([train] if is_same else [train, val])
        counts = (np.bincount(x.labels, minlength=len(splits.classes)) for x in (train, val))
        report.counts = list(zip(splits.classes, *(x.tolist() for x in counts), strict=True))
    return report


def _length_table(facts: dict[str, SplitFacts], splits: TextSplits) -> str:
    rows = [("", "samples", "tokens", "mean", "median", "95%", "longest", "truncated", "padded to")]
    for (name, split), dataset in zip(facts.items(), (splits.train, splits.val), strict=True):
        if len(lengths := split.full_lengths):
            figures = (
                len(lengths),
                lengths.sum(),
                lengths.mean(),
                *np.percentile(lengths, [50, 95, 100]),
            )
            buckets = ", ".join(map(str, np.unique(dataset.padded_lengths())))
            rows.append((name, *(f"{x:.0f}" for x in (*figures, split.truncated)), buckets))
    lines = [
        f"{row[0]:5}" + "".join(f"{x:>10}" for x in row[1:-1]) + f"  {row[-1]}" for row in rows
    ]
    return "\n".join([f"Lengths in tokens, before truncation to {splits.max_length}:", *lines])


def _shown_sample(splits: TextSplits) -> str:
    dataset = splits.train or splits.val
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
