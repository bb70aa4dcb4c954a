"""`train.detect_anomaly`."""

import numpy as np
import pytest

from tests.toys import assert_same_run, blobs, linear_model, trainer_for
from unitrain import TrainConfig, nn, ops, optim
from unitrain.errors import DivergenceError

pytestmark = pytest.mark.slow_on("mindspore")


class Apply(nn.Module):
    def __init__(self, function):
        self.function = function

    def forward(self, x):
        return self.function(x)


def harmless(x):
    """Its infinities and NaNs are masked before they reach the loss."""
    weights = ops.softmax(x + ops.tensor([0, 0, -np.inf]))
    return x + weights + ops.where(x.detach() > 0, ops.log(x.detach()), 0.0)


def fit(backend, out, model, samples=None, optimizer=None, **settings):
    config = TrainConfig(**{"detect_anomaly": True, "log_every": 1, **settings})
    trainer = trainer_for(backend, out, model, optimizer, train=config)
    trainer.fit(samples or blobs(12), epochs=1, batch_size=6)


def failure(backend, out, function, **arguments):
    model = nn.Sequential(linear_model(), Apply(harmless), Apply(function), Apply(ops.negative))
    with pytest.raises(DivergenceError) as caught:
        fit(backend, out, model, **arguments)
    return str(caught.value), model


def test_the_op_that_makes_the_loss_nan_is_named(backend, tmp_path):
    def root(x):
        return ops.sqrt(x)

    message, _ = failure(backend, tmp_path, root)
    line = root.__code__.co_firstlineno + 1
    assert message.startswith("Step 1: the loss is nan.")
    assert f"line {line}, in 2: sqrt is the first to give a NaN, in its output." in message
    assert "operand 1: 6x3 values from -" in message


def test_a_gradient_that_is_not_finite_under_a_finite_loss(backend, tmp_path):
    message, _ = failure(backend, tmp_path, lambda x: x + ops.sqrt(x * 0), accumulate=2)
    assert "a gradient is not finite" in message
    assert "in 2: sqrt is the first to give an infinity, in its gradient." in message


def test_an_update_that_overflows_leaves_the_model_as_it_was(backend, tmp_path):
    message, model = failure(backend, tmp_path, lambda x: x * 1e6, optimizer=optim.Momentum(1e36))
    assert "0.1.weight (model) is no longer finite" in message
    assert "momentum_update is the first to give an infinity, in the update." in message
    assert all(np.isfinite(array).all() for array in model.state().values())


def test_a_nan_in_the_data_is_blamed_on_the_data(backend, tmp_path):
    samples = blobs(12)
    samples[7][0][0, 0, 0] = np.nan
    message, _ = failure(backend, tmp_path, ops.negative, samples=samples)
    assert "The batch's image already holds values that are not finite." in message


def test_a_sound_run_is_not_changed(backend, tmp_path):
    for watched in (False, True):
        model = nn.Sequential(linear_model(), Apply(harmless))
        fit(backend, tmp_path / str(watched), model, detect_anomaly=watched)
    assert_same_run(tmp_path / "False", tmp_path / "True")
