"""An imported model keeps what the PyTorch model has and does."""

import copy
import pickle

import numpy as np
import pytest
import torch

import unitrain
from tests.importing.models import Around, Classifier, Packed, Words, floats, in_pytorch
from unitrain import interop, ops
from unitrain.errors import ModelError
from unitrain.graph.executor import on_host

IMAGES = floats(5, 1, 4, 6)


def assert_close(tensor, expected):
    np.testing.assert_allclose(tensor.numpy(), expected, rtol=1e-4, atol=1e-5)


@pytest.fixture(scope="module")
def classifier():
    """From a single row of zeros, as examples often are."""
    return interop.from_torch(Classifier(), torch.zeros(1, 1, 4, 6))


def test_names_and_frozen_weights_are_kept_and_the_original_is_not_changed(classifier):
    original = classifier.to_torch()
    assert list(classifier.parameters()) == [name for name, _ in original.named_parameters()]
    assert set(classifier.state()) == set(original.state_dict())
    assert set(classifier.parameters()) - set(classifier.trainable_parameters()) == {"stem.0.bias"}
    assert type(classifier.stem[1]).__name__ == "BatchNorm2d"
    assert original.training
    assert original.stem[1].num_batches_tracked == 0
    assert all(p.grad is None for p in original.parameters())


@pytest.mark.only_on("paddle")
def test_each_module_has_its_own_mode(classifier, backend, mode):
    model, original = copy.deepcopy(classifier), copy.deepcopy(classifier.to_torch())
    call = unitrain.compile(model, backend, mode)
    assert not np.allclose(call(IMAGES).numpy(), call(IMAGES).numpy())

    for each in (model, original):
        each.dropout.eval()
    for _ in range(3):
        expected = in_pytorch(original, IMAGES)
    assert_close(call(IMAGES), expected)
    assert_close(model.stem[1].running_var, original.stem[1].running_var)
    assert model.stem[1].num_batches_tracked.numpy() == 3

    model.eval()
    assert_close(call(IMAGES[:1]), in_pytorch(original.eval(), IMAGES[:1]))


def test_it_can_be_pickled(classifier):
    model = pickle.loads(pickle.dumps(classifier)).eval()
    expected = in_pytorch(copy.deepcopy(classifier.to_torch()).eval(), IMAGES)
    assert_close(on_host(model)(IMAGES), expected)


def test_tied_weights_stay_tied_and_a_saved_file_takes_any_batch_and_length(tmp_path):
    original, ids = Words(), np.random.default_rng(0).integers(0, 11, (7, 13))
    interop.from_torch(original, ids[:2, :5]).save(tmp_path / "words")
    loaded = interop.load_imported(tmp_path / "words")
    assert loaded.aliases == {"head.weight": "embedding.weight"}
    for part in (ids[:1, :1], ids[:, :12]):
        assert_close(on_host(loaded)(ids=part), in_pytorch(original, part))
    with pytest.raises(ModelError, match="cannot be called"):
        on_host(loaded)(ids)

    loaded.embedding.weight.set(floats(11, 8))
    returned = interop.from_torch(original)
    returned.load_state(loaded.state())
    assert returned.to_torch() is original
    np.testing.assert_array_equal(original.head.weight.detach(), floats(11, 8))


@pytest.mark.slow_on("mindspore")
def test_a_packed_sequence_ends_at_its_own_length(backend):
    original, x, lengths = Packed(), floats(5, 7, 3), np.array([3, 7, 1, 5, 7])
    imported = interop.from_torch(original, floats(2, 4, 3), np.array([2, 4]))
    found = unitrain.compile(imported, backend.name)(x, lengths)
    for result, expected in zip(found, in_pytorch(original, x, lengths), strict=True):
        assert_close(result, expected)


@pytest.mark.only_on("paddle")
def test_no_grad_stops_the_gradient(backend):
    def scaled(x):
        with torch.no_grad():
            scale = x.abs().amax(1, keepdim=True)
        return x / scale

    original, x = Around(scaled), floats(5, 3)
    imported = interop.from_torch(original)
    original(torch.tensor(x)).sum().backward()

    def gradients(x):
        return ops.value_and_grad(lambda: imported(x).sum(), imported.parameters())[1]

    found = unitrain.compile(gradients, backend)(x)
    assert_close(found["first.weight"], original.first.weight.grad)


@pytest.mark.only_on("paddle")
def test_random_operators_have_pytorchs_distributions(backend):
    class Draws(torch.nn.Module):
        def forward(self, x):
            return [
                torch.rand(x.shape) + torch.rand_like(x),
                torch.randn(x.shape) * torch.randn_like(x),
                torch.empty_like(x).uniform_(1, 3) + torch.empty_like(x).normal_(1, 2),
                torch.randint(3, x.shape) + torch.randint(2, 9, x.shape),
                torch.randperm(x.shape[1]),
                torch.bernoulli((x - 2).sigmoid()) + torch.nn.functional.dropout(x, 0.4),
                torch.nn.functional.dropout1d(x[..., None], 0.2),
            ]

    ones = np.ones((40, 500), np.float32)
    found = unitrain.compile(interop.from_torch(Draws()), backend)(ones)
    for ours, theirs in zip(found, in_pytorch(Draws(), ones), strict=True):
        a, b = ours.numpy(), theirs.numpy()
        np.testing.assert_allclose([a.mean(), a.std()], [b.mean(), b.std()], atol=0.04 * b.std())
