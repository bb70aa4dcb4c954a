"""States for tests, and a ViT in plain NumPy that shares no code with the library's."""

import numpy as np
from scipy.special import erf, softmax

from unitrain.graph.executor import on_host
from unitrain.models import ModelConfig, Weights, build_model
from unitrain.models.catalog import MODELS, recognise
from unitrain.models.head import head_classes


def random_state(name, num_classes=10, input_shape=(3, 32, 32)):
    """No two norms are alike, so that a swap of names changes the logits."""
    state = MODELS[name].build(num_classes, input_shape).init(0).state()
    rng = np.random.default_rng(0)
    for key, array in state.items():
        if array.ndim == 1:
            state[key] = array + rng.uniform(-0.2, 0.2, array.shape).astype(np.float32)
    return state


def weights_of(state, preprocessing=None, classes=None):
    return Weights(state, preprocessing, classes, "the-source")


def images(*shape):
    return np.random.default_rng(0).standard_normal(shape, dtype=np.float32)


def pretrained_model(weights, input_shape):
    config = ModelConfig(recognise(weights.state))
    num_classes = head_classes(config, weights)
    return build_model(
        config, num_classes=num_classes, input_shape=input_shape, weights=weights
    ).eval()


def logits_on_host(weights, x):
    return on_host(pretrained_model(weights, x.shape[1:]))(x).numpy()


def assert_same_state(actual, expected):
    assert actual.keys() == expected.keys()
    for name, array in expected.items():
        assert np.array_equal(actual[name], array), name


def transformers_vit_state(width, depth, num_classes, patches):
    """Random weights under the names that `ViTForImageClassification` saves."""
    layers = {
        "vit.embeddings.patch_embeddings.projection": (width, 3, 16, 16),
        "vit.layernorm": (width,),
        "classifier": (num_classes, width),
    }
    for block in (f"vit.encoder.layer.{number}" for number in range(depth)):
        layers |= {
            f"{block}.layernorm_before": (width,),
            f"{block}.attention.attention.query": (width, width),
            f"{block}.attention.attention.key": (width, width),
            f"{block}.attention.attention.value": (width, width),
            f"{block}.attention.output.dense": (width, width),
            f"{block}.layernorm_after": (width,),
            f"{block}.intermediate.dense": (4 * width, width),
            f"{block}.output.dense": (width, 4 * width),
        }
    rng = np.random.default_rng(0)
    state = {
        "vit.embeddings.cls_token": rng.normal(size=(1, 1, width)),
        "vit.embeddings.position_embeddings": rng.normal(size=(1, 1 + patches, width)),
    }
    for layer, shape in layers.items():
        state[f"{layer}.weight"] = rng.normal(size=shape) / np.sqrt(np.prod(shape[1:]))
        state[f"{layer}.bias"] = rng.normal(size=shape[0]) / 10
    return {name: array.astype(np.float32) for name, array in state.items()}


def transformers_vit_logits(state, image, heads, depth):
    """Equations 1 to 4 of the ViT paper, for one image, in float64."""

    def dense(x, layer):
        weight = state[f"{layer}.weight"]
        return x @ weight.reshape(len(weight), -1).T + state[f"{layer}.bias"]

    def norm(x, layer):
        x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-12)
        return x * state[f"{layer}.weight"] + state[f"{layer}.bias"]

    patches = [
        image[:, top : top + 16, left : left + 16].ravel().astype(np.float64)
        for top in range(0, image.shape[1], 16)
        for left in range(0, image.shape[2], 16)
    ]
    x = dense(np.array(patches), "vit.embeddings.patch_embeddings.projection")
    x = np.vstack([state["vit.embeddings.cls_token"][0], x])
    x += state["vit.embeddings.position_embeddings"][0]
    for block in (f"vit.encoder.layer.{number}" for number in range(depth)):
        y = norm(x, f"{block}.layernorm_before")
        parts = [
            np.hsplit(dense(y, f"{block}.attention.attention.{part}"), heads)
            for part in ("query", "key", "value")
        ]
        y = [softmax(q @ k.T / np.sqrt(q.shape[1]), -1) @ v for q, k, v in zip(*parts, strict=True)]
        x += dense(np.hstack(y), f"{block}.attention.output.dense")
        y = dense(norm(x, f"{block}.layernorm_after"), f"{block}.intermediate.dense")
        x += dense(y * (1 + erf(y / np.sqrt(2))) / 2, f"{block}.output.dense")
    return dense(norm(x[0], "vit.layernorm"), "classifier")
