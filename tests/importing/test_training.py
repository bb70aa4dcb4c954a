"""A PyTorch model goes through the Trainer and the commands like any other."""

import copy
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import safetensors.torch
import torch

import unitrain
from tests.importing.architectures import ARCHITECTURES
from tests.importing.models import Classifier, Habits, Words, floats, in_pytorch
from tests.importing.references import imported_and_reference
from tests.importing.trials import TOLERANCE, differences, trained
from tests.toys import blobs, losses, python_path_with_tests, trainer_for
from unitrain import TrainConfig, ops, optim
from unitrain.errors import ExportError

COMMAND = "model._target_=tests.importing.models.Classifier", "data.limit=64", "data.batch_size=16"
COMMAND += "train.epochs=1", "train.log_every=1", "data.workers=0"


@pytest.mark.only_on("paddle")
def test_the_trainer_takes_the_steps_of_a_plain_pytorch_loop(backend, tmp_path):
    model, samples = Classifier(dropout=0.0), blobs(12)
    plain = copy.deepcopy(model)
    trainer = trainer_for(backend, tmp_path, model, optim.Momentum(0.1, momentum=0.9))
    trainer.fit(samples, samples, epochs=5, batch_size=12)

    images, labels = (torch.tensor(np.array(column)) for column in zip(*samples, strict=True))
    optimizer = torch.optim.SGD(plain.parameters(), 0.1, 0.9)
    for _ in range(5):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(plain(images), labels).backward()
        optimizer.step()
    for name, value in trainer.model.to_torch().state_dict().items():
        np.testing.assert_allclose(value, plain.state_dict()[name], atol=1e-5, err_msg=name)


@pytest.mark.only_on("paddle")
@pytest.mark.filterwarnings("ignore:None of the inputs")
def test_common_habits_and_the_way_back_of_averaged_weights(backend, caplog):
    model, (x, shift, y) = Habits(), floats(3, 6, 3)
    plain, task = copy.deepcopy(model), unitrain.Supervised(ops.mse_loss, inputs=("shift", "x"))
    settings = {"task": task, "train": TrainConfig(ema=0.5)}
    trainer = trainer_for(backend, "run", model, optim.SGD(0.1), **settings)
    trainer.fit(list(zip(shift, x, y, strict=True)), epochs=1, batch_size=6)
    torch.nn.functional.mse_loss(plain(*map(torch.tensor, (x, shift))), torch.tensor(y)).backward()
    torch.optim.SGD(plain.parameters(), 0.1).step()
    for name, value in trainer.model.to_torch().state_dict().items():
        np.testing.assert_allclose(value, plain.state_dict()[name], atol=1e-5, err_msg=name)

    safetensors.torch.load_model(plain, trainer.export("averaged.safetensors"))
    found = trainer.predict({"x": x, "shift": shift})["output"]
    np.testing.assert_allclose(found, in_pytorch(plain.eval(), x, shift), atol=1e-5)

    assert "has changed since" not in caplog.text
    model.first.requires_grad_(False)
    trainer.predict({"x": x[:2], "shift": shift[:2]})
    assert "first.weight has changed since the import" in caplog.text


@pytest.mark.only_on("paddle")
def test_a_model_that_samples_in_evaluation_trains_and_is_not_exported(backend, caplog):
    class Sampling(torch.nn.Linear):
        def forward(self, x):
            return torch.distributions.Normal(super().forward(x), x.exp()).rsample()

    trainer = trainer_for(backend, "run", Sampling(3, 3), task=unitrain.Supervised(ops.mse_loss))
    trainer.fit([(x, x) for x in floats(4, 3)], epochs=1, batch_size=4)
    assert "batch size" not in caplog.text
    with pytest.raises(ExportError, match="draws random numbers in evaluation mode"):
        trainer.export("model.onnx")


@pytest.mark.slow
@pytest.mark.only_on("mindspore")
@pytest.mark.parametrize("name", ["Llama with its loss", "U-Net", "GRU"])
def test_an_architecture_trains_as_in_pytorch(backend, name):
    """`python -m tests.importing` does the same for all of them."""
    imported, reference = imported_and_reference(ARCHITECTURES[name])
    found = differences(trained(imported, reference.batches, backend), reference.exact)
    assert max(found.values()) <= TOLERANCE, found


@pytest.mark.slow
@pytest.mark.only_on("mindspore")
def test_exports_have_a_free_batch_and_length(backend, tmp_path, caplog):
    class NextWord(unitrain.Supervised):
        free_input_axes = {"ids": {1: "L"}}  # noqa: RUF012

    def loss(logits, targets):
        return ops.cross_entropy(logits.transpose(1, 2), targets)

    caplog.set_level("INFO", "unitrain")
    ids = np.random.default_rng(0).integers(0, 11, (8, 12))
    trainer = trainer_for(backend, tmp_path, Words(), task=NextWord(loss, inputs="ids"))
    trainer.fit([(row, row) for row in ids[:, :6]], epochs=1, batch_size=4)
    trainer.export("model.mindir")
    assert "a length from 1 to 12 on axis 1 of ids" in caplog.text
    trainer.export("model.onnx")
    session, original = onnxruntime.InferenceSession("model.onnx"), trainer.model.to_torch()
    for part in (ids[:1, :3], ids):
        (logits,) = session.run(None, {"ids": part})
        np.testing.assert_allclose(logits, in_pytorch(original, part), rtol=1e-4, atol=1e-4)


@pytest.mark.slow
@pytest.mark.only_on("paddle")
def test_the_commands_take_a_pytorch_class(cli, launch, backend_name, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", python_path_with_tests())
    words = *COMMAND, f"backend={backend_name}", "train.sync_bn=true", "train.ema=0.9"
    cli(*words, "out=one")
    launch(*words, "out=two", "devices=2").finish()
    np.testing.assert_allclose(losses(Path("two")), losses(Path("one")), atol=1e-4)
    assert "The sides agree" in cli("compare", *COMMAND, "a=torch", f"b={backend_name}").out
    assert "it is within" in cli("export", "run=one").out
