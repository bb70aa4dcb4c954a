"""Each converter gives PyTorch's values and gradients, at another batch size than the import's."""

import functools

import numpy as np
import pytest
import torch

import unitrain
from tests.importing.operators import GROUPS, Expressions, operands
from tests.importing.trials import TOLERANCE, loss_weights
from unitrain import interop, ops


@functools.cache
def imported(group):
    return interop.from_torch(Expressions(group))


def in_pytorch(group, arrays):
    tensors = {n: torch.tensor(x, requires_grad=n != "ids") for n, x in arrays.items()}
    results = Expressions(group)(**tensors)
    sum((y * torch.tensor(loss_weights(y.shape))).sum() for y in results.values()).backward()
    gradients = {name: x.grad for name, x in tensors.items() if x.grad is not None}
    return {name: x.detach().numpy() for name, x in (results | gradients).items()}


@pytest.mark.only_on("paddle")
@pytest.mark.filterwarnings("ignore:std", "ignore:Using padding")
@pytest.mark.parametrize("group", GROUPS)
@pytest.mark.slow_on("paddle", group="layers")
@pytest.mark.slow_on("paddle", group="shapes")
def test_values_and_gradients_are_those_of_pytorch(backend, group):
    def both_passes(ids, **floats):
        def loss():
            results = imported(group)(ids=ids, **floats)
            return sum((y * loss_weights(y.shape)).sum() for y in results.values()), results

        (_, results), gradients = ops.value_and_grad(loss, floats)
        return results | gradients

    # The capture has four rows at most.
    arrays = operands(np.random.default_rng(1), 5)
    found = unitrain.compile(both_passes, backend)(**arrays)
    for name, expected in in_pytorch(group, arrays).items():
        result = found[name].numpy()
        assert (result.shape, result.dtype.kind) == (expected.shape, expected.dtype.kind), name
        bound = TOLERANCE * np.abs(expected).max()
        np.testing.assert_allclose(result, expected, rtol=0, atol=bound, err_msg=name)
