import numpy as np
import pytest

from unitrain import Classification, Supervised, UnitrainError, nn, ops
from unitrain.data import Loader
from unitrain.engine.evaluation import evaluate
from unitrain.graph.executor import on_host

RNG = np.random.default_rng(0)
A, B, Y = RNG.normal(size=(3, 11, 2))


class Calling(nn.Module):
    def __init__(self, function):
        self.forward = function


def validate(task, function, samples):
    """Batches of 4 leave a short last one, on which a mean of means goes wrong."""
    predict = on_host(lambda **inputs: task.predict(Calling(function), inputs))
    return evaluate(predict, task, Loader(samples, 4, collate=task.collate).eval_batches())


def test_loss_and_metrics_are_those_of_the_whole_set():
    metrics = {"median": lambda out, y: np.median(out - y), "each": lambda out, y: abs(out - y)}
    val = validate(Supervised(ops.mse_loss, metrics), lambda x: 2 * x, list(zip(A, Y, strict=True)))
    error = 2 * A - Y
    expected = {"loss": np.mean(error**2), "median": np.median(error), "each": abs(error).mean()}
    assert val == pytest.approx({"count": 11, **expected})


@pytest.mark.parametrize(
    ("pack", "first", "second"),
    [(lambda a, b: (a, b), 0, 1), (lambda a, b: {"p": a, "q": b}, "p", "q")],
)
def test_several_outputs_reach_loss_and_metric_as_the_model_returned_them(pack, first, second):
    def error(output, y, b):
        return (output[first] - y) ** 2 + (output[second] - b) ** 2

    task = Supervised(error, {"same": error}, inputs=("a", "b"), targets=("y", "b"))
    samples = [{"file": "x.png", "y": y, "b": b, "a": a} for a, b, y in zip(A, B, Y, strict=True)]
    val = validate(task, lambda a, b: pack(a - b, a * b), samples)
    expected = np.mean((A - B - Y) ** 2 + (A * B - B) ** 2)
    assert (val["loss"], val["same"]) == pytest.approx((expected, expected))


def test_a_loss_may_bring_its_own_count():
    task = Supervised(lambda x: (ops.relu(x).sum(), (x > 0).sum()), targets=())
    assert validate(task, lambda x: x, A)["loss"] == pytest.approx(A[A > 0].mean())


def test_the_best_checkpoint_follows_the_chosen_metric():
    one, other = {"loss": 1, "m": 5}, {"loss": 2, "m": 7}
    chosen = [
        max(one, other, {"loss": 3, "m": None}, key=Supervised(abs, {"m": abs}, **best).score)
        for best in ({}, {"maximize": "m"}, {"minimize": "m"})
    ]
    assert chosen == [one, other, one]


def test_classification_takes_a_loss_and_metrics_and_keeps_its_accuracies():
    labels = np.arange(11) % 2
    task = Classification(
        loss=lambda logits, y: ops.l1_loss(logits, ops.one_hot(y, 2)),
        metrics={"margin": lambda logits, y: logits[np.arange(len(y)), y].min()},
    )
    val = validate(task, lambda x: x, list(zip(A, labels, strict=True)))
    expected = abs(A - np.eye(2)[labels]).mean(), A[range(11), labels].min()
    assert (val["loss"], val["margin"]) == pytest.approx(expected)
    assert val["top1"] == np.mean(A.argmax(1) == labels)


@pytest.mark.parametrize(
    ("settings", "function", "samples", "message"),
    [
        ({}, abs, [(A[0], B[0], Y[0])], "3 part(s), but the task takes ['x', 'y']"),
        ({}, abs, [{"image": A[0], "y": 1}], "the keys ['image', 'y']"),
        ({}, abs, [(A[0], 1), (A[0, :1], 1)], "x has several shapes, such as (1,) and (2,)"),
        ({}, abs, [(A[0], "cat")], "y is 'cat'"),
        ({}, lambda x: x[:, :1], [(A[0], 1.0)], "shape (1, 1) and a target of shape (1,)"),
        ({}, lambda x: (x, x.sum()), [(A[0], Y[0])], "output_1 is float32 (), for a batch of 4"),
        ({}, lambda x: {"x": x}, [(A[0], Y[0])], "both an input and an output"),
        ({"loss": lambda out, y: 0.5}, abs, [(A[0], Y[0])], "loss function returns a float"),
        ({"metrics": {"m": lambda *_: None}}, abs, [(A[0], Y[0])], "metric m returns None"),
        ({"metrics": {"loss": abs}}, abs, [], "A metric's name is loss"),
        ({"metrics": [abs]}, abs, [], "a dict of names and functions"),
        ({"maximize": "iou"}, abs, [], "The best metric is iou"),
    ],
)
def test_a_mistake_is_refused_with_its_cause(settings, function, samples, message):
    with pytest.raises(UnitrainError) as caught:
        validate(Supervised(**{"loss": ops.mse_loss, **settings}), function, samples)
    assert message in str(caught.value)
