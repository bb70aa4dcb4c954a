"""One of the two workers of test_all_reduce.py. It prints its results as JSON."""

import json
import os

import numpy as np

import unitrain
from unitrain import nn, ops


def inputs_of(rank):
    return np.random.default_rng(rank).normal(rank, 1, (3, 2))


def main():
    backend = unitrain.load_backend("paddle")
    import paddle

    paddle.distributed.init_parallel_env()
    weight = nn.Parameter([0.5, -2.0])

    def step(x):
        def loss():
            y = x * weight
            return ops.sin(y - ops.all_reduce(y.sum(0)) / 6).sum() + ops.all_reduce(y.max())

        value, found = ops.value_and_grad(loss, {"x": x, "weight": weight})
        total = ops.all_reduce(found["weight"])
        return {"loss": value, "x": found["x"], "weight": total, "kept": found["weight"]}

    results = {}
    for mode in ("graph", "eager"):
        run = unitrain.compile(step, backend, mode)
        outputs = [run(inputs_of(int(os.environ["PADDLE_TRAINER_ID"]))) for _ in range(2)][-1]
        results[mode] = {name: tensor.numpy().tolist() for name, tensor in outputs.items()}
    print(json.dumps(results))


if __name__ == "__main__":
    main()
