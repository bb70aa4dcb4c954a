"""LSTM, GRU and CTC, against PyTorch's own layers in float64."""

import functools
import time

import numpy as np
import onnxruntime
import pytest

import unitrain
from tests.parity.subjects import SHORT
from unitrain import Task, TrainConfig, UnitrainError, nn, ops, optim
from unitrain.data import Loader
from unitrain.export.onnx_writer import to_onnx
from unitrain.graph.executor import on_host
from unitrain.graph.frozen import FrozenModel
from unitrain.graph.rng import RngKey
from unitrain.ops.free_sizes import Length
from unitrain.ops.spec import Spec
from unitrain.parity import compare

KINDS = pytest.mark.parametrize("kind", ["LSTM", "GRU"])
RNG = np.random.default_rng(0)


def flat(results):
    y, states = results
    return [y, *states] if isinstance(states, tuple) else [y, states]


def as_state(states):
    return tuple(states) if len(states) == 2 else states[0] if states else None


def on_pytorch(layer, settings, x, states, lengths):
    """Return the results, and the gradients of their squares for the inputs and the weights."""
    import torch
    from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

    theirs = getattr(torch.nn, type(layer).__name__)(3, 4, **settings).double()
    theirs.load_state_dict({name: torch.tensor(w) for name, w in layer.state_dict().items()})
    x, *states = inputs = [torch.tensor(a, requires_grad=True) for a in (x, *states)]
    if lengths is None:
        results = flat(theirs(x, as_state(states)))
    else:
        first, steps = layer.batch_first, x.shape[layer.batch_first]
        results = flat(theirs(pack_padded_sequence(x, lengths, first, False), as_state(states)))
        results[0] = pad_packed_sequence(results[0], first, total_length=steps)[0]
    loss = sum((y * y).sum() for y in results)
    gradients = torch.autograd.grad(loss, [*inputs, *theirs.parameters()])
    return [y.detach().numpy() for y in (*results, *gradients)]


def assert_like_pytorch(backend, mode, kind, shape, lengths=None, with_states=True, **settings):
    layer = getattr(nn, kind)(3, 4, **settings).init(0)
    stacked = layer.num_layers * (1 + layer.bidirectional), shape[not layer.batch_first], 4
    x, states = RNG.normal(size=shape), RNG.normal(size=(1 + (kind == "LSTM"), *stacked))
    states = list(states) if with_states else []

    def step(lengths, *inputs):
        def loss():
            results = flat(layer(inputs[0], as_state(inputs[1:]), lengths=lengths))
            return sum((y * y).sum() for y in results), results

        (_, results), found = ops.value_and_grad(loss, dict(enumerate(inputs)) | layer.parameters())
        return [*results, *found.values()]

    if lengths is None:
        results = unitrain.compile(lambda *inputs: step(None, *inputs), backend, mode)(x, *states)
    else:
        results = unitrain.compile(step, backend, mode)(np.array(lengths), x, *states)
    for actual, wanted in zip(
        results, on_pytorch(layer, settings, x, states, lengths), strict=True
    ):
        np.testing.assert_allclose(actual.numpy(), wanted, atol=1e-4 * np.abs(wanted).max())


@KINDS
@pytest.mark.parametrize(
    ("backend_name", "mode"),
    [
        ("torch", "graph"),
        ("paddle", "graph"),
        ("paddle", "eager"),
        ("mindspore", "eager"),
        pytest.param("mindspore", "graph", marks=pytest.mark.slow),
    ],
    indirect=["backend_name"],
)
def test_stacked_bidirectional_layers_match_a_packed_sequence(backend, mode, kind):
    settings = {"num_layers": 2, "bidirectional": True, "batch_first": True}
    assert_like_pytorch(backend, mode, kind, (3, 6, 3), [2, 5, 1], **settings)


@KINDS
@pytest.mark.slow_on("mindspore")
def test_512_steps_compile_in_seconds(backend, kind):
    start = time.process_time()
    assert_like_pytorch(backend, "graph", kind, (512, 2, 3), [512, 100], False, bias=False)
    # Unrolled, a quarter of the steps takes minutes.
    assert time.process_time() - start < 30


@KINDS
@pytest.mark.parametrize("backend_name", ["torch"], indirect=True)
def test_without_lengths_the_reverse_direction_starts_at_the_last_step(backend, kind):
    assert_like_pytorch(backend, "eager", kind, (5, 2, 3), bidirectional=True)


def test_padding_is_never_read_and_an_empty_row_keeps_its_state():
    layer, (h, c) = nn.LSTM(3, 4, batch_first=True).init(0), RNG.normal(size=(2, 1, 2, 4))
    x = np.full((2, 3, 3), np.nan)
    x[0, :2] = 1
    run = on_host(lambda x, h, c: flat(layer(x, (h, c), lengths=[2, 0])))
    y, *last = (each.numpy() for each in run(x, h, c))
    assert np.isfinite(last).all()
    assert (y != 0).all(2).tolist() == [[True, True, False], [False] * 3]
    np.testing.assert_array_equal(np.array(last)[:, 0, 1], np.float32([h, c])[:, 0, 1])


def test_dropout_acts_between_layers_in_training():
    layer, x = nn.GRU(3, 4, 2, batch_first=True, dropout=0.5).init(0), RNG.normal(size=(2, 5, 3))
    first, second = nn.GRU(3, 4, batch_first=True), nn.GRU(4, 4, batch_first=True)
    for part, suffix in ((first, "l0"), (second, "l1")):
        part.load_state({name: layer.state()[name[:-2] + suffix] for name in part.variables()})
    run = on_host(layer)
    run.draws = RngKey(seed=1)
    for factors in ((RngKey(seed=1).uniform((2, 5, 4), ("", 1)) >= 0.5) * 2.0, 1.0):
        expected = on_host(lambda x, factors: second(first(x)[0] * factors)[0])(x, factors)
        np.testing.assert_allclose(run(x)[0].numpy(), expected.numpy(), atol=1e-6)
        layer.eval()


@pytest.mark.slow_on("mindspore")
def test_ctc_over_120_frames_with_repeats_and_targets_that_do_not_fit(backend):
    import torch

    logits, labels = RNG.normal(size=(120, 4, 6)) * 3, RNG.integers(0, 5, (4, 20))
    labels[3, :3] = 2
    integers = labels, np.array([120, 70, 9, 4]), np.array([20, 11, 0, 3])

    def step(x, *integers):
        def loss():
            return ops.ctc_loss(x.log_softmax(2), *integers, 5, zero_infinity=True)

        each = ops.ctc_loss(x.log_softmax(2), *integers, blank=5, reduction="none")
        return each, ops.value_and_grad(loss, {"x": x})[1]["x"]

    each, gradient = unitrain.compile(step, backend)(logits, *integers)
    x, ctc_loss = torch.tensor(logits, requires_grad=True), torch.nn.functional.ctc_loss
    operands = x.log_softmax(2), *map(torch.tensor, integers), 5
    np.testing.assert_allclose(each.numpy(), ctc_loss(*operands, "none").detach(), rtol=1e-5)
    ctc_loss(*operands, zero_infinity=True).backward()
    np.testing.assert_allclose(gradient.numpy(), x.grad, atol=1e-4 * x.grad.abs().max().item())


def test_ctc_gives_nan_for_a_label_that_is_the_blank_or_no_class():
    loss = on_host(lambda x: ops.ctc_loss(x, [[1, 9], [0, 1], [3, 1]], [3] * 3, [1] * 3, 0, "none"))
    assert np.isnan(loss(np.zeros((3, 3, 3))).numpy()).tolist() == [False, True, True]


LSTM = nn.LSTM(3, 4).init(0)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: LSTM(x[0]), "It takes (steps, batch, input_size)"),
        (lambda x: LSTM(x[..., :2]), "must be input_size"),
        (lambda x: LSTM(x, (x, x)), "which is (1, 2, 4)"),
        (lambda x: LSTM(x, x), "Give (h0, c0)"),
        (lambda x: LSTM(x, lengths=[5, 6]), "Use 0 to 5"),
        (lambda x: LSTM(x, lengths=[5]), "one integer for each sample"),
        (lambda x: ops.ctc_loss(x, [1, 2], [5, 5], [1, 1]), "padded to (batch, any length)"),
        (lambda x: ops.ctc_loss(x, [[1], [2]], [5, 5], [1, 1], 3), "one of the classes"),
    ],
)
def test_a_misuse_is_refused_with_its_remedy(function, message):
    with pytest.raises(UnitrainError) as caught:
        on_host(function)(np.ones((5, 2, 3)))
    assert message in str(caught.value)


class Recall(nn.Module):
    """Says which word a padded sentence started with."""

    def __init__(self):
        self.words = nn.Embedding(4, 6)
        self.lstm = nn.LSTM(6, 8, batch_first=True, bidirectional=True)
        self.gru = nn.GRU(16, 8, batch_first=True)
        self.head = nn.Linear(8, 4)

    def forward(self, ids):
        lengths = (ids != 0).sum(1)
        y, _ = self.lstm(self.words(ids), lengths=lengths)
        return self.head(self.gru(y, lengths=lengths)[1][-1])


class FirstWord(Task):
    inputs = ("ids",)

    def collate(self, samples):
        return {"ids": np.stack([np.pad(ids, (0, 6 - len(ids))) for ids in samples])}

    def predict(self, model, inputs):
        return {"scores": model(inputs["ids"])}

    def loss(self, outputs, batch):
        labels = batch["ids"][:, 0]
        return ops.cross_entropy(outputs["scores"], labels, reduction="sum"), (labels > 0).sum()


SENTENCES = [RNG.integers(1, 4, RNG.integers(2, 7)) for _ in range(256)]
PADDED = RNG.integers(1, 4, (3, 40)) * (np.arange(40) < np.c_[[40, 1, 17]])


@pytest.mark.slow_on("mindspore")
def test_it_trains_in_the_lowest_precision_that_the_cpu_has(backend):
    config = TrainConfig(amp="O2" if backend.name == "mindspore" else "O0")
    model, task = Recall().init(0), FirstWord()
    step = unitrain.TrainStep(model, task, optim.Adam(), backend, config=config)
    for batch in Loader(SENTENCES, batch_size=32, collate=task.collate).train_batches(0, 40):
        outcome = step(batch, lr=0.03)
    assert outcome.loss.item() < 0.1


def assert_right_at_other_lengths(export):
    """`export` takes a frozen model, and returns the function that runs the file."""
    model, lengths = Recall().init(0), {"L": Length([("ids", 1)], [6])}
    specs = {"ids": Spec((2, 6), "int64")}
    frozen = FrozenModel.trace(lambda ids: {"y": model(ids)}, specs, model.variables(), lengths)
    run = export(frozen)
    for ids in (PADDED, PADDED[:1, :1]):
        np.testing.assert_allclose(run({"ids": ids})[0], on_host(model)(ids).numpy(), atol=1e-5)


def test_onnx_takes_any_length():
    def export(frozen):
        content = to_onnx(frozen.graph, frozen.weights()).SerializeToString()
        return functools.partial(onnxruntime.InferenceSession(content).run, None)

    assert_right_at_other_lengths(export)


@pytest.mark.slow_on("mindspore")
def test_the_backends_own_format_takes_any_length(backend, tmp_path):
    def export(frozen):
        path = tmp_path / ("model.mindir" if backend.name == "mindspore" else "model")
        backend.export(frozen.graph, frozen.weights(), path, "{}")
        return backend.load_export(path).run

    assert_right_at_other_lengths(export)


@pytest.mark.slow
def test_compare_examines_the_recurrences():
    sides = {"a": "torch", "b": "paddle", "mode": "eager"}
    report = compare(Recall(), optim.SGD(), SENTENCES, task=FirstWord(), config=SHORT, **sides)
    assert report, str(report)
    assert {"lstm", "gru"} <= {finding.op for finding in report.findings}
