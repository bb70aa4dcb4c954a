"""Validation on the device gives what NumPy gives, and takes batches of several lengths."""

import numpy as np
import pytest
from scipy.special import log_softmax
from sklearn.metrics import f1_score

from unitrain import Classification, Supervised, Tensor, Trainer, UnitrainError, nn, ops, optim
from unitrain.data import Loader
from unitrain.engine import evaluation
from unitrain.graph.executor import on_host

CLASSES, BATCH = 9, 4
RNG = np.random.default_rng(0)
# Few distinct values, so that most rows have ties. 23 rows leave the last batch short.
LOGITS = RNG.integers(3, size=(23, CLASSES)).astype(np.float32)
LABELS = RNG.integers(CLASSES, size=23)
CROSS_ENTROPY = -log_softmax(LOGITS.astype(np.float64), 1)[range(23), LABELS].mean()


class Scaled(nn.Module):
    def __init__(self):
        self.gain = nn.Parameter((), nn.init.ones)

    def forward(self, x):
        return x * self.gain


@pytest.fixture
def validate(backend, mode, monkeypatch):
    """Give the metrics, and how many batches of outputs were downloaded."""
    monkeypatch.setattr(evaluation, "CPU_SCORING_SIZE", 0)
    shapes, read = [], Tensor.numpy
    monkeypatch.setattr(Tensor, "numpy", lambda self: shapes.append(self.shape) or read(self))

    def validate(task, logits=LOGITS):
        trainer = Trainer(Scaled(), optim.SGD(), task=task, backend=backend, mode=mode)
        val = trainer.evaluate(list(zip(logits, LABELS, strict=True)), batch_size=BATCH)
        # Classification looks at one, in `prepare`.
        return val, shapes.count((BATCH, CLASSES)) - isinstance(task, Classification)

    return validate


def accuracies(logits):
    hits = np.argsort(-logits, axis=1, kind="stable") == LABELS[:, None]
    hits[np.isnan(logits[range(23), LABELS])] = False
    per_class = [hits[label == LABELS, 0].mean() if label in LABELS else None for label in range(9)]
    return {"top1": hits[:, 0].mean(), "top5": hits[:, :5].any(1).mean(), "per_class": per_class}


def test_only_sums_leave_the_device_and_padding_does_not_count(validate):
    val, downloads = validate(Classification())
    assert val.pop("f1") == pytest.approx(f1_score(LABELS, LOGITS.argmax(1), average="macro"))
    assert len(val.pop("by_class")) == CLASSES
    assert val == {"count": 23, "loss": pytest.approx(CROSS_ENTROPY), **accuracies(LOGITS)}
    assert downloads == 0


def test_nan_ranks_last_and_is_never_right(validate):
    logits = np.where(np.random.default_rng(1).random(LOGITS.shape) < 0.4, np.nan, LOGITS)
    logits[:5], logits[5:8, 2] = np.nan, np.inf
    logits[8:10] = -np.inf
    val, _ = validate(Classification(), logits)
    assert accuracies(logits).items() <= val.items()


def test_a_loss_function_runs_on_the_device(validate):
    val, downloads = validate(Supervised(ops.cross_entropy))
    assert (val["loss"], downloads) == (pytest.approx(CROSS_ENTROPY), 0)


def test_a_loss_may_need_values(validate):
    val, _ = validate(Classification(loss=lambda x, y: ops.tensor(x.numpy().max(1))))
    assert val["loss"] == pytest.approx(LOGITS.max(1).mean())
    assert accuracies(LOGITS).items() <= val.items()


def test_a_subclass_with_its_own_tally_gets_arrays(validate):
    class WithMean(Classification):
        def tally(self, outputs, batch):
            return {**super().tally(outputs, batch), "sum": np.sum(outputs["logits"])}

        def metrics(self, tallies):
            return {**super().metrics(tallies), "sum": tallies["sum"]}

    val, _ = validate(WithMean())
    assert {**accuracies(LOGITS), "sum": LOGITS.sum()}.items() <= val.items()


def sequences(target):
    """Batches of two, whose lengths differ."""
    rng = np.random.default_rng(0)
    rows = [rng.normal(size=(length, 3)).astype(np.float32) for length in (2, 2, 5, 5, 3)]
    return [(row, target(row)) for row in rows]


@pytest.mark.parametrize("classes_first", [False, True])
def test_a_metric_over_several_lengths_gets_a_row_for_each_token(classes_first):
    samples, seen = sequences(lambda row: row.argmin(1)), []
    task = Supervised(lambda x, y: x.mean(), {"m": lambda *arrays: seen.extend(arrays) or 0})
    predict = on_host(lambda x: {"output": x.transpose(1, 2) if classes_first else x})
    evaluation.evaluate(predict, task, Loader(samples, 2, collate=task.collate).eval_batches())
    for found, column in zip(seen, zip(*samples, strict=True), strict=True):
        np.testing.assert_array_equal(found, np.concatenate(column))


@pytest.mark.slow_on("mindspore")
def test_lengths_that_do_not_pair_up_are_refused_before_training(backend, tmp_path):
    samples = sequences(lambda row: row.sum())
    task = Supervised(lambda x, y: ops.mse_loss(x.sum((1, 2)), y), {"m": lambda x, y: 0})
    trainer = Trainer(Scaled(), optim.SGD(), task=task, backend=backend, out=tmp_path / "run")
    with pytest.raises(UnitrainError, match=r"outputs/output \[\(2, 3\), \(3, 3\)\]"):
        trainer.fit(samples[:2], samples, batch_size=2)
    assert not (tmp_path / "run").exists()
