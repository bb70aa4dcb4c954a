import functools

import numpy as np
import pytest

from unitrain.data import Loader
from unitrain.data.batching import Shard
from unitrain.data.text import collate_tokens
from unitrain.data.text.datasets import SampleDataset
from unitrain.errors import DataError
from unitrain.utils.seeding import generator

COLLATE = functools.partial(collate_tokens, pad_id=7, max_length=128)
SIZE, BATCH = 3010, 32
STEPS = SIZE // BATCH


@pytest.fixture(scope="module")
def dataset():
    """Mostly short texts, each with its index as its label."""
    lengths = np.random.default_rng(0).lognormal(2.6, 0.6, SIZE).astype(int).clip(1, 128)
    encoded = [({"input_ids": np.ones(n, np.int32), "label": i}, n) for i, n in enumerate(lengths)]
    return SampleDataset(encoded, [""] * SIZE, 128)


def batches(dataset, first, last, **options):
    with Loader(dataset, BATCH, collate=COLLATE, **options) as loader:
        return list(loader.train_batches(first, last))


def test_each_key_is_padded_with_its_own_value():
    samples = [
        {key: np.arange(1, n + 1) for key in ("input_ids", "labels", "token_type_ids")}
        | {"label": n}
        for n in (2, 17)
    ]
    batch = COLLATE(samples)
    for key, fill in {"input_ids": 7, "labels": -100, "token_type_ids": 0}.items():
        assert batch[key].dtype == np.int32
        assert batch[key][0].tolist() == [1, 2] + [fill] * 30
    assert batch["attention_mask"].tolist() == [[1] * n + [0] * (32 - n) for n in (2, 17)]
    assert batch["label"].tolist() == [2, 17]
    assert collate_tokens(samples, 0, 20)["input_ids"].shape == (2, 20)
    with pytest.raises(DataError, match="17 tokens"):
        collate_tokens(samples, 0, 16)


def test_few_lengths_waste_little(dataset):
    val = [batch for batch, _ in Loader(dataset, BATCH, collate=COLLATE).eval_batches()]
    for found in (batches(dataset, 0, STEPS), val):
        masks = [batch["attention_mask"] for batch in found]
        assert 2 <= len({mask.shape for mask in masks}) <= 4
        assert sum(mask.sum() for mask in masks) / sum(mask.size for mask in masks) > 0.55
    assert set(np.concatenate([batch["label"] for batch in val])) == set(range(SIZE))


def test_epochs_are_shuffled_and_drop_other_samples(dataset):
    dropped, groups = [], set()
    for epoch in range(6):
        found = batches(dataset, epoch * STEPS, (epoch + 1) * STEPS)
        used = set(np.concatenate([batch["label"] for batch in found]).tolist())
        assert len(used) == STEPS * BATCH
        dropped += set(range(SIZE)) - used
        groups |= {frozenset(batch["label"].tolist()) for batch in found}
        assert np.count_nonzero(np.diff([x["input_ids"].shape[1] for x in found])) > STEPS / 4
    assert len(groups) == 6 * STEPS
    assert len(set(dropped)) == len(dropped)
    assert np.median(dataset.lengths[dropped]) < np.percentile(dataset.lengths, 85)


def test_a_batch_depends_on_seed_and_step_alone(dataset):
    whole = batches(dataset, 0, STEPS + 3)
    np.testing.assert_equal(batches(dataset, STEPS - 3, STEPS + 3, workers=1), whole[-6:])
    assert batches(dataset, 0, 1, seed=1)[0]["label"].tolist() != whole[0]["label"].tolist()


def test_ranks_get_the_rows_and_the_length_of_one_process(dataset):
    whole = batches(dataset, 0, STEPS)
    for shard in (Shard(rank, 4, 2) for rank in range(4)):
        expected = [{key: x[shard.rows(BATCH)] for key, x in batch.items()} for batch in whole]
        np.testing.assert_equal(batches(dataset, 0, STEPS, shard=shard), expected)


def test_other_datasets_keep_the_released_order(dataset):
    (batch,) = batches(list(dataset), STEPS, STEPS + 1)
    assert batch["label"].tolist() == generator(0, "shuffle", 1).permutation(SIZE)[:BATCH].tolist()
