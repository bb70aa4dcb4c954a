"""Datasets with no index."""

import itertools
import json

import numpy as np
import pytest

from tests.toys import assert_same_run, blobs, linear_model, records, saved_steps, trainer_for
from unitrain import CheckpointConfig, TrainConfig, optim
from unitrain.cli import main
from unitrain.data import Loader, iterables
from unitrain.data.batching import Shard
from unitrain.errors import CheckpointError, ConfigError, DataError

on_paddle = pytest.mark.only_on("paddle")


def loader(source, **settings):
    return Loader(source, 4, collate=lambda samples: {"x": np.array(samples)}, **settings)


def values(source, first, last, **settings):
    return np.array([batch["x"] for batch in loader(source, **settings).train_batches(first, last)])


def shuffled():
    yield from np.random.permutation(150)


class Ten:
    def __iter__(self):
        return iter(range(10))


class SizedTen(Ten):
    def __len__(self):
        return 10


def noisy():
    for image, label in itertools.cycle(blobs(12)):
        yield image + np.random.normal(0, 0.1, image.shape).astype("float32"), label


def splits():
    return noisy(), iter(blobs(7, seed=1))


def test_samples_come_in_order_and_only_a_length_makes_epochs():
    assert values(itertools.count(), 30, 40).ravel().tolist() == list(range(120, 160))
    assert values(Ten(), 0, 40).ravel().tolist() == list(range(10)) * 16
    assert values(SizedTen(), 0, 4).ravel().tolist() == list(range(8)) * 2


def test_each_pass_follows_the_seed_on_any_number_of_processes():
    first, second = (whole := values(shuffled, 0, 75)).reshape(2, 150).tolist()
    assert first != second
    assert sorted(first) == sorted(second) == list(range(150))
    parts = [values(shuffled, 40, 75, shard=Shard(rank, 2)) for rank in (0, 1)]
    np.testing.assert_array_equal(np.hstack(parts), whole[40:])
    assert values(shuffled, 0, 1, seed=1).tolist() != whole[:1].tolist()


@pytest.mark.parametrize("source", [Ten, SizedTen, lambda: iter(Ten())])
def test_validation_counts_each_sample_once_each_time(source):
    reader = loader(source())
    for _ in range(2):
        assert [x for b, rows in reader.eval_batches() for x in b["x"][:rows]] == list(range(10))


def test_a_source_may_fill_the_same_sample_again():
    def reusing():
        sample = {"x": np.zeros(())}
        for number in range(8):
            sample["x"][...] = number
            yield sample

    reader = Loader(lambda: reusing(), 4, collate=lambda xs: {"x": np.stack([x["x"] for x in xs])})
    assert [batch["x"].tolist() for batch in reader.train_batches(1, 2)] == [[4, 5, 6, 7]]


def test_samples_past_the_length_are_named(caplog):
    class Longer(SizedTen):
        def __iter__(self):
            return iter(range(11))

    values(SizedTen(), 0, 4)
    assert "more than" not in caplog.text
    assert values(Longer(), 0, 4).ravel().tolist() == list(range(8)) * 2
    assert caplog.text.count("more than the 10 samples") == 1


@on_paddle
def test_a_source_with_state_is_named_and_its_error_costs_no_step(backend, tmp_path, caplog):
    class Unreliable:
        samples, count = blobs(12), 0

        def __len__(self):
            return 12

        def __iter__(self):
            np.random.shuffle(self.samples)
            for sample in self.samples:
                self.count += 1
                if self.count > 24:
                    raise OSError("The share has gone.")
                yield sample

    trainer = trainer_for(backend, tmp_path, linear_model())
    with pytest.raises(OSError, match="has gone"):
        trainer.fit(Unreliable(), epochs=2, batch_size=4)
    assert "keeps state from pass to pass" in caplog.text
    assert saved_steps(tmp_path) == [3, 4]


def test_what_cannot_be_read_is_refused(monkeypatch):
    with pytest.raises(DataError, match="ran out after 10 samples, in step 3"):
        values(iter(Ten()), 0, 3)
    list((once := loader(itertools.count())).train_batches(0, 40))
    with pytest.raises(DataError, match="read already"):
        list(once.train_batches(40, 41))
    with pytest.raises(DataError, match="no samples in an order"):
        loader({1, 2})
    with pytest.raises(DataError, match="has not ended after 2,048 samples"):
        iterables.for_validation(itertools.repeat((np.zeros(2**20, np.uint8),)))
    monkeypatch.setattr(iterables, "MOST_COUNTED", 50)
    with pytest.raises(DataError, match="has not ended after 50 samples"):
        iterables.for_validation(noisy)


@on_paddle
def test_a_run_on_generators_resumes_only_on_the_same_samples(backend, tmp_path, caplog):
    def fit(name, steps, data):
        config = TrainConfig(steps=steps, log_every=1, validate_every_steps=3)
        trainer = trainer_for(backend, tmp_path / name, linear_model(), train=config)
        return trainer.fit(data, iter(blobs(7, seed=1)), batch_size=4, workers=1)

    assert fit("whole", 6, noisy())["val"]["count"] == 7
    for limit in ("not shuffled here", "without data.workers", "set checkpoint.every"):
        assert limit in caplog.text
    fit("parts", 3, used := noisy())
    with pytest.raises(CheckpointError, match="a generator must be new"):
        fit("parts", 6, used)
    with pytest.raises(DataError, match="gives step 3 other samples"):
        fit("parts", 6, itertools.chain(itertools.islice(noisy(), 11), blobs(99)))
    with pytest.raises(DataError, match="ran out after 19 samples"):
        fit("parts", 6, itertools.islice(noisy(), 19))
    assert saved_steps(tmp_path / "parts")[-1] == 4
    fit("parts", 6, noisy())
    assert_same_run(tmp_path / "whole", tmp_path / "parts")


@on_paddle
def test_settings_that_need_epochs_or_an_index_are_refused(backend, tmp_path):
    with pytest.raises(DataError, match=r"Set train\.steps"):
        trainer_for(backend, tmp_path).fit(noisy)
    for key, settings in {
        "warmup_epochs": {"schedule": optim.Cosine(warmup_epochs=1)},
        "milestones": {"schedule": optim.Step()},
        "validate_every ": {"train": TrainConfig(validate_every=2)},
        "every_epochs": {"checkpoint": CheckpointConfig(every_epochs=2)},
        "draws by index": {"train": TrainConfig(sampler="balanced")},
    }.items():
        with pytest.raises(ConfigError, match=key):
            trainer_for(backend, tmp_path, **settings).fit(noisy, steps=9, batch_size=4)


@on_paddle
def test_the_commands_take_generators(backend_name, tmp_path):
    run, output = tmp_path / "run", tmp_path / "val.json"
    words = [f"backend={backend_name}", f"data._target_={__name__}.splits", "data.batch_size=4"]
    model = "model._target_=tests.toys.linear_model"
    assert main([*words, model, "train.steps=2", f"out={run}"]) == 0
    assert main(["eval", *words, f"run={run}", f"output={output}"]) == 0
    logged = records(run, "val")[0]["val"]
    assert json.loads(output.read_text())["loss"] == pytest.approx(logged["loss"], rel=1e-5)
    assert main(["export", *words, f"run={run}", f"output={tmp_path / 'model.onnx'}"]) == 0
