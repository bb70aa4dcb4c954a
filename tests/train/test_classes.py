"""Figures for each class, and class weights, against scikit-learn and PyTorch."""

import numpy as np
import pytest
import torch
from sklearn.metrics import f1_score, precision_recall_fscore_support
from sklearn.utils.class_weight import compute_class_weight

from tests.toys import blobs, linear_model, losses, trainer_for
from unitrain import Classification, TrainConfig, UnitrainError, ops, optim
from unitrain.data import Loader
from unitrain.engine.evaluation import evaluate
from unitrain.graph.executor import on_host
from unitrain.tasks import balanced_weights
from unitrain.tasks.class_table import by_class, class_table

RNG = np.random.default_rng(0)
NAMES = ("cat", "dog", "never guessed", "never a label", "neither")
LOGITS = (RNG.normal(size=(37, 5)) - [0, 0, 9, 0, 9]).astype(np.float32)
LABELS = np.sort(RNG.choice(3, size=37, p=[0.6, 0.3, 0.1]))
WEIGHTS = (0.5, 2.0, 7.0, 1.0, 0.0)


def scored(task):
    loader = Loader(list(zip(LOGITS, LABELS, strict=True)), 8, collate=task.collate)
    return evaluate(on_host(lambda image: {"logits": image}), task, loader.eval_batches())


def test_precision_recall_and_f1_are_scikit_learns():
    val, guesses = scored(Classification(NAMES)), LOGITS.argmax(1)
    assert val["f1"] == pytest.approx(f1_score(LABELS, guesses, average="macro"))
    expected = precision_recall_fscore_support(
        LABELS, guesses, labels=range(5), zero_division=np.nan
    )
    for key, column in zip(("precision", "recall", "f1", "count"), expected, strict=True):
        found = np.array([val["by_class"][name][key] for name in NAMES], float)
        np.testing.assert_allclose(found, column)


def test_a_metric_of_the_users_may_be_named_f1():
    assert scored(Classification(NAMES, metrics={"f1": lambda x, y: 7.0}))["f1"] == 7


def test_a_long_table_shows_the_worst_classes_and_keeps_namesakes_apart():
    names = ["crane", "crane", *map(str, range(200))]
    table = class_table({"by_class": by_class(names, f1=[0.0, 0.1, np.nan, *np.ones(199)])})
    assert table.rows[:2] == [["0.0000", "crane (0)"], ["0.1000", "crane (1)"]]
    assert table.render().endswith("Of 202 classes, these 100 have the lowest f1.")


@pytest.mark.parametrize("smoothing", [0.0, 0.1])
def test_the_weighted_loss_is_pytorchs_over_the_whole_set(smoothing):
    task = Classification(NAMES, label_smoothing=smoothing, class_weights=WEIGHTS)
    expected = torch.nn.functional.cross_entropy(
        *map(torch.tensor, (LOGITS, LABELS, WEIGHTS)), label_smoothing=smoothing
    )
    restored = Classification.from_description(task.describe())
    assert scored(restored)["loss"] == pytest.approx(float(expected), rel=1e-5)


def test_weights_may_be_given_by_name_or_index():
    task = Classification(NAMES, class_weights={"dog": 2, 2: 7})
    assert task.class_weights == (1, 2, 7, 1, 1)
    assert balanced_weights({0: 6, 2: 2}) == pytest.approx([2 / 3, 1, 2])


def test_balanced_weights_are_scikit_learns():
    expected = compute_class_weight("balanced", classes=np.arange(3), y=LABELS)
    assert balanced_weights(np.bincount(LABELS, minlength=4)) == pytest.approx([*expected, 1])


@pytest.mark.only_on("paddle")
def test_weighted_micro_batches_add_up(backend, tmp_path):
    for parts in (1, 3):
        config = TrainConfig(class_weights=(1, 10, 0), accumulate=parts, log_every=1)
        trainer = trainer_for(
            backend, tmp_path / str(parts), linear_model(), optim.SGD(lr=0.1), train=config
        )
        trainer.fit(blobs(18), epochs=1, batch_size=6)
    assert trainer.task.describe()["class_weights"] == [1, 10, 0]
    np.testing.assert_allclose(losses(tmp_path / "3"), losses(tmp_path / "1"), rtol=1e-5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"class_weights": [1, 2]}, r"2 weight\(s\) for 5 classes"),
        ({"class_weights": [1, -2, 1, 1, 1]}, "from 0 on"),
        ({"class_weights": {"cow": 2}}, "'cow'"),
        ({"class_weights": "balanced"}, "balanced_weights"),
        ({"class_weights": WEIGHTS, "loss": ops.cross_entropy}, "a loss of your own"),
    ],
)
def test_unusable_weights_are_refused(arguments, message):
    with pytest.raises(UnitrainError, match=message):
        Classification(NAMES, **arguments)


def test_weights_that_would_not_reach_the_task_are_refused():
    with pytest.raises(UnitrainError, match="reaches only the default task"):
        trainer_for(None, None, task=Classification(), train=TrainConfig(class_weights=(1, 2, 3)))
