"""PyTorch's datasets, whose transforms draw from its global generator."""

import numpy as np
import pytest
import torch

from tests.toys import blobs, losses, trainer_for
from unitrain import TrainConfig
from unitrain.errors import DataError

pytestmark = pytest.mark.parametrize("backend_name", ["torch"], indirect=True)

SAMPLES = [(torch.from_numpy(image), torch.tensor(label)) for image, label in blobs(24)]


class Noisy(torch.utils.data.Dataset):
    def __len__(self):
        return len(SAMPLES)

    def __getitem__(self, index):
        image, label = SAMPLES[index]
        return image + torch.randn_like(image), label


class Endless(torch.utils.data.IterableDataset):
    def __iter__(self):
        order = torch.randperm(len(SAMPLES)).tolist()
        return (Noisy()[index] for index in order * 1000)


class Shuffling(Endless):
    def __len__(self):
        return len(SAMPLES)


@pytest.mark.parametrize("dataset", [Noisy(), Shuffling()], ids=["indexed", "iterable"])
def test_random_transforms_follow_the_seed_through_a_resume(backend, dataset, tmp_path):
    def fit(name, **settings):
        train = TrainConfig(log_every=1, **settings)
        trainer_for(backend, tmp_path / name, train=train).fit(dataset, batch_size=6, epochs=2)

    state = torch.get_rng_state()
    fit("whole")
    assert torch.equal(torch.get_rng_state(), state)
    torch.rand(1)
    fit("parts", stop_after=6)
    fit("parts")
    assert len(losses(tmp_path / "whole")) == 8
    np.testing.assert_array_equal(losses(tmp_path / "parts"), losses(tmp_path / "whole"))


def test_an_iterable_dataset_with_no_length_trains_by_steps(backend, tmp_path):
    with pytest.raises(DataError, match=r"Set train\.steps"):
        trainer_for(backend, tmp_path).fit(Endless() + Endless(), batch_size=6)
    for name, steps in (("whole", 5), ("parts", 2), ("parts", 5)):
        trainer = trainer_for(backend, tmp_path / name, train=TrainConfig(log_every=1))
        trainer.fit(Endless(), batch_size=6, steps=steps)
    assert losses(tmp_path / "parts") == losses(tmp_path / "whole")
