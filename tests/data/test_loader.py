import numpy as np
import pytest

from tests.data.helpers import collate, load, write_images
from unitrain.data import Loader
from unitrain.errors import DataError


def numbers(count):
    return [(np.full(2, index, np.float32), index) for index in range(count)]


def labels(batches):
    return [batch["label"].tolist() for batch in batches]


def test_an_epoch_repeats_no_sample_and_drops_the_short_batch():
    loader = Loader(numbers(23), 5, collate=collate)
    first, second = np.reshape(labels(loader.train_batches(0, 8)), (2, 20)).tolist()
    assert loader.steps_per_epoch == 4
    assert len(set(first)) == len(set(second)) == 20
    assert sorted(first) != first != second


def test_the_order_follows_the_seed():
    def order(seed):
        return labels(Loader(numbers(20), 5, collate=collate, seed=seed).train_batches(0, 4))

    assert order(1) == order(1) != order(2)


@pytest.mark.parametrize("first_step", [1, 4, 7])
def test_starting_at_a_step_continues_the_unbroken_run(first_step):
    unbroken = labels(Loader(numbers(23), 5, collate=collate).train_batches(0, 10))
    resumed = labels(Loader(numbers(23), 5, collate=collate).train_batches(first_step, 10))
    assert resumed == unbroken[first_step:]


def test_evaluation_is_in_order_padded_and_counted():
    batches, counts = zip(*Loader(numbers(7), 3, collate=collate).eval_batches(), strict=True)
    assert labels(batches) == [[0, 1, 2], [3, 4, 5], [6, 6, 6]]
    assert counts == (3, 3, 1)


def test_data_smaller_than_a_batch_can_be_evaluated_but_not_trained_on():
    loader = Loader(numbers(3), 4, collate=collate)
    assert [count for _, count in loader.eval_batches()] == [3]
    with pytest.raises(DataError, match="3 training samples, and the batch size is 4"):
        next(loader.train_batches(0, 1))


class Noise:
    def __len__(self):
        return 8

    def __getitem__(self, index):
        return {"image": 0.0, "label": index}

    def augmented(self, index, random):
        return {"image": random.random(), "label": index}


def test_augmentation_depends_on_the_epoch_and_index_but_not_on_the_batch():
    def noise(batch_size, epoch):
        loader = Loader(Noise(), batch_size, collate=collate)
        steps = loader.steps_per_epoch
        batches = loader.train_batches(epoch * steps, (epoch + 1) * steps)
        return {i: x for b in batches for i, x in zip(b["label"], b["image"], strict=True)}

    assert noise(2, epoch=0) == noise(8, epoch=0)
    assert len({*noise(2, epoch=0).values(), *noise(2, epoch=1).values()}) == 16


def test_evaluation_is_not_augmented():
    [(batch, _)] = Loader(Noise(), 8, collate=collate).eval_batches()
    assert not batch["image"].any()


@pytest.fixture
def one_bad_file(tmp_path):
    levels = {f"{'ab'[i // 3]}/{i}.png": i for i in range(6)}
    for split in ("train", "val"):
        write_images(tmp_path / split, levels)
        (tmp_path / split / "a/1.png").write_bytes(b"not an image")
    return tmp_path


def levels(batch):
    return np.rint(batch["image"][:, 0, 0, 0] * 255).tolist()


def test_a_bad_file_stops_the_run_by_name(one_bad_file):
    loader = Loader(load("folder", one_bad_file).val, 4, collate=collate)
    with pytest.raises(DataError, match=r"(?s)val/a/1\.png cannot be read.*data\.on_error=skip"):
        list(loader.eval_batches())


@pytest.mark.parametrize("batch_size", [1, 4])
def test_skipping_lists_the_file_and_never_substitutes_in_validation(one_bad_file, batch_size):
    loader = Loader(load("folder", one_bad_file, on_error="skip").val, batch_size, collate=collate)
    seen = [level for batch, count in loader.eval_batches() for level in levels(batch)[:count]]
    assert seen == [0, 2, 3, 4, 5]
    assert list(loader.skipped) == [str(one_bad_file / "val/a/1.png")]


def test_skipping_fills_a_training_batch_with_a_rightly_labelled_image(one_bad_file):
    loader = Loader(load("folder", one_bad_file, on_error="skip").train, 6, collate=collate)
    [batch] = loader.train_batches(0, 1)
    assert len(levels(batch)) == 6
    assert set(levels(batch)) == {0, 2, 3, 4, 5}
    assert batch["label"].tolist() == [level // 3 for level in levels(batch)]
    assert "not an image" in loader.skipped[str(one_bad_file / "train/a/1.png")]


def test_skipping_every_file_is_one_error(one_bad_file):
    for path in one_bad_file.rglob("*.png"):
        path.write_bytes(b"")
    splits = load("folder", one_bad_file, on_error="skip")
    with pytest.raises(DataError, match="None of the 6 files"):
        list(Loader(splits.train, 2, collate=collate).train_batches(0, 1))
    with pytest.raises(DataError, match="None of the 6 files"):
        list(Loader(splits.val, 2, collate=collate).eval_batches())
