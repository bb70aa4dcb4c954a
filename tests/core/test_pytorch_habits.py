"""PyTorch's habits that are more than a value. tests/conformance/idioms.py has the values."""

import copy
import pickle
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

from unitrain import UnitrainError, nn, ops
from unitrain.export.onnx_writer import to_onnx
from unitrain.graph.executor import on_host
from unitrain.graph.frozen import FrozenModel
from unitrain.ops.free_sizes import Length
from unitrain.ops.spec import Spec

X = np.arange(24, dtype=np.float32).reshape(2, 3, 4)


def test_size_is_still_the_number_of_elements():
    x = on_host(lambda x: x)(X)
    assert (x.size, x.size(), x.size(-1)) == (24, (2, 3, 4), 4)
    assert type(pickle.loads(pickle.dumps(x.size))) is type(copy.deepcopy(x.size)) is int
    assert on_host(lambda n: n * n.size)(np.int32([1, 2])).dtype == "int32"


def test_released_spellings_keep_their_meaning():
    attention = nn.MultiheadAttention(4, 2).init(0)
    run = on_host(
        lambda x: (x.max(1), ops.var(x, 1), ops.one_hot(x.long(), 24), attention(x, x, x))
    )
    largest, variance, hot, attended = (y.numpy() for y in run(X))
    np.testing.assert_array_equal(largest, X.max(1))
    np.testing.assert_allclose(variance, X.var(1))
    assert (hot.dtype, attended.shape) == (np.float32, X.shape)


def test_numpy_keeps_its_own_meaning_for_a_result():
    x = on_host(lambda x: x)(X)
    for function in (np.std, np.var, np.cumsum, np.argmin, np.round, np.sort, np.shape, np.size):
        np.testing.assert_array_equal(function(x), function(X))


def test_an_op_with_aliases_can_be_pickled():
    assert pickle.loads(pickle.dumps(ops.softmax)) is ops.softmax


@pytest.mark.parametrize(
    ("habit", "remedy"),
    [
        (lambda x: x.add_(1), "x = x.clamp(0, 1)"),
        (lambda x: x.nonzero(), "ops.where(mask, x, 0)"),
        (lambda x: ops.unique(x), "ops.topk"),
        (lambda x: x.max(1).values, "x.max(dim=1) gives both"),
        (lambda x: x.prod(1), "x.log().sum(dim).exp()"),
        (lambda x: x.cuda(), "backend= and device="),
        (lambda x: x.to("cuda:0"), "backend= and device="),
        (lambda x: ops.arange(3, device=x.device), "Leave it out"),
        (lambda x: x.half(), "train.amp"),
        (lambda x: x.to("float16"), "train.amp"),
        (lambda x: x.sum().backward(), "ops.value_and_grad"),
        (lambda x: ops.no_grad(), "x.detach()"),
        (lambda x: x.to(ops.long), "Element types are strings"),
        (lambda x: x.sum(axis=0, dim=1), "Give one of them"),
        (lambda x: x.repeat_interleave(x[0, 0].long(), 2), "Shapes cannot depend on a tensor"),
        (lambda x: x.topk(5), "from 1 to 4"),
        (lambda x: x.scatter_add(1, x[0].long(), x), "any size on axis 1"),
        (lambda x: ops.einsum("ij,jk->ik", x, x), "a letter for each axis"),
        (lambda x: ops.einsum("bij,bjk", x, x), "einsum cannot broadcast"),
        (lambda x: ops.grid_sample(x[None], x[None]), "(batch, rows, columns, 2)"),
        (lambda x: nn.Conv1d(3, 3, 3, 2, "same")(x), "at a stride of 1"),
        (lambda x: nn.MultiheadAttention(4, 2)(x, need_weights=False), "batch_first=True"),
        (lambda x: nn.Linear(1, 1).to("cuda"), "backend= and device="),
        (lambda x: nn.utils.rnn, "pass lengths="),
        (lambda x: nn.BatchNorm2d(3, track_running_stats=False), "GroupNorm"),
        (lambda x: nn.ModuleDict({"keys": nn.ReLU()}), "not one of its attributes"),
    ],
)
def test_what_cannot_work_says_what_to_write(habit, remedy):
    with pytest.raises(UnitrainError) as caught:
        on_host(habit)(X)
    assert remedy in str(caught.value)
    assert str(caught.value).startswith(__file__)


def test_a_refused_name_counts_as_missing():
    assert not hasattr(nn.Buffer([1.0]), "device")
    assert not hasattr(nn.ReLU(), "cuda")
    assert not hasattr(ops, "nonzero")
    with pytest.raises(AttributeError, match="from_torch"):
        nn.Bilinear(1, 1, 1)


def along_the_length(x):
    length = x.size(1)
    results = [
        ops.cumsum(x, 1) + x.sort(1).values + x.flip(1) + x.roll(2, 1),
        x.topk(2, 1).values + x.std(1, keepdim=True) + x.logsumexp(1, keepdim=True),
        x.scatter_add(1, x.argsort(1) // 2, x) * ops.linspace(0, 1, length)[:, None],
        (ops.einsum("bqd,bkd->bqk", x, x).tril() + ops.eye(length)) @ x.view(x.size(0), length, -1),
        x.repeat(1, 2, 1) + x.repeat_interleave(2, 1) + x[:, :1].expand(-1, 2 * length, -1),
    ]
    return {str(number): y for number, y in enumerate(results)}


def test_the_new_ops_export_with_a_free_batch_and_length():
    lengths = {"L": Length([("x", 1)], [3])}
    graph = FrozenModel.trace(along_the_length, {"x": Spec.of(X)}, {}, lengths).graph
    session = onnxruntime.InferenceSession(to_onnx(graph, {}).SerializeToString())
    for shape in ((1, 2, 4), (3, 7, 4)):
        x = np.float32(np.random.default_rng(0).normal(size=shape))
        expected = on_host(along_the_length)(x).values()
        for actual, wanted in zip(session.run(None, {"x": x}), expected, strict=True):
            np.testing.assert_allclose(actual, wanted.numpy(), atol=1e-5)


def network(nn, array):
    """The same source builds PyTorch's model and ours."""

    class Network(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("scale", array([2.0]))
            self.register_buffer("cache", array([3.0]), persistent=False)
            self.embedding = nn.Embedding(5, 3)
            self.blocks = nn.ModuleList([nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3))])
            self.heads = nn.ModuleDict({"words": nn.Linear(3, 5, bias=False)})
            self.heads["words"].weight = self.embedding.weight

    return Network()


@pytest.fixture
def both():
    import torch

    return network(nn, np.array), network(torch.nn, torch.tensor)


def names(pairs):
    return [name for name, _ in pairs if "num_batches_tracked" not in name]


def test_a_module_lists_its_parts_as_pytorch_does(both):
    ours, theirs = both
    for method in ("named_parameters", "named_buffers", "named_children"):
        assert names(getattr(ours, method)()) == names(getattr(theirs, method)())
    assert len(list(ours.modules())) == len(list(theirs.modules()))
    assert ours.get_submodule("blocks.0.1") is ours.blocks[0][1]
    visits = [], []
    for model, visited in zip(both, visits, strict=True):
        model.apply(lambda module, visited=visited: visited.append(type(module).__name__[:9]))
    assert visits[0] == visits[1]


def test_a_state_dict_goes_to_pytorch_and_back(both):
    import torch

    ours, theirs = both
    assert ours.load_state_dict(theirs.state_dict()) == ([], [])
    state = ours.state_dict()
    assert list(state) == names(theirs.state_dict().items())
    for name, array in state.items():
        np.testing.assert_array_equal(array, theirs.state_dict()[name])
    theirs.load_state_dict({name: torch.from_numpy(array) for name, array in state.items()})

    del state["scale"], state["embedding.weight"]
    with pytest.raises(UnitrainError, match="1 missing: scale"):
        ours.load_state_dict(state)
    assert ours.load_state_dict({**state, "more": 1}, strict=False) == (["scale"], ["more"])


def test_a_model_may_use_those_names_for_itself():
    class Own(nn.Module):
        def __init__(self):
            self.apply, self.state_dict, self.to = nn.Linear(4, 2), {}, 0.5
            self.children = [nn.ReLU()]

        def forward(self, x):
            return self.children[0](self.apply(x)) * self.to

    model = Own().init(0)
    assert list(model.state()) == names(model.named_parameters()) == ["apply.weight", "apply.bias"]
    assert on_host(model)(X).shape == (2, 3, 2)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("normal_", {"mean": 1, "std": 0.02}),
        ("uniform_", {"a": -3}),
        ("trunc_normal_", {"std": 2, "a": -1}),
        ("xavier_uniform_", {"gain": 2}),
        ("xavier_normal_", {}),
        ("kaiming_uniform_", {"a": 5**0.5}),
        ("kaiming_normal_", {"mode": "fan_out", "nonlinearity": "relu"}),
        ("constant_", {"val": 3}),
    ],
)
def test_an_initialiser_draws_from_pytorchs_distribution(name, options):
    import torch

    layer = nn.Conv2d(32, 128, 3).init(0)
    getattr(nn.init, name)(layer.weight, **options)
    torch.manual_seed(0)
    expected = getattr(torch.nn.init, name)(torch.empty(layer.weight.shape), **options).numpy()
    quantiles = [
        np.quantile(w, [0.05, 0.5, 0.95]) for w in (layer.init(0).weight.numpy(), expected)
    ]
    np.testing.assert_allclose(*quantiles, atol=0.05 * expected.std())


@pytest.mark.only_on("paddle")
def test_the_manuals_ported_model_runs(backend, capsys):
    manual = (Path(__file__).parents[2] / "docs" / "migrating.md").read_text()
    exec(manual.partition("```python")[2].partition("```")[0], {"__name__": "ported"})
    assert capsys.readouterr().out == "(2, 5)\n"
