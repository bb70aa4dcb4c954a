from importlib.resources import files
from typing import get_args

import numpy as np
import pytest
import yaml

import unitrain
from tests.models.helpers import images
from unitrain import ops, optim
from unitrain.errors import ConfigError
from unitrain.graph.frozen import FrozenModel
from unitrain.models import ResNet, SmallCNN, VisionTransformer, vit_tiny
from unitrain.models.catalog import MODELS, recognise
from unitrain.models.config import ModelName
from unitrain.models.vision.mobilenet import MobileNetV2, MobileNetV3, Stage
from unitrain.models.vision.resnet import Bottleneck, SamePool
from unitrain.ops.spec import Spec

CLASSIFIERS = [
    name for name, architecture in MODELS.items() if architecture.task == "classification"
]
PUBLISHED_COUNTS = {
    "resnet18": 11_689_512,
    "resnet34": 21_797_672,
    "resnet50": 25_557_032,
    "resnet101": 44_549_160,
    "mobilenet_v2": 3_504_872,
    "mobilenet_v3_small": 2_542_856,
    "mobilenet_v3_large": 5_483_032,
    "vit_tiny": 5_717_416,
    "vit_small": 22_050_664,
    "vit_base": 86_567_656,
}


def small_resnet():
    model = ResNet(Bottleneck, (1, 1), num_classes=4, width=4)
    model.maxpool = SamePool()
    return model


SMALL_INSTANCES = {
    "small_cnn": lambda: SmallCNN(4, 3),
    "resnet": small_resnet,
    "mobilenet_v2": lambda: MobileNetV2([Stage((32, 16), 8, 3, 2, ops.relu6)], 4),
    "mobilenet_v3": lambda: MobileNetV3([Stage((16, 24), 8, 5, 2, ops.hardswish, True)], 16, 4),
    "vit": lambda: VisionTransformer(heads=2, depth=1, num_classes=4, image_size=(32, 32)),
}


@pytest.mark.parametrize(("name", "count"), PUBLISHED_COUNTS.items())
def test_parameter_count_is_the_published_one(name, count):
    model = MODELS[name].build(1000, (3, 224, 224))
    assert sum(parameter.size for parameter in model.parameters().values()) == count


def test_every_name_has_a_model_and_a_config_file():
    folder = files("unitrain_conf") / "model"
    assert tuple(MODELS) == get_args(ModelName)
    for name in MODELS:
        assert yaml.safe_load((folder / f"{name}.yaml").read_text()) == {"name": name}


@pytest.mark.parametrize("name", MODELS)
def test_a_state_is_recognised_for_any_classes_and_images(name):
    variables = MODELS[name].build(7, (1, 32, 48)).variables()
    assert recognise({n: np.broadcast_to(0.0, v.shape) for n, v in variables.items()}) == name


@pytest.mark.parametrize(
    "build",
    [*(MODELS[name].build for name in CLASSIFIERS), lambda *_: small_resnet()],
    ids=[*CLASSIFIERS, "mindcv_pooling"],
)
def test_model_traces_for_any_batch_size(build):
    model = build(4, (3, 32, 48)).eval()
    inputs = {"x": Spec((2, 3, 32, 48), "float32")}
    frozen = FrozenModel.trace(lambda x: {"logits": model(x)}, inputs, model.variables())
    assert frozen.graph.fixed_batch is None
    assert frozen.graph.outputs["logits"].spec.shape[1:] == (4,)


@pytest.mark.parametrize("family", SMALL_INSTANCES)
@pytest.mark.slow_on("mindspore")
def test_a_training_step_lowers_the_loss_and_reaches_every_layer(backend, family):
    model = SMALL_INSTANCES[family]().init(0)
    if hasattr(model, "dropout"):
        model.dropout.eval()  # Its noise would be larger than one step's gain.
    parameters, optimizer, before = model.parameters(), optim.Momentum(lr=1e-3), model.state()

    def step(x, labels, lr):
        loss, grads = ops.value_and_grad(lambda: ops.cross_entropy(model(x), labels), parameters)
        optimizer.step(parameters, grads, lr)
        return loss

    compiled = unitrain.compile(step, backend)
    first, second = (compiled(images(8, 3, 32, 32), np.arange(8) % 4, 1e-3).item() for _ in "12")
    assert second < first
    for name, parameter in parameters.items():
        assert parameter.ndim == 1 or not np.array_equal(parameter.numpy(), before[name]), name


def test_vit_refuses_a_size_that_its_patches_do_not_cover():
    with pytest.raises(ConfigError, match=r"(?s)28x28.*data\.size to a multiple of 16"):
        vit_tiny(image_size=(28, 28))
