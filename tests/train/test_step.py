"""The standard step, against softmax regression worked out in float64."""

import functools

import numpy as np
import pytest
from scipy.special import log_softmax

from tests.toys import AfterStep, blobs, linear_model, losses, records, tiny_cnn, trainer_for
from unitrain import Classification, TrainConfig, TrainStep, compile, nn, ops, optim
from unitrain.engine.checkpoint import Checkpoints
from unitrain.errors import ConfigError, DivergenceError

DATA = blobs(12)


def reference_run(state, rates, clip=None, ema=None, smoothing=0.0):
    """Full-batch gradient descent, so that the order of the samples does not matter."""
    x = np.array([np.append(image, 1.0) for image, _ in DATA])
    target = np.eye(3)[[label for _, label in DATA]] * (1 - smoothing) + smoothing / 3
    weights = np.column_stack([state["1.weight"], state["1.bias"]]).astype(np.float64)
    average, history = weights.copy(), []
    for step, rate in enumerate(rates):
        log_p = log_softmax(x @ weights.T, axis=1)
        history.append(-(target * log_p).sum(1).mean())
        gradient = (np.exp(log_p) - target).T @ x / len(x)
        if clip:
            gradient *= min(1, clip / np.linalg.norm(gradient))
        weights = weights - rate * gradient
        decay = min(ema or 0, (step + 1) / (step + 10))
        average = decay * average + (1 - decay) * weights
    return history, weights, average


def joined(state):
    return np.column_stack([state["1.weight"], state["1.bias"]])


@pytest.mark.parametrize(
    "settings",
    [{}, {"accumulate": 3, "clip_norm": 0.9, "ema": 0.25, "label_smoothing": 0.1}],
    ids=["plain", "with everything"],
)
@pytest.mark.slow_on("mindspore", settings={})
def test_steps_apply_the_logged_rate(backend, mode, tmp_path, settings):
    model = linear_model().init(0)
    first = model.state()
    trainer = trainer_for(
        backend,
        tmp_path,
        model,
        optim.SGD(lr=0.5),
        mode=mode,
        schedule=optim.Step(warmup_epochs=2, milestones=(4,), gamma=0.1),
        train=TrainConfig(log_every=1, **settings),
    )
    trainer.fit(DATA, epochs=6, batch_size=12)

    rates = [line["lr"] for line in records(tmp_path, "lr")]
    assert rates == pytest.approx([0.25, 0.5, 0.5, 0.5, 0.05, 0.05])
    clip, ema = settings.get("clip_norm"), settings.get("ema")
    history, weights, average = reference_run(
        first, rates, clip, ema, settings.get("label_smoothing", 0)
    )
    checkpoint = Checkpoints(tmp_path).load("last")
    np.testing.assert_allclose(losses(tmp_path), history, rtol=1e-5)
    np.testing.assert_allclose(joined(model.state()), weights, atol=1e-6)
    np.testing.assert_allclose(joined(checkpoint.weights()), average, atol=1e-6)
    np.testing.assert_allclose(joined(checkpoint.weights(ema=False)), weights, atol=1e-6)


@pytest.mark.slow_on("mindspore")
def test_accumulation_gives_each_sample_the_same_dropout_mask(backend, tmp_path):
    for parts in (1, 4):
        model = nn.Sequential(nn.Flatten(), nn.Dropout(0.5), nn.Linear(24, 3))
        config = TrainConfig(log_every=1, accumulate=parts)
        trainer_for(backend, tmp_path / str(parts), model, train=config).fit(DATA, batch_size=12)
    np.testing.assert_allclose(losses(tmp_path / "4"), losses(tmp_path / "1"), rtol=1e-5)


@pytest.mark.only_on("paddle")
def test_accumulation_must_divide_the_batch(backend, tmp_path):
    with pytest.raises(ConfigError, match=r"train.accumulate is 5.\nIt must be a divisor of 12"):
        trainer_for(backend, tmp_path, train=TrainConfig(accumulate=5)).fit(DATA, batch_size=12)


class SteepAtTimes(Classification):
    """Adds a term that is 0, with an infinite gradient whenever `gate` is 0."""

    def __init__(self):
        super().__init__()
        self.gate = nn.Buffer(1.0)

    def loss(self, outputs, batch):
        total, count = super().loss(outputs, batch)
        return total + ops.sqrt(total - total.detach() + self.gate) - self.gate, count


def test_an_infinite_gradient_leaves_weights_moments_and_average(backend, mode, tmp_path, caplog):
    task, states = SteepAtTimes(), []

    def watch(run):
        groups = trainer._step.state().items()
        states.append({(g, n): v.numpy() for g, named in groups for n, v in named.items()})
        task.gate.set(0.0 if run.progress.step == 2 else 1.0)

    settings = {"task": task, "train": TrainConfig(ema=0.9), "callbacks": [AfterStep(watch)]}
    trainer = trainer_for(backend, tmp_path, linear_model(), mode=mode, **settings)
    summary = trainer.fit(DATA, epochs=1, batch_size=3)

    assert {group for group, _ in states[0]} == {"model", "optimizer", "ema"}
    np.testing.assert_equal(states[2], states[1])
    assert all((states[3][key] != states[2][key]).any() for key in states[2])
    assert summary["skipped_updates"] == 1
    assert "Step 3 changed no weights" in caplog.text


@pytest.mark.only_on("paddle")
def test_a_long_run_of_infinite_gradients_stops_the_training(backend, tmp_path):
    task = SteepAtTimes()
    task.gate.set(0.0)
    with pytest.raises(DivergenceError, match="No gradient was finite in the 10 steps up to 10"):
        trainer_for(backend, tmp_path, task=task).fit(DATA, epochs=10, batch_size=3)


@pytest.mark.slow_on("mindspore")
def test_statistics_move_once_in_each_step_and_never_in_validation(backend, mode, tmp_path):
    model = nn.Sequential(nn.BatchNorm2d(1), nn.Flatten(), nn.Linear(24, 3))
    shifted = [(image + 100, label) for image, label in DATA]
    trainer_for(backend, tmp_path, model, mode=mode).fit(DATA, shifted, epochs=3, batch_size=12)
    pixels = np.array([image for image, _ in DATA], np.float64)
    left = 0.9**3
    state = model.state()
    np.testing.assert_allclose(state["0.running_mean"], (1 - left) * pixels.mean(), rtol=1e-5)
    expected = left + (1 - left) * pixels.var(ddof=1)
    np.testing.assert_allclose(state["0.running_var"], expected, rtol=1e-5)


@pytest.mark.slow_on("mindspore")
def test_frozen_layers_stay_as_they_are(backend, tmp_path):
    model = tiny_cnn().init(0)
    for name, parameter in model.parameters().items():
        parameter.trainable = name.startswith("5.")
    before = model.state()
    trainer_for(backend, tmp_path, model).fit(DATA, epochs=1, batch_size=4)
    changed = {name for name, x in model.state().items() if (x != before[name]).any()}
    assert changed == {"5.weight", "5.bias"}


def test_a_constant_nan_is_not_simplified_away(backend, mode):
    def poisoned(x):
        return x + np.nan, x * np.nan, x * np.array([1, np.nan], np.float32)

    results = compile(poisoned, backend, mode)(np.ones(2))
    np.testing.assert_equal([y.numpy() for y in results], [[np.nan] * 2] * 2 + [[1, np.nan]])


@pytest.mark.parametrize(("accumulate", "row"), [(1, 0), (2, 0), (2, 11)])
@pytest.mark.slow_on("mindspore", accumulate=2)
def test_a_skipped_step_leaves_the_running_statistics(backend, mode, accumulate, row):
    model, config = tiny_cnn(), TrainConfig(accumulate=accumulate)
    step = TrainStep(model, Classification(), optim.SGD(), backend, mode=mode, config=config)
    sound = Classification().collate(DATA)
    for value in (np.nan, np.inf, 1e30):
        assert step(sound).updated
        before, spoilt = model.state(), {**sound, "image": sound["image"].copy()}
        spoilt["image"][row, 0, 0, 0] = value
        assert not step(spoilt).updated
        np.testing.assert_equal(model.state(), before)
    assert step(sound).updated
    assert (model.state()["1.running_mean"] != before["1.running_mean"]).all()


@pytest.mark.slow_on("mindspore")
def test_a_weighted_loss_does_not_depend_on_how_the_samples_are_split(backend, tmp_path):
    weight, by_class = np.array([1, 100, 5]), sorted(DATA, key=lambda sample: sample[1])
    images, labels = map(np.array, zip(*by_class, strict=True))
    state = linear_model().init(0).state()
    logits = images.reshape(12, -1) @ state["1.weight"].T + state["1.bias"]
    expected = np.average(-log_softmax(logits, 1)[range(12), labels], weights=weight[labels])
    task = Classification(loss=functools.partial(ops.cross_entropy, weight=weight))
    config = TrainConfig(accumulate=4)
    trainer = trainer_for(backend, tmp_path, linear_model(), task=task, train=config)
    for size in (4, 12):
        assert trainer.evaluate(by_class, batch_size=size)["loss"] == pytest.approx(expected, 1e-5)
    trainer.fit(by_class, epochs=1, batch_size=12)
    assert losses(tmp_path) == pytest.approx([expected], 1e-5)
