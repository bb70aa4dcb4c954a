"""Epochs that are drawn by weights."""

import numpy as np
import pytest

from tests.toys import AfterStep, assert_same_run, blobs, linear_model, trainer_for
from unitrain import TrainConfig
from unitrain.data import DataConfig, Loader, load_data
from unitrain.data.batching import Shard
from unitrain.data.images.image_dataset import ImageDataset
from unitrain.data.sampling import sample_weights
from unitrain.errors import CheckpointError, DataError


class Numbered(list):
    def __init__(self, labels):
        super().__init__(range(len(labels)))
        self.labels = labels

    def augmented(self, index, random):
        return index, random.integers(2**40)


class Lengths(Numbered):
    def padded_lengths(self):
        return np.arange(len(self)) % 2


def collate(samples):
    return {"x": np.array(samples)}


def batches(dataset, first, last, sampler="balanced", **settings):
    loader = Loader(
        dataset, 12, collate=collate, weights=sample_weights(dataset, sampler), **settings
    )
    return np.array([batch["x"] for batch in loader.train_batches(first, last)])


LABELS = np.repeat([0, 1, 3], [100, 16, 4])


@pytest.mark.parametrize("kind", [Numbered, Lengths])
def test_classes_share_an_epoch_and_repeats_are_augmented_anew(kind):
    indices, noise = batches(kind(LABELS), 0, 10).reshape(-1, 2).T
    counts = np.bincount(indices, minlength=120)
    # Each class has 40 of the 120 draws to expect.
    assert [set(counts[label == LABELS]) for label in (0, 1, 3)] == [{0, 1}, {2, 3}, {10}]
    assert len(set(noise)) == 120
    many = np.bincount(batches(kind(LABELS), 0, 500)[..., 0].ravel(), minlength=120)
    assert many.min() > 0
    assert np.bincount(LABELS, many)[[0, 1, 3]] / 6000 == pytest.approx(1 / 3, abs=0.01)


@pytest.mark.parametrize("kind", [Numbered, Lengths])
def test_a_batch_follows_from_seed_and_step_on_any_number_of_processes(kind):
    whole = batches(kind(LABELS), 0, 25)
    parts = [batches(kind(LABELS), 13, 25, shard=Shard(rank, 3)) for rank in range(3)]
    np.testing.assert_array_equal(np.concatenate(parts, 1), whole[13:])
    assert not np.array_equal(batches(kind(LABELS), 0, 25, seed=1), whole)


def test_with_several_labels_each_class_spreads_one_share():
    labels = [[1, 0, 0], [1, 0, 0], [1, 1, 0], [1, 0, 0], [0, 0, 0], [0, 0, 0]]
    assert sample_weights(Numbered(labels), "balanced").tolist() == [
        0.25,
        0.25,
        1.25,
        0.25,
        0.5,
        0.5,
    ]


def test_shipped_images_are_weighed_without_being_read(monkeypatch):
    train = load_data(DataConfig(limit=25), seed=0).train
    labels = [train[index]["label"] for index in range(25)]
    monkeypatch.setattr(ImageDataset, "_read", None)
    assert np.bincount(labels, sample_weights(train, "balanced")) == pytest.approx([1] * 10)


def test_a_users_weights_are_followed_or_refused():
    data = Numbered([0] * 12)
    with pytest.raises(DataError, match="which are missing"):
        sample_weights(data, "weighted")
    with pytest.raises(DataError, match="attribute `labels`"):
        sample_weights([1, 2], "balanced")
    data.sample_weights = [0, 1, 3, *[0] * 9]
    assert np.bincount(batches(data, 0, 1, "weighted")[0, :, 0]).tolist() == [0, 3, 9]
    for bad in ([0] * 12, [-1, *[1] * 11], [np.nan] * 12, [np.inf] * 12, [1] * 11, ["1"] * 12):
        data.sample_weights = bad
        with pytest.raises(DataError, match="sample_weights"):
            sample_weights(data, "weighted")


@pytest.mark.only_on("paddle")
def test_a_run_trains_on_the_draws_and_resumes_with_the_same_weights_only(backend, tmp_path):
    data, seen = type("Weighted", (list,), {})(blobs(12)), set()

    def fit(name, stop=None):
        config = TrainConfig(epochs=2, log_every=1, sampler="weighted", stop_after=stop)
        note = AfterStep(lambda run: seen.update(run.batch["label"].tolist()))
        trainer = trainer_for(
            backend, tmp_path / name, linear_model(), train=config, callbacks=[note]
        )
        trainer.fit(data, blobs(3), batch_size=4)

    data.sample_weights = [1, 0, 2] * 4
    for arguments in (["whole"], ["parts", 4], ["parts"]):
        fit(*arguments)
    assert_same_run(tmp_path / "whole", tmp_path / "parts")
    assert seen == {0, 2}
    data.sample_weights = [1, 0, 2.001] * 4
    with pytest.raises(CheckpointError, match="sample weights"):
        fit("parts")
