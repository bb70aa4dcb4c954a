"""Habits from other frameworks, which must either work or be refused, and never do nothing."""

import subprocess
import sys

import pytest

from tests.toys import blobs, linear_model, trainer_for
from unitrain import Callback, Supervised, Trainer, UnitrainError, nn, ops, optim


class InPlace(optim.Optimizer):
    def update(self, parameter, gradient, lr, decay):
        parameter -= lr * gradient


class Returning(optim.Optimizer):
    def update(self, parameter, gradient, lr, decay):
        return parameter - lr * gradient


@pytest.mark.parametrize("kind", [InPlace, Returning])
def test_an_update_that_assigns_nothing_is_refused(backend, tmp_path, kind):
    with pytest.raises(UnitrainError, match=r"\.assign\("):
        trainer_for(backend, tmp_path, linear_model(), kind(0.1)).fit(blobs(4), batch_size=4)


@pytest.mark.parametrize(
    ("habit", "remedy"),
    [
        (lambda: setattr(nn.Linear(1, 1).weight, "requires_grad", False), "trainable = False"),
        (lambda: optim.Adam(nn.Linear(1, 1).parameters()), "the Trainer brings the parameters"),
        (lambda: type("Mine", (Callback,), {"on_epoch_end": print}), "on_validation"),
        (lambda: Supervised(ops.mse_loss, {"l1": ops.l1_loss}), "Metrics get NumPy arrays"),
        (lambda: nn.Tanh(bogus=3), "Tanh does not take bogus=3"),
        (lambda: nn.Hardswish(0.5), "Hardswish does not take 0.5"),
        (lambda: type("Mine", (nn.Module,), {})(width=3), "Mine does not take width=3"),
        (lambda: nn.GELU(approximate="erf"), '"none" or "tanh"'),
    ],
)
def test_a_habit_gets_its_remedy(habit, remedy):
    with pytest.raises(UnitrainError, match=remedy):
        habit()


@pytest.mark.parametrize(
    ("argument", "remedy"),
    [
        ({"optimizer": optim.AdamW}, r"an instance: AdamW\("),
        ({"schedule": optim.Cosine}, r"an instance: Cosine\("),
        ({"callbacks": [Callback]}, r"an instance: Callback\("),
        ({"callbacks": Callback()}, r"\[MyCallback"),
        ({"task": ops.mse_loss}, r"Supervised\(loss"),
        ({"train": {"ema": 0.9}}, "TrainConfig"),
    ],
)
def test_an_argument_of_the_wrong_kind_is_refused_at_once(argument, remedy):
    with pytest.raises(UnitrainError, match=remedy):
        Trainer(linear_model(), **{"optimizer": optim.SGD(0.1), **argument})


def test_predict_says_which_inputs_it_takes(backend, tmp_path):
    trainer, rows = trainer_for(backend, tmp_path, linear_model()), blobs(1)[0][0][None]
    for batch in (rows, {"x": rows}):
        with pytest.raises(UnitrainError, match=r"such as \{'image': rows\}"):
            trainer.predict(batch)


@pytest.mark.slow_on("mindspore")
def test_training_works_amid_the_users_own_framework_code(backend_name, tmp_path):
    opening = {
        "mindspore": "import mindspore as ms\nif ms.ops.ones(2).sum() > 0:",
        "paddle": "import paddle\nwith paddle.no_grad():",
    }[backend_name]
    script = f"""{opening}
    from tests.toys import blobs, linear_model, optim, trainer_for
    for mode in ("graph", "eager"):
        out, sgd = {str(tmp_path)!r} + "/" + mode, optim.SGD(0.5)
        trainer = trainer_for({backend_name!r}, out, linear_model(), sgd, mode=mode)
        assert trainer.fit(blobs(24), blobs(9), batch_size=6)["val"]["loss"] < 0.1
    """
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
