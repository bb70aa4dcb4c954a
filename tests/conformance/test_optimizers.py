"""Optimizers against the textbook rules in float64."""

from functools import partial

import numpy as np
import pytest

from tests.conformance.case import assert_matches
from unitrain import nn, ops, optim
from unitrain.errors import ConfigError


def sgd(weight, gradient, lr, decay, state):
    return weight - lr * (gradient + decay * weight)


def momentum(weight, gradient, lr, decay, state, share=0.9, nesterov=False):
    gradient = gradient + decay * weight
    state["velocity"] = share * state.get("velocity", 0) + gradient
    return weight - lr * (gradient + share * state["velocity"] if nesterov else state["velocity"])


def adam(weight, gradient, lr, decay, state, betas=(0.9, 0.999), eps=1e-8):
    gradient = gradient + decay * weight
    steps = state["steps"] = state.get("steps", 0) + 1
    state["mean"] = betas[0] * state.get("mean", 0) + (1 - betas[0]) * gradient
    state["square"] = betas[1] * state.get("square", 0) + (1 - betas[1]) * gradient**2
    mean, square = (
        state["mean"] / (1 - betas[0] ** steps),
        state["square"] / (1 - betas[1] ** steps),
    )
    return weight - lr * mean / (np.sqrt(square) + eps)


def adamw(weight, gradient, lr, decay, state, **settings):
    return adam(weight * (1 - lr * decay), gradient, lr, 0, state, **settings)


# An epsilon this large shows on which side of the bias correction it is added.
UNUSUAL = {"betas": (0.5, 0.8), "eps": 0.1}
RULES = [
    (optim.SGD, {}, sgd),
    (optim.Momentum, {"momentum": 0.7}, partial(momentum, share=0.7)),
    (optim.Nesterov, {}, partial(momentum, nesterov=True)),
    (optim.Adam, {}, adam),
    (optim.Adam, UNUSUAL, partial(adam, **UNUSUAL)),
    (optim.AdamW, {}, adamw),
    (optim.AdamW, UNUSUAL, partial(adamw, **UNUSUAL)),
]
SHAPES = {"conv.weight": (5, 3, 3, 2), "fc.weight": (3, 7), "fc.bias": (19,), "gain": ()}
SCALES = {"conv.weight": 1, "fc.weight": 3, "fc.bias": 0.5, "gain": 1}


@pytest.mark.parametrize(
    ("kind", "settings", "rule"), RULES, ids=[f"{k.__name__}{len(s)}" for k, s, _ in RULES]
)
@pytest.mark.parametrize("guarded", [False, True], ids=["always", "when_finite"])
@pytest.mark.slow_on("mindspore", guarded=False)
def test_steps_follow_the_textbook(compiled, kind, settings, rule, guarded):
    rng = np.random.default_rng(0)
    parameters = {name: nn.Parameter(rng.normal(size=shape)) for name, shape in SHAPES.items()}
    optimizer = kind(
        weight_decay=0.3,
        decay_vectors=guarded,
        lr_scales={"*.bias": 0.5, "fc.*": 3},
        **settings,
    )

    def step(lr, **gradients):
        if guarded:
            finite = ops.all_finite(*gradients.values())
            ops.when(finite, lambda: optimizer.step(parameters, gradients, lr))
        else:
            optimizer.step(parameters, gradients, lr)

    run = compiled(step)
    weights = {name: np.float64(parameter.numpy()) for name, parameter in parameters.items()}
    states = {name: {} for name in SHAPES}
    for lr in (0.1, 0.05, 0.0, 0.2, 0.01):
        gradients = {name: rng.normal(size=shape) for name, shape in SHAPES.items()}
        if guarded:
            run(lr, **gradients | {"gain": np.inf})
        run(lr, **gradients)
        for name, weight in weights.items():
            decay = 0.3 if guarded or len(SHAPES[name]) > 1 else 0
            weights[name] = rule(weight, gradients[name], lr * SCALES[name], decay, states[name])
            assert_matches(parameters[name].numpy(), weights[name], name)
    buffers = optimizer.variables(parameters)
    for name, state in states.items():
        for slot in kind.slots:
            assert_matches(buffers[f"{slot}.{name}"].numpy(), state[slot], f"{slot}.{name}")


@pytest.mark.parametrize(
    ("kind", "rule"), [(optim.SGD, sgd), (optim.Momentum, momentum), (optim.AdamW, adamw)]
)
def test_gradients_from_convolutions_update_the_right_elements(compiled, kind, rule):
    rng = np.random.default_rng(1)
    x, upstream = rng.normal(size=(2, 19, 1, 1)), rng.normal(size=(2, 17, 1, 1))
    layer, optimizer = nn.Conv2d(19, 17, 1).init(0), kind(lr=0.1, weight_decay=0.2)
    weights, states = layer.state(), {"weight": {}, "bias": {}}
    gradients = {
        "weight": np.einsum("nohw,nihw->oihw", upstream, x),
        "bias": upstream.sum((0, 2, 3)),
    }

    def step(x):
        _, found = ops.value_and_grad(lambda: (layer(x) * upstream).sum(), layer.parameters())
        optimizer.step(layer.parameters(), found)

    run = compiled(step)
    for _ in range(3):
        run(x)
        weights = {
            n: rule(np.float64(w), gradients[n], 0.1, 0.2, states[n]) for n, w in weights.items()
        }
    for name, actual in layer.state().items():
        assert_matches(actual, weights[name], name)


def test_pattern_that_matches_no_parameter_is_refused(compiled):
    parameters, optimizer = {"w": nn.Parameter([1.0])}, optim.SGD(lr_scales={"fc.*": 2})
    with pytest.raises(ConfigError, match=r"'fc\.\*' matches no trained parameter"):
        compiled(lambda g: optimizer.step(parameters, {"w": g}))([1.0])


def test_adam_counts_the_steps_of_each_parameter(compiled):
    a, b, optimizer = nn.Parameter(1.0), nn.Parameter(1.0), optim.Adam(lr=0.1)

    def step(gradient):
        for parameter in (a, b):
            optimizer.step({"w": parameter}, {"w": gradient})

    compiled(step)(1.0)
    assert_matches([a.numpy(), b.numpy()], [0.9, 0.9])
