"""The checks of test_timm.py, in the one process that has timm."""

import sys
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import transformers
from safetensors.numpy import load_file, save_file

from tests.models.helpers import images, logits_on_host, random_state, weights_of
from tests.models.hub_models import CLASSES, LABELS, save_photos, torch_logits
from unitrain import Classification
from unitrain.cli import main
from unitrain.cli.own_model import own_model
from unitrain.config.loading import load_config
from unitrain.engine.checkpoint import Checkpoints
from unitrain.errors import CheckpointError
from unitrain.export.hf_folder import WholeState, folder_for
from unitrain.graph.executor import on_host
from unitrain.models import ModelConfig, build_model, read_weights


def save_timm(folder, name, **settings):
    torch.manual_seed(0)
    model = timm.create_model(name, **settings)
    timm.models.save_for_hf(model, folder, safe_serialization=True)
    return model


def build(folder, count, size):
    weights = read_weights(folder, "auto")
    return build_model(
        ModelConfig("auto"), num_classes=count, input_shape=(3, size, size), weights=weights
    )


def check_that_loading_keeps_the_head_and_is_strict():
    saved, x = save_timm("net", "test_efficientnet", num_classes=len(LABELS)), images(2, 3, 32, 32)
    loaded = build("net", len(LABELS), 32).to_torch()
    np.testing.assert_array_equal(torch_logits(loaded, x), torch_logits(saved, x))
    state = load_file("net/model.safetensors")
    del state["bn1.bias"]
    save_file(state, "net/model.safetensors")
    with pytest.raises(CheckpointError, match=r"Missing key.*bn1\.bias"):
        build("net", 5, 32)


def check_a_headless_vit_at_another_size(backend):
    save_timm("vit", "test_vit", num_classes=0, img_size=48, depth=1)
    words = *save_photos(Path("photos")), "data.size=32", "data.workers=0", f"backend={backend}"
    assert main(["model.pretrained=vit", *words, "out=run"]) == 0
    assert main(["export", "run=run", "export.format=hf"]) == 0

    x, run = images(2, 3, 32, 32), Checkpoints(Path("run")).load("best").frozen_model()
    expected = on_host(run)(image=x)["logits"].numpy()
    opened = transformers.AutoModelForImageClassification.from_pretrained("run/model_hf")
    np.testing.assert_allclose(torch_logits(opened, x), expected, atol=1e-5)
    assert list(opened.config.id2label.values()) == CLASSES
    assert read_weights("run/model_hf", "auto").preprocessing.size == (32, 32)


def check_the_shipped_mobilenets():
    for name in ("mobilenet_v2", "mobilenet_v3_small", "mobilenet_v3_large"):
        state, x = random_state(name, len(LABELS)), images(2, 3, 32, 32)
        task = Classification(LABELS).describe()
        folder_for(WholeState(state, {}), task, x.shape[1:]).write(Path(name))
        opened = timm.create_model(f"local-dir:{name}", pretrained=True)
        expected = logits_on_host(weights_of(state), x)
        np.testing.assert_allclose(torch_logits(opened, x), expected, atol=1e-4)
        assert read_weights(name).classes == tuple(LABELS)


def check_that_published_functions_get_the_number_of_classes():
    for words in (
        ["torchvision.models.resnet18"],
        ["timm.create_model", "model.model_name=resnet10t"],
    ):
        resolved = load_config([f"model._target_={words[0]}", *words[1:]])
        assert own_model(resolved, num_classes=3).variables()["fc.bias"].shape == (3,)


if __name__ == "__main__":
    check_that_published_functions_get_the_number_of_classes()
    check_that_loading_keeps_the_head_and_is_strict()
    check_a_headless_vit_at_another_size(sys.argv[1])
    check_the_shipped_mobilenets()
