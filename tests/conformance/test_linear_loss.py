"""`linear_cross_entropy` in several chunks."""

import numpy as np
import pytest

from tests.conformance.case import assert_matches
from tests.conformance.cases.losses import output_loss
from tests.conformance.reference import finite_differences
from unitrain import nn, ops
from unitrain.errors import ShapeError
from unitrain.ops import linear_loss
from unitrain.ops.precision import mixed_precision
from unitrain.utils.lazy_tensor import BFLOAT16

TOKENS, TARGET = np.array([3, 0, 3, 6, 1, 2, 5]), np.array([0, -100, 6, 6, -100, 2, 3])
TABLE = np.random.default_rng(0).normal(size=(7, 4)).astype(np.float32)


@pytest.fixture(autouse=True)
def _small_chunks(monkeypatch):
    monkeypatch.setattr(linear_loss, "CHUNK_LOGITS", 21)
    monkeypatch.setattr(linear_loss, "FEWEST_ROWS", 1)


def tied_loss(table):
    return output_loss(np.tanh(table[TOKENS]), table, TARGET)


def tied_step(level="O0"):
    table = nn.Parameter(TABLE)

    def step(tokens, target):
        def loss():
            with mixed_precision(level):
                return 3 * ops.linear_cross_entropy(ops.tanh(table[tokens]), table, target)

        value, gradients = ops.value_and_grad(loss, {"table": table})
        return value / 3, gradients["table"] / 3, loss() / 3

    return step


def test_weight_that_is_tied_to_the_embedding(compiled):
    step, table = compiled(tied_step()), TABLE.astype(np.float64)
    value, gradient, undifferentiated = step(TOKENS, TARGET)
    assert_matches(value, tied_loss(table))
    assert_matches(undifferentiated, tied_loss(table))
    assert_matches(gradient, finite_differences(tied_loss, [table], 0))
    for label in (7, -1):
        value, _, undifferentiated = step(TOKENS, np.append(TARGET[1:], label))
        assert np.isnan([float(value), float(undifferentiated)]).all()


@pytest.mark.only_on("mindspore")
def test_in_half_precision(compiled):
    value, gradient, _ = compiled(tied_step("O2"))(TOKENS, TARGET)
    table = TABLE.astype(np.float64)
    np.testing.assert_allclose(value, tied_loss(table), rtol=2e-3)
    np.testing.assert_allclose(gradient, finite_differences(tied_loss, [table], 0), atol=1e-2)


@pytest.mark.only_on("paddle")
def test_hidden_states_with_a_batch_axis_are_refused(compiled):
    with pytest.raises(ShapeError, match=r"Give \(rows, width\)"):
        compiled(ops.linear_cross_entropy)(TABLE[None], TABLE, TARGET[None])


def test_bfloat16_weight_is_cast_in_parts(compiled):
    table = nn.Parameter(TABLE.astype(BFLOAT16))
    exact = table.numpy().astype(np.float64)

    def step(hidden, target):
        def loss():
            return ops.linear_cross_entropy(hidden, table, target)

        return *ops.value_and_grad(loss, {"hidden": hidden}), loss()

    def reference(hidden):
        return output_loss(hidden, exact, TARGET)

    hidden = 5 * TABLE[::-1].astype(np.float64)
    value, gradients, undifferentiated = compiled(step)(hidden, TARGET)
    assert_matches(value, reference(hidden))
    assert_matches(undifferentiated, reference(hidden))
    assert_matches(gradients["hidden"], finite_differences(reference, [hidden], 0))
