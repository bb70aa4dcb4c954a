"""Training an imported model on a backend, beside a reference. It needs no PyTorch."""

import math
from typing import NamedTuple

import numpy as np

import unitrain
from unitrain import Tensor, ops, optim
from unitrain.interop.imported.structure import split_tensors

STEPS, LEARNING_RATE, MOMENTUM = 5, 0.01, 0.9
TOLERANCE = 1e-4


class Reference(NamedTuple):
    batches: list
    exact: dict
    rounded: dict


def loss_weights(shape):
    weights = np.random.default_rng(1).standard_normal(shape) / math.sqrt(math.prod(shape))
    return np.asarray(weights, np.float32)


def trained(model, batches, backend, mode="graph"):
    """Return the first outputs and gradients, the last state, and the evaluation after it."""
    parameters, results = model.trainable_parameters(), {}
    optimizer = optim.Momentum(LEARNING_RATE, momentum=MOMENTUM)

    def outputs_of(**batch):
        return split_tensors(model(**batch), lambda x: isinstance(x, Tensor))[1]

    def step(**batch):
        def loss():
            outputs = outputs_of(**batch)
            return sum((y * loss_weights(y.shape)).sum() for y in outputs), outputs

        (_, outputs), gradients = ops.value_and_grad(loss, parameters)
        norm = ops.sqrt(sum((g * g).sum() for g in gradients.values()))
        scale = ops.minimum(1 / (norm + 1e-6), 1.0)
        optimizer.step(parameters, {name: g * scale for name, g in gradients.items()})
        return outputs, gradients

    compiled = unitrain.compile(step, backend, mode)
    for batch in batches:
        outputs, gradients = compiled(**batch)
        results.setdefault("outputs", dict(enumerate(map(np.asarray, outputs))))
        results.setdefault("gradients", {name: g.numpy() for name, g in gradients.items()})
    results["state"] = model.state()
    model.eval()
    evaluation = unitrain.compile(outputs_of, backend, mode)(**batches[0])
    return results | {"evaluation": dict(enumerate(map(np.asarray, evaluation)))}


def differences(results, expected):
    """For each kind of result, the largest difference as a share of the largest element.

    Each output has its own scale. Gradients share one, since some are zero but for rounding.
    """
    found = {}
    for kind, arrays in results.items():
        scales = {name: np.abs(expected[kind][name]).max() for name in arrays}
        floor = {"gradients": 0.01 * max(scales.values()), "state": 1.0}.get(kind, 1e-30)
        assert all(np.shape(x) == expected[kind][name].shape for name, x in arrays.items())
        gaps = [
            np.abs(x - expected[kind][n]).max() / max(scales[n], floor) for n, x in arrays.items()
        ]
        found[kind] = float(np.max(gaps))
    return found
