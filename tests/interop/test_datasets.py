"""Datasets that were written for a framework's own loader."""

import logging
import random

import numpy as np
import pytest
from PIL import Image

import unitrain
from tests.toys import assert_same_run, blobs, summary_of, trainer_for
from unitrain import Classification, TrainConfig, nn
from unitrain.data import Loader
from unitrain.data.batching import Shard
from unitrain.errors import DataError

on_paddle = pytest.mark.parametrize("backend_name", ["paddle"])
on_mindspore = pytest.mark.parametrize("backend_name", ["mindspore"])


def loader(dataset, size, **settings):
    return Loader(dataset, size, collate=Classification().collate, **settings)


@pytest.fixture
def pictures(backend_name):
    unitrain.load_backend(backend_name)
    from tests.interop import pictures

    return pictures


@pytest.fixture
def pipeline(backend_name):
    unitrain.load_backend(backend_name)
    import mindspore.dataset as ds

    def make(count=22, shuffle=True):
        images = np.stack([image for image, _ in blobs(count)])
        return ds.NumpySlicesDataset((images, np.arange(count)), ["x", "y"], shuffle=shuffle)

    return make


@on_paddle
def test_pil_images_and_tensors_give_the_same_batch(pictures):
    from paddle.vision.transforms import ToTensor

    for dataset in (pictures.Pictures(), pictures.Pictures(ToTensor())):
        batch, _ = next(loader(dataset, 16).eval_batches())
        assert batch["image"].dtype == np.float32
        np.testing.assert_allclose(
            batch["image"], pictures.PIXELS.transpose(0, 3, 1, 2) / 255, 1e-6
        )
        np.testing.assert_array_equal(batch["label"], np.arange(16) % 3)


@on_paddle
def test_random_transforms_follow_the_seed_and_the_epoch_but_not_the_workers(pictures):
    state = random.getstate()
    alone = list(loader(pictures.augmented(), 16).train_batches(0, 2))
    assert random.getstate() == state
    with loader(pictures.augmented(), 16, workers=1) as helped:
        np.testing.assert_equal(list(helped.train_batches(0, 2)), alone)
    first, second = (np.sort(batch["image"].sum((1, 2, 3))) for batch in alone)
    assert not np.allclose(first, second)


@on_paddle
def test_a_run_on_random_transforms_resumes_exactly(pictures, tmp_path):
    for name, stop in (("whole", None), ("parts", 3), ("parts", None)):
        model = nn.Sequential(nn.Flatten(), nn.Linear(108, 3))
        config = TrainConfig(epochs=2, log_every=1, stop_after=stop)
        trainer = trainer_for("paddle", tmp_path / name, model, train=config)
        trainer.fit(pictures.augmented(), pictures.augmented(), batch_size=8, workers=0)
    assert_same_run(tmp_path / "whole", tmp_path / "parts")


@on_paddle
def test_paddles_iterable_datasets_are_read_in_order_and_its_loader_is_refused(pictures):
    import paddle

    class Five(paddle.io.IterableDataset):
        def __iter__(self):
            return ((paddle.zeros([1, 2, 2]), label) for label in range(5))

    class SizedFive(Five):
        def __len__(self):
            return 5

    for dataset, second in ((Five(), [4, 0, 1, 2]), (SizedFive(), [0, 1, 2, 3])):
        assert next(loader(dataset, 4).train_batches(1, 2))["label"].tolist() == second
    with pytest.raises(DataError, match="Of a DataLoader, pass its dataset"):
        loader(paddle.io.DataLoader(pictures.Pictures()), 4)


@on_mindspore
@pytest.mark.parametrize(("size", "drop", "count"), [(0, False, 22), (5, False, 22), (5, True, 20)])
def test_a_pipeline_is_evaluated_once_whatever_its_batches(pipeline, size, drop, count):
    data = pipeline(shuffle=False)
    batches = list(loader(data.batch(size, drop) if size else data, 8, workers=2).eval_batches())
    labels = np.concatenate([batch["label"][:rows] for batch, rows in batches])
    assert labels.tolist() == list(range(count))


@on_mindspore
def test_a_pipeline_is_shuffled_anew_for_each_epoch_and_shared_among_ranks(pipeline):
    def labels(**settings):
        return np.array(
            [b["label"] for b in loader(pipeline(), 4, **settings).train_batches(0, 10)]
        )

    whole = labels()
    first, second = whole.reshape(2, 20)
    assert len(set(first)) == len(set(second)) == 20
    assert first.tolist() != second.tolist()
    assert labels(seed=1).tolist() != whole.tolist()
    np.testing.assert_array_equal(np.hstack([labels(shard=Shard(r, 2)) for r in (0, 1)]), whole)


@on_mindspore
def test_a_run_on_a_pipeline_resumes_with_a_note_and_exports(pipeline, tmp_path, caplog):
    caplog.set_level(logging.INFO, "unitrain")
    for name, stop in (("whole", None), ("parts", 3), ("parts", None)):
        model = nn.Sequential(nn.Flatten(), nn.Linear(24, 22))
        config = TrainConfig(epochs=2, log_every=1, stop_after=stop)
        trainer = trainer_for("mindspore", tmp_path / name, model, mode="eager", train=config)
        trainer.fit(pipeline().batch(4), pipeline(7, shuffle=False), batch_size=8)
    assert_same_run(tmp_path / "whole", tmp_path / "parts")
    assert summary_of(tmp_path / "whole")["val"]["count"] == 7
    assert caplog.text.count("resumes only at an epoch's start") == 1
    trainer.export(tmp_path / "model.onnx")
    assert "validation images" in caplog.text


@on_mindspore
def test_a_pipeline_whose_samples_cannot_be_counted_is_refused(pipeline):
    with pytest.raises(DataError, match=r"Leave \.batch\(\) out"):
        loader(pipeline().batch(5).take(2), 4)


def test_images_whose_values_are_no_colours_are_refused():
    with pytest.raises(DataError, match="mode P"):
        Classification().collate([(Image.new("P", (2, 2)), 0)])
