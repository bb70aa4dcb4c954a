import pickle

import numpy as np
import pytest

from tests.models.helpers import assert_same_state, images, logits_on_host, weights_of
from unitrain.models import read_weights, write_weights
from unitrain.models.catalog import MODELS
from unitrain.models.formats.paddle_models import from_paddle, to_paddleclas
from unitrain.models.formats.pdparams import encode_pdparams
from unitrain.models.vision.resnet import FIRST_PROJECTION


@pytest.mark.parametrize("backend_name", ["paddle"], indirect=True)
def test_weights_go_to_paddle_vision_and_come_back(backend, resnet18_state, tmp_path):
    import paddle

    ours, theirs = str(tmp_path / "ours.pdparams"), str(tmp_path / "theirs.pdparams")
    network, x = paddle.vision.models.resnet18(num_classes=10), images(2, 3, 32, 32)
    network.eval()

    write_weights(resnet18_state, ours, "paddle_vision")
    left_over = network.set_state_dict(paddle.load(ours))
    paddle.save(network.state_dict(), theirs)
    weights = read_weights(theirs)

    assert left_over == ([], [])
    assert_same_state(weights.state, resnet18_state)
    expected = network(paddle.to_tensor(x)).numpy()
    np.testing.assert_allclose(logits_on_host(weights, x), expected, rtol=0, atol=1e-4)


def test_paddleclas_gets_its_names_and_a_projection_that_changes_nothing(resnet18_state, tmp_path):
    path, x = tmp_path / "a.pdparams", images(2, 3, 32, 32)
    write_weights(resnet18_state, path)

    # As `ResNet18().state_dict()` has them in PaddleClas 2.6.
    layers = ["stem.0", *(f"blocks.{n}.conv{c}" for n in range(8) for c in (0, 1))]
    layers += [f"blocks.{n}.short" for n in (0, 2, 4, 6)]
    endings = ("conv.weight", "bn.weight", "bn.bias", "bn._mean", "bn._variance")
    written = pickle.loads(path.read_bytes())
    assert written.keys() == {
        "fc.weight",
        "fc.bias",
        *(f"{a}.{b}" for a in layers for b in endings),
    }
    assert np.array_equal(written["fc.weight"], resnet18_state["fc.weight"].T)
    assert np.array_equal(
        written["blocks.5.conv1.bn._mean"], resnet18_state["layer3.1.bn2.running_mean"]
    )

    weights = read_weights(str(path))
    expected = logits_on_host(weights_of(resnet18_state), x)
    np.testing.assert_allclose(logits_on_host(weights, x), expected, rtol=0, atol=1e-4)

    weights.state[FIRST_PROJECTION] = -weights.state[FIRST_PROJECTION]
    assert not np.allclose(logits_on_host(weights, x), expected, atol=0.1)


@pytest.mark.parametrize("name", ["resnet50", "resnet101"])
def test_paddleclas_names_of_deep_resnets_translate_back(name):
    names = sorted(MODELS[name].build(10, (3, 32, 32)).variables())
    state = {key: np.array([number]) for number, key in enumerate(names)}
    theirs = to_paddleclas(state)
    assert theirs["blocks.12.conv2.conv.weight"] == state["layer3.5.conv3.weight"]
    assert_same_state(from_paddle(theirs), state)


def test_weights_are_found_without_their_suffix(tmp_path):
    state = {"conv1.weight": np.full((4, 3, 3, 3), 2, np.float32)}
    for name in ("epoch_1.5", "best_model"):
        (tmp_path / f"{name}.pdparams").write_bytes(encode_pdparams(state))
    (tmp_path / "best_model").mkdir()
    for name in ("epoch_1.5", "best_model"):
        assert read_weights(str(tmp_path / name)).state["conv1.weight"].mean() == 2
