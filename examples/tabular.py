"""Regression with two inputs and two outputs: a rent, and how sure of it the model is.

python tabular.py [BACKEND]
unitrain --config-dir . --config-name tabular
"""

import sys

import numpy as np

from unitrain import Array, Supervised, Tensor, Trainer, nn, ops, optim

DISTRICTS = 12

Row = tuple[Array, int, float]


def flats(count: int = 4000, seed: int = 0) -> tuple[list[Row], list[Row]]:
    """Make up rows of (measures, district, rent). The larger a flat, the more its rent varies."""
    rng = np.random.default_rng(seed)
    measures, districts = rng.uniform(-1, 1, (count, 3)), rng.integers(DISTRICTS, size=count)
    area, age, distance = measures.T
    rents = rng.uniform(0.5, 1.5, DISTRICTS)[districts] * (area + 1) + age**2 - 0.5 * distance
    rents += rng.normal(0, 0.05 + 0.1 * (area + 1))
    rows = list(zip(measures, districts, rents, strict=True))
    return rows[count // 5 :], rows[: count // 5]


class RentModel(nn.Module):
    def __init__(self, width: int = 64) -> None:
        self.district = nn.Embedding(DISTRICTS, 4)
        self.layers = nn.Sequential(
            nn.Linear(3 + 4, width),
            nn.SiLU(),
            nn.Linear(width, width),
            nn.SiLU(),
            nn.Linear(width, 2),
        )

    def forward(self, measures: Tensor, district: Tensor) -> dict[str, Tensor]:
        y = self.layers(ops.concat([measures, self.district(district)], axis=1))
        return {"mean": y[:, 0], "spread": ops.softplus(y[:, 1]) + 0.01}


def gaussian_loss(output: dict[str, Tensor], rent: Tensor) -> Tensor:
    surprise = (rent - output["mean"]) / output["spread"]
    return (ops.log(output["spread"]) + surprise**2 / 2).mean()


def r2(output: dict[str, Array], rent: Array) -> float:
    return float(1 - np.mean((output["mean"] - rent) ** 2) / rent.var())


def coverage(output: dict[str, Array], rent: Array) -> float:
    """Return the share of rents within one spread of the mean, which should be about 0.68."""
    return float(np.mean(abs(output["mean"] - rent) < output["spread"]))


def rent_task() -> Supervised:
    metrics = {"r2": r2, "coverage": coverage}
    return Supervised(gaussian_loss, metrics, inputs=("measures", "district"), targets="rent")


if __name__ == "__main__":
    backend = sys.argv[1] if len(sys.argv) > 1 else None
    train_set, val_set = flats()
    model, task = RentModel(), rent_task()
    trainer = Trainer(
        model, optim.Adam(lr=0.01), task=task, schedule=optim.Cosine(), backend=backend
    )
    summary = trainer.fit(train_set, val_set, epochs=6)
    print(trainer.predict({"measures": np.zeros((1, 3)), "district": np.array([3])}))
