"""Running many cases at once on each target, since a compilation costs more than a case."""

import functools
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime

import unitrain
from tests.conformance.case import N, assert_matches
from unitrain import nn, ops
from unitrain.backend import providers
from unitrain.export.onnx_writer import to_onnx
from unitrain.graph.executor import on_host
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
        result = self._group(group, settings)[place]
        if isinstance(result, Exception):
            raise result
        return result

    @functools.cache  # noqa: B019 (there are a few instances, for the whole session)
    def _group(self, group, settings):
        cases = self.cases[group * GROUP_SIZE :][:GROUP_SIZE]
        together = self._attempt(cases, settings)
        if not isinstance(together[0], Exception):
            return together
        # The error should fall on the case that causes it. If none does alone, it falls on all.
        alone = [self._attempt([case], settings)[0] for case in cases]
        return alone if any(isinstance(result, Exception) for result in alone) else together

    def _attempt(self, cases, settings):
        try:
            return self._run(cases, *settings)
        except Exception as error:
            return [error] * len(cases)


def _run(evaluate, cases, compile_):
    def function(*tensors):
        remaining = iter(tensors)
        return evaluate({case: [next(remaining) for _ in case.inputs] for case in cases})

    run, arrays = compile_(function), [x for case in cases for x in case.inputs]
    # Some kernels go wrong only when they meet the memory that an earlier call has left.
    run(*(x[::-1] if x.ndim else x for x in arrays))
    results = run(*arrays)
    return [{key: tensor.numpy() for key, tensor in results[case].items()} for case in cases]


def _on(backend, mode):
    return lambda function: unitrain.compile(function, backend, mode)


def _forward(inputs, wrap=lambda x: x):
    return {case: {"value": wrap(case.function(*map(wrap, xs)))} for case, xs in inputs.items()}


def _backward(inputs, watched, wrap=lambda x: x):
    """Differentiate each case in `watched` for the operands at its positions there."""

    def loss():
        results = _forward({case: inputs[case] for case in watched}, wrap)
        return sum((results[case]["value"] * case.upstream).sum() for case in watched), results

    operands = {
        (case, position): [*inputs[case], *case.variables][position]
        for case, positions in watched.items()
        for position in positions
    }
    (_, results), found = ops.value_and_grad(loss, operands)
    for (case, position), gradient in found.items():
        results[case][(position, *watched[case])] = gradient
    return results


def _differentiated(inputs, backend, wrap=lambda x: x):
    results = _backward(inputs, {case: case.watched for case in inputs}, wrap)
    # Paddle's kernels take other paths when only some of their operands need a gradient.
    several = [case for case in inputs if len(case.watched) > 1 and backend.name == "paddle"]
    for turn in range(max((len(case.watched) for case in several), default=0)):
        alone = {case: [case.watched[turn]] for case in several if turn < len(case.watched)}
        for case, more in _backward(inputs, alone, wrap).items():
            results[case] = more | results[case]
    return results


def _convolved(x):
    """Return the same values, in whatever layout the framework's convolution leaves."""
    if x.ndim != 4 or x.dtype != "float32":
        return x
    return ops.conv2d(x, ops.tensor(np.eye(x.shape[1])[:, :, None, None]))


def _both(inputs, backend, wrap=lambda x: x, values_only=()):
    watched = {case: xs for case, xs in inputs.items() if case.watched and case not in values_only}
    results = _differentiated(watched, backend, wrap) if watched else {}
    return {case: results.get(case, {}) | v for case, v in _forward(inputs, wrap).items()}


def values(cases, backend, mode):
    return _run(_forward, cases, _on(backend, mode))


def gradients(cases, backend, mode):
    return _run(functools.partial(_differentiated, backend=backend), cases, _on(backend, mode))


def values_and_gradients(cases, backend, mode, values_only):
    evaluate = functools.partial(_both, backend=backend, values_only=values_only)
    return _run(evaluate, cases, _on(backend, mode))


def between_convolutions(cases, backend, mode):
    return _run(
        functools.partial(_both, backend=backend, wrap=_convolved), cases, _on(backend, mode)
    )


def on_numpy(cases):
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


def freeze(cases):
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


def through_onnx(cases, opset):
    frozen, feeds = freeze(cases)
    model = to_onnx(frozen.graph, frozen.weights(), opset=opset).SerializeToString()
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    return list(zip(*(session.run(None, feed) for feed in feeds), strict=True))


def through_native_export(cases, backend, root):
    frozen, feeds = freeze(cases)
    path = Path(tempfile.mkdtemp(dir=root), f"model{providers()[backend.name].export_suffix or ''}")
    backend.export(frozen.graph, frozen.weights(), path, "{}")
    return list(zip(*map(backend.load_export(path).run, feeds), strict=True))


def check_export(case, results):
    for size, actual in zip(EXPORT_BATCHES, results, strict=True):
        expected = case.value([_at_batch(x, size) for x in case.inputs])
        assert_matches(actual, expected, f"{case}: batch of {size}")
