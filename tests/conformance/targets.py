"""Running many cases at once on each target, since a compilation costs more than a case."""

import functools

import numpy as np
import onnxruntime

import unitrain
from tests.conformance.case import N, assert_matches
from unitrain import nn, ops
from unitrain.export.onnx_writer import to_onnx
from unitrain.graph.frozen import FrozenModel
from unitrain.ops.spec import Spec

GROUP_SIZE = 24
EXPORT_BATCHES = (1, 3)


class Grouped:
    """Gives a case's result of `run(cases, *settings)`, which runs once for its whole group."""

    def __init__(self, run, cases):
        self.cases = cases
        self._run = run

    def __call__(self, case, *settings):
        group, place = divmod(self.cases.index(case), GROUP_SIZE)
        results = self._group(group, settings)
        return self._run([case], *settings)[0] if results is None else results[place]

    @functools.cache  # noqa: B019 (there are a few instances, for the whole session)
    def _group(self, group, settings):
        try:
            return self._run(self.cases[group * GROUP_SIZE :][:GROUP_SIZE], *settings)
        except Exception:
            # Each case then runs alone, so that the error falls on the one that causes it.
            return None


def _run(evaluate, cases, compile_):
    def function(*tensors):
        remaining = iter(tensors)
        return [evaluate(case, [next(remaining) for _ in case.inputs]) for case in cases]

    results = compile_(function)(*(x for case in cases for x in case.inputs))
    return [{key: tensor.numpy() for key, tensor in result.items()} for result in results]


def _on(backend, mode):
    return lambda function: unitrain.compile(function, backend, mode)


def _forward(case, tensors):
    return {"value": case.function(*tensors)}


def _backward(case, tensors, wrap=lambda x: x, alone=True):
    """Differentiate for all operands, and for each `alone`, which takes other kernels."""
    operands = [*tensors, *case.variables]

    def loss():
        value = wrap(case.function(*map(wrap, tensors)))
        return (value * case.upstream).sum(), value

    results = {}
    singles = [[position] for position in case.watched] if alone and case.watched[1:] else []
    for positions in [case.watched, *singles]:
        watched = {position: operands[position] for position in positions}
        (_, results["value"]), gradients = ops.value_and_grad(loss, watched)
        results |= {(position, *positions): g for position, g in gradients.items()}
    return results


def _convolved(x):
    """Return the same values, in whatever layout the framework's convolution leaves."""
    if x.ndim != 4 or x.dtype != "float32":
        return x
    return ops.conv2d(x, ops.tensor(np.eye(x.shape[1])[:, :, None, None]))


def _between_convolutions(case, tensors):
    results = _backward(case, tensors, _convolved, alone=False) if case.watched else {}
    return results | {"value": _convolved(case.function(*map(_convolved, tensors)))}


def values(cases, backend, mode):
    return _run(_forward, cases, _on(backend, mode))


def gradients(cases, backend, mode):
    return _run(_backward, cases, _on(backend, mode))


def between_convolutions(cases, backend, mode):
    return _run(_between_convolutions, cases, _on(backend, mode))


def on_numpy(cases, on_host):
    return _run(_forward, cases, on_host)


def check(case, results):
    for key, actual in results.items():
        if key == "value":
            assert_matches(actual, case.value(), f"{case}: value")
        else:
            what = f"{case}: gradient of operand {key[0]}, taken for {key[1:]}"
            assert_matches(actual, case.gradients[key[0]], what)


def _has_batch(x):
    return x.shape[:1] == (N,)


def _at_batch(x, size):
    return x[np.arange(1, size + 1) % N] if _has_batch(x) else x


def _freeze(cases):
    """Trace with a symbolic batch. Operands without a batch axis become weights."""
    operands = {f"x{c}_{i}": x for c, case in enumerate(cases) for i, x in enumerate(case.inputs)}
    feed = {"unused": np.zeros(N, np.float32)}
    feed |= {name: x for name, x in operands.items() if _has_batch(x)}
    weights = {name: nn.Buffer(x) for name, x in operands.items() if name not in feed}

    def function(**tensors):
        tensors |= weights
        return {
            f"y{c}": case.function(*(tensors[f"x{c}_{i}"] for i in range(len(case.inputs))))
            for c, case in enumerate(cases)
        }

    frozen = FrozenModel.trace(function, {name: Spec.of(x) for name, x in feed.items()}, weights)
    assert frozen.graph.fixed_batch is None
    return frozen, [{n: _at_batch(x, size) for n, x in feed.items()} for size in EXPORT_BATCHES]


def through_onnx(cases):
    frozen, feeds = _freeze(cases)
    model = to_onnx(frozen.graph, frozen.weights()).SerializeToString()
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    return list(zip(*(session.run(None, feed) for feed in feeds), strict=True))


def through_native_export(cases, backend, path):
    frozen, feeds = _freeze(cases)
    backend.export(frozen.graph, frozen.weights(), path)
    results = [backend.run_export(path, list(feed.values())) for feed in feeds]
    return list(zip(*results, strict=True))


def check_export(case, results):
    for size, actual in zip(EXPORT_BATCHES, results, strict=True):
        expected = case.value([_at_batch(x, size) for x in case.inputs])
        assert_matches(actual, expected, f"{case}: batch of {size}")
