"""A user's script, which the tests start under each vendor's launcher and also run alone.

`python -m tests.distributed.experiments BACKEND` writes rank-N.json in the current folder.
"""

import hashlib
import json
import sys
import time
import types
import unittest.mock
from pathlib import Path

import numpy as np

import unitrain
from benchmarks.launches.card_route import as_on_a_card
from tests.toys import (
    AfterStep,
    CountingTokens,
    blobs,
    linear_model,
    on_base,
    trainer_for,
    write_base,
)
from unitrain import Callback, Classification, TrainConfig, nn, ops, optim
from unitrain.distributed.group import Group
from unitrain.distributed.placement import Placement

BATCH = 12
SEVEN = [(image, label if i < 4 else (label + 1) % 3) for i, (image, label) in enumerate(blobs(7))]


class Branches(nn.Module):
    """Two norms of one size side by side, whose collectives must not be mixed up."""

    def __init__(self):
        self.branches = [
            nn.Sequential(nn.Conv2d(1, 4, size, padding=size // 2, bias=False), nn.BatchNorm2d(4))
            for size in (1, 3)
        ]
        self.head = nn.Sequential(nn.Flatten(), nn.Dropout(0.25), nn.Linear(96, 3))

    def forward(self, x):
        return self.head(ops.tanh(self.branches[0](x) + self.branches[1](x)))


class SomeRowsCount(Classification):
    """Class 0 is padding, so that the ranks' counts differ."""

    def loss(self, outputs, batch):
        counted = (batch["label"] > 0).astype("float32")
        each = ops.cross_entropy(outputs["logits"], batch["label"], reduction="none")
        return (each * counted).sum(), counted.sum()


def digest(trainer):
    groups = trainer._step.state().values()
    content = b"".join(variable.numpy().tobytes() for each in groups for variable in each.values())
    return hashlib.sha256(content).hexdigest()


def train_branches(backend, out, mode, accumulate):
    config = TrainConfig(log_every=1, sync_bn=True, accumulate=accumulate, clip_norm=1.0, ema=0.9)
    settings = {"task": SomeRowsCount(), "mode": mode, "train": config}
    trainer = trainer_for(backend, out, Branches(), optim.Momentum(lr=0.1), **settings)
    trainer.fit(blobs(60), blobs(10, seed=1), epochs=1, batch_size=BATCH)
    return digest(trainer)


def inputs_of(rank):
    return np.random.default_rng(rank).normal(rank, 1, (3, 2))


def differentiate_all_reduce(backend, rank, mode):
    weight = nn.Parameter([0.5, -2.0])

    def step(x):
        def loss():
            y = x * weight
            return ops.sin(y - ops.all_reduce(y.sum(0)) / 6).sum() + ops.all_reduce(y.max())

        value, found = ops.value_and_grad(loss, {"x": x, "weight": weight})
        total = ops.all_reduce(found["weight"])
        return {"loss": value, "x": found["x"], "weight": total, "kept": found["weight"]}

    run = unitrain.compile(step, backend, mode)
    outputs = [run(inputs_of(rank)) for _ in range(2)][-1]
    return {name: tensor.numpy().tolist() for name, tensor in outputs.items()}


def evaluate_few(backend):
    model = linear_model()
    rows = np.repeat(np.eye(3, 4, dtype=np.float32), 6, axis=1)
    model.load_state({"1.weight": rows, "1.bias": np.zeros(3)})
    trainer = trainer_for(backend, None, model)
    return [trainer.evaluate(samples, batch_size=6) for samples in (SEVEN, SEVEN[:1])]


class DarkOrBright(Classification, Callback):
    """Once the ranks have agreed that their data is the same, each brightens its own."""

    every_rank, shift = True, 0.0

    def on_start(self, run):
        self.shift = 5.0 * run.rank

    def collate(self, samples):
        batch = super().collate(samples)
        return {**batch, "image": batch["image"] + self.shift}

    def on_step(self, run):
        self.shift *= run.progress.step < run.total_steps


def normalising_model():
    return nn.Sequential(nn.BatchNorm2d(1), nn.Flatten(), nn.Linear(24, 3))


def train_on_unlike_images(backend, rank):
    """Each rank also starts from other weights, and the run folder is left to the trainer."""
    task = DarkOrBright()
    trainer = trainer_for(
        backend, None, normalising_model().init(rank), task=task, callbacks=[task]
    )
    trainer.fit(blobs(48), blobs(9, seed=1), epochs=1, batch_size=BATCH)
    return digest(trainer)


class Steep(Classification):
    """Has an infinite gradient while `gate` is 0."""

    def __init__(self):
        super().__init__()
        self.gate = nn.Buffer(1.0)

    def loss(self, outputs, batch):
        total, count = super().loss(outputs, batch)
        return total + ops.sqrt(total - total.detach() + self.gate) - self.gate, count


def overflow_on_the_last_rank(backend, group):
    task, weights = Steep(), []

    def watch(run):
        weights.append(trainer.model.state()["1.weight"].tolist())
        task.gate.set(0.0 if (run.progress.step, run.rank) == (2, group.world - 1) else 1.0)

    callback = AfterStep(watch)
    callback.every_rank = True
    settings = {"task": task, "train": TrainConfig(amp="O1", log_every=1), "callbacks": [callback]}
    trainer = trainer_for(backend, "overflow", linear_model(), **settings)
    trainer._step.loss_scale.scale.set(1024.0)
    trainer.fit(blobs(48), epochs=1, batch_size=BATCH)
    return weights


def stop_by_callback(backend, seconds):
    """Rank 0 alone wishes to stop, and keeps the others waiting in a collective first."""

    def dawdle_then_stop(run):
        time.sleep(seconds * (run.progress.step == 1))
        run.stop = run.progress.step >= 3

    settings = {"callbacks": [AfterStep(dawdle_then_stop)], "train": TrainConfig(log_every=3)}
    trainer = trainer_for(backend, "stopped", linear_model(), **settings)
    return trainer.fit(blobs(48), epochs=3, batch_size=BATCH)["steps"]


def change_on_rank_0_alone(backend):
    callback = AfterStep(lambda run: None)
    callback.on_start = lambda run: setattr(run.trainer.optimizer, "lr", 0.5)
    trainer = trainer_for(backend, None, linear_model(), callbacks=[callback])
    guarded = trainer._guarded(callback)
    try:
        guarded.on_start(types.SimpleNamespace(trainer=trainer))
    except unitrain.UnitrainError as error:
        return str(error)
    return None


def resume_on_a_base(backend, rank):
    """Each rank has its own copy of the base, and rank 0 alone has the checkpoint."""
    base, sent, send = write_base(Path(f"base-{rank}")), [], Group.broadcast_arrays

    def noting(group, arrays):
        sent.extend(x.shape for x in arrays.values())
        return send(group, arrays)

    with unittest.mock.patch.object(Group, "broadcast_arrays", noting):
        for stop_after in (2, None):
            train = TrainConfig(steps=5, stop_after=stop_after, ema=0.9, log_every=1)
            trainer = trainer_for(
                backend, "based", on_base(base), train=train, task=CountingTokens()
            )
            summary = trainer.fit(blobs(48), batch_size=BATCH)
    return {"sent": sent, "summary": summary}


class Rates(Callback):
    every_rank = True

    def __init__(self):
        self.rates = np.zeros(0)

    def on_step(self, run):
        self.rates = np.append(self.rates, run.progress.lr)

    def state_dict(self):
        return {"rates": self.rates}

    def load_state_dict(self, state):
        self.rates = state["rates"]


def extend_on_a_generator(backend, out, lengths):
    schedule = optim.Plateau(patience=0, threshold=0.99, factor=0.5)
    for steps in lengths:
        config, rates = TrainConfig(steps=steps, validate_every_steps=1, log_every=1), Rates()
        settings = {"schedule": schedule, "train": config, "callbacks": [rates]}
        trainer = trainer_for(backend, out, linear_model(), **settings)
        trainer.fit(iter(blobs(48)), iter(SEVEN), batch_size=BATCH)
    return rates.rates.tolist()


def main(backend_name, seconds):
    time.sleep(2 * (Placement.from_environment().rank == 1))
    backend = unitrain.load_backend(backend_name)
    group = Group.join(backend)
    rank, modes = group.rank, ("graph", "eager")
    results = {
        "gathered": group.gather("花" * rank),
        "all_reduce": {mode: differentiate_all_reduce(backend, rank, mode) for mode in modes},
        "digests": [
            *(train_branches(backend, mode, mode, 1) for mode in modes),
            train_branches(as_on_a_card(backend), "accumulated", "graph", 2),
            train_on_unlike_images(as_on_a_card(backend), rank),
        ],
        "few": evaluate_few(backend),
        "overflow": overflow_on_the_last_rank(backend, group),
        "stopped": stop_by_callback(backend, seconds),
        "based": resume_on_a_base(backend, rank),
        "rates": extend_on_a_generator(backend, "extended", (3, 4)),
        "refusal": change_on_rank_0_alone(backend),
    }
    Path(f"rank-{rank}.json").write_text(json.dumps(results))


if __name__ == "__main__":
    main(sys.argv[1], float(sys.argv[2]))
