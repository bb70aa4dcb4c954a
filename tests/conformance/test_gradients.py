"""`value_and_grad`, and whole steps that are made with it."""

import numpy as np
import pytest
from scipy import special

import unitrain
from tests.conformance import reference as ref
from tests.conformance.case import assert_matches, widen
from tests.conformance.test_optimizers import adam, momentum
from unitrain import nn, ops, optim
from unitrain.errors import ModelError, ShapeError

X = np.array([[1.0, -2.0, 3.0], [0.5, 4.0, -1.0]])
W = np.array([2.0, -1.0, 0.5])


def numeric_gradients(loss, weights):
    arrays = list(map(widen, weights))
    return [ref.finite_differences(loss, arrays, position) for position in range(len(arrays))]


def test_gan_step_with_two_optimizers(compiled):
    generator = nn.Sequential(nn.Linear(3, 5), nn.BatchNorm1d(5), nn.Tanh(), nn.Linear(5, 4)).init(
        1
    )
    critic = nn.Sequential(nn.Linear(4, 6), nn.LeakyReLU(0.2), nn.Linear(6, 1)).init(2)
    for_generator, for_critic = optim.Momentum(lr=0.1), optim.Adam(lr=0.05, eps=1e-3)

    def step(noise, real):
        fake = generator(noise)
        critic_loss, gradients = ops.value_and_grad(
            lambda: -ops.log(ops.sigmoid(critic(real)) * (1 - ops.sigmoid(critic(fake)))).mean(),
            critic.parameters(),
        )
        for_critic.step(critic.parameters(), gradients)
        generator_loss, gradients = ops.value_and_grad(
            lambda: -ops.log(ops.sigmoid(critic(generator(noise)))).mean(), generator.parameters()
        )
        for_generator.step(generator.parameters(), gradients)
        return critic_loss, generator_loss

    def generate(weights):
        hidden = ref.batch_norm_train(ref.linear(noise, *weights[:2]), *weights[2:4])
        return ref.linear(np.tanh(hidden), *weights[4:])

    def judge(x, weights):
        return special.expit(
            ref.linear(ref.leaky_relu(ref.linear(x, *weights[:2]), 0.2), *weights[2:])
        )

    def critic_loss(*weights):
        return -np.log(judge(real, weights) * (1 - judge(generate(g), weights))).mean()

    def generator_loss(*weights):
        return -np.log(judge(generate(weights), d)).mean()

    def descend(loss, weights, rule, lr, states, **settings):
        triples = zip(weights, numeric_gradients(loss, weights), states, strict=True)
        return [rule(w, gradient, lr, 0, state, **settings) for w, gradient, state in triples]

    g, d = ([widen(p.numpy()) for p in m.parameters().values()] for m in (generator, critic))
    g_states, d_states = [{} for _ in g], [{} for _ in d]
    run, rng = compiled(step), np.random.default_rng(0)
    for _ in range(3):
        noise, real = rng.normal(size=(7, 3)), rng.normal(1, size=(7, 4))
        losses = run(noise, real)
        assert_matches(losses[0], critic_loss(*d))
        d = descend(critic_loss, d, adam, 0.05, d_states, eps=1e-3)
        assert_matches(losses[1], generator_loss(*g))
        g = descend(generator_loss, g, momentum, 0.1, g_states)
    parameters = [*generator.parameters().values(), *critic.parameters().values()]
    for parameter, expected in zip(parameters, g + d, strict=True):
        assert_matches(parameter.numpy(), expected)


@pytest.mark.parametrize("batch", [1, 3])
@pytest.mark.slow_on("mindspore", "paddle", batch=1)
def test_step_of_a_residual_network(compiled, batch):
    """Branches join here, so gradients in different layouts are added."""
    stem, norm = nn.Conv2d(2, 5, 3, padding=1, bias=False), nn.BatchNorm2d(5)
    branch, shortcut, head = nn.Conv2d(5, 5, 3, 1, 1), nn.Conv2d(5, 5, 1, groups=5), nn.Linear(5, 3)
    parameters = nn.Sequential(stem, norm, branch, shortcut, head).init(0).parameters()
    x, labels = np.random.default_rng(0).normal(size=(batch, 2, 6, 5)), np.arange(batch)

    def loss(x, labels):
        y = ops.max_pool2d(ops.relu(norm(stem(x))), 3, 2, 1)
        y = ops.relu(branch(y) + shortcut(y) + y)
        return ops.cross_entropy(head(y.mean((2, 3))), labels)

    def expected(*w):
        y = ref.batch_norm_train(ref.conv2d(x, w[0], padding=1), *w[1:3])
        y = ref.max_pool2d(ref.relu(y), 3, 2, 1)
        y = ref.relu(ref.conv2d(y, *w[3:5], padding=1) + ref.conv2d(y, *w[5:7], groups=5) + y)
        return ref.cross_entropy(ref.linear(y.mean((2, 3)), *w[7:]), labels)

    run = compiled(lambda *batch: ops.value_and_grad(lambda: loss(*batch), parameters))
    wanted = numeric_gradients(expected, [p.numpy() for p in parameters.values()])
    # A second call meets the kernels and the memory that the first one left cached.
    for _ in range(2):
        for (name, actual), gradient in zip(run(x, labels)[1].items(), wanted, strict=True):
            assert_matches(actual, gradient, name)


def test_shared_weight_gets_the_sum_of_its_uses(compiled):
    layer = nn.Linear(3, 3).init(0)
    model = nn.Sequential(layer, nn.Tanh(), layer)
    _, found = compiled(lambda x: ops.value_and_grad(lambda: model(x).sum(), model.parameters()))(X)
    wanted = numeric_gradients(
        lambda *w: ref.linear(np.tanh(ref.linear(X, *w)), *w).sum(), layer.state().values()
    )
    assert list(found) == ["0.weight", "0.bias"]
    for actual, expected in zip(found.values(), wanted, strict=True):
        assert_matches(actual, expected)


def test_inputs_and_computed_tensors_have_gradients(compiled):
    def function(x):
        y = ops.sin(x)
        return ops.value_and_grad(lambda: (y * y * x + y + x).sum(), {"x": x, "y": y, "again": y})

    _, found = compiled(function)(X)
    assert_matches(found["x"], np.sin(X) ** 2 + 1)
    assert_matches(found["y"], 2 * np.sin(X) * X + 1)
    assert_matches(found["again"], 2 * np.sin(X) * X + 1)


def test_unused_parameters_get_zeros(compiled):
    used, unused, compared = (nn.Parameter(W) for _ in range(3))
    watched = {"unused": unused, "used": used, "compared": compared}

    def function(x):
        _, some = ops.value_and_grad(lambda: (x * used * (compared > 0)).sum(), watched)
        return some, ops.value_and_grad(lambda: x.sum(), watched)

    some, (loss, none) = compiled(function)(X)
    assert_matches(some["used"], X.sum(0) * (W > 0))
    assert_matches(loss, X.sum())
    for gradient in (some["unused"], some["compared"], *none.values()):
        assert_matches(gradient, np.zeros(3))


def test_tensors_made_before_are_constants(compiled):
    w = nn.Parameter(W)

    def function():
        before = w * w
        (_, inside), first = ops.value_and_grad(lambda: ((before * w).sum(), w * 3), {"w": w})
        _, second = ops.value_and_grad(lambda: (inside * first["w"] * w).sum(), {"w": w})
        return first["w"], second["w"]

    first, second = compiled(function)()
    assert_matches(first, W**2)
    assert_matches(second, 3 * W**3)


def test_lone_scalar_parameter_can_be_the_loss_itself(compiled):
    w = nn.Parameter(3.0)
    loss, found = compiled(lambda: ops.value_and_grad(lambda: w, {"w": w}))()
    assert (loss.item(), found["w"].item()) == (3, 1)


def test_results_beside_the_loss_add_no_gradient(compiled):
    w = nn.Parameter(W)

    def loss(x):
        y = x * w
        return y.sum(), {"y": y, "best": y.argmax(1), "large": y > 1, "x": x}

    (_, extra), found = compiled(lambda x: ops.value_and_grad(lambda: loss(x), {"w": w}))(X)
    assert_matches(found["w"], X.sum(0))
    for name, value in {"y": X * W, "best": (X * W).argmax(1), "large": X * W > 1, "x": X}.items():
        assert_matches(extra[name], value, name)


def test_gradient_uses_a_buffer_as_it_was_when_read(compiled):
    w, buffer = nn.Parameter(W), nn.Buffer(X[0])

    def loss():
        first = (w * w * buffer).sum()
        buffer.assign(buffer + w)
        return first + (w * buffer).sum()

    run = compiled(lambda: ops.value_and_grad(loss, {"w": w}))
    for old in (X[0], X[0] + W):
        value, found = run()
        assert_matches(value, (W * W * old + W * (old + W)).sum())
        assert_matches(found["w"], 2 * W * old + old + W)
        assert_matches(buffer.numpy(), old + W)


def test_values_from_inside_survive_the_update(compiled):
    w = nn.Parameter(W)

    def step():
        (_, view, still), found = ops.value_and_grad(
            lambda: ((w * w).sum(), w.reshape(3, 1), w.detach()), {"w": w}
        )
        optim.Momentum(lr=1.0).step({"w": w}, found)
        return view, still, w

    for actual, expected in zip(compiled(step)(), (W[:, None], W, -W), strict=True):
        assert_matches(actual, expected)


def test_misuse_is_refused_and_leaves_the_backend_usable(compiled):
    w = nn.Parameter(W)

    def gradient(loss):
        return ops.value_and_grad(loss, {"w": w})[1]["w"]

    with pytest.raises(ShapeError, match=r"the loss is float32 \(3,\), not a float32 scalar"):
        compiled(lambda: gradient(lambda: w * 2))()
    with pytest.raises(ModelError, match="called inside itself"):
        compiled(lambda: gradient(lambda: gradient(w.sum)))()
    with pytest.raises(ModelError, match="a parameter is changed inside value_and_grad"):
        compiled(lambda: gradient(lambda: w.assign(w * 2)))()
    assert_matches(compiled(lambda: gradient(lambda: (w * w).sum()))(), 2 * W)


def test_error_under_an_eager_gradient_does_not_reach_later_graphs(backend):
    def gradient(x, size):
        return ops.value_and_grad(lambda: ops.max_pool2d(x, size).sum(), {"x": x})[1]["x"]

    with pytest.raises(ShapeError):
        unitrain.compile(lambda x: gradient(x, 9), backend, "eager")(X[None, None])
    found = unitrain.compile(lambda x: gradient(x, (2, 3)), backend)(X[None, None])
    assert_matches(found, 1.0 * (X.max() == X)[None, None])


@pytest.mark.parametrize("fill", [np.nan, -np.inf])
def test_max_pooling_keeps_its_gradient_in_bounds_when_no_element_wins(backend, mode, fill):
    """A diverging run gets here. A kernel that keeps positions may then write at position -1."""

    def gradient(x):
        return ops.value_and_grad(lambda: ops.max_pool2d(x, 2).sum(), {"x": x})[1]["x"]

    x = np.full((2, 3, 4, 4), fill, np.float32)
    x[0, 0] = np.arange(16).reshape(4, 4)
    expected = np.zeros((4, 4))
    expected[1::2, 1::2] = 1
    np.testing.assert_equal(unitrain.compile(gradient, backend, mode)(x).numpy()[0, 0], expected)


def test_one_bad_element_is_found_in_a_gradient_of_real_size(backend, mode):
    """A backend may check large tensors in another way than small ones."""
    all_finite = unitrain.compile(ops.all_finite, backend, mode)
    small, large = np.ones(3, np.float32), np.full((64, 64, 3, 3), 3e38, np.float32)
    assert all_finite(small, large).item() is True
    for bad in (np.nan, np.inf, -np.inf):
        large[37, 5, 2, 1] = bad
        assert all_finite(small, large).item() is False
