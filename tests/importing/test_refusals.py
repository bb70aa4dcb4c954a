"""What cannot be imported is refused at its line, and a wrong import is never accepted."""

import inspect
import json

import numpy as np
import pytest
import safetensors
import safetensors.numpy
import torch

from tests.importing.models import Around, floats, in_pytorch
from unitrain import interop, ops
from unitrain.errors import CheckpointError, ConfigError, ModelError
from unitrain.graph.executor import on_host
from unitrain.interop.imported.converters import registry

ROWS = floats(2, 3)


@pytest.fixture(autouse=True)
def _forget_converters(monkeypatch):
    monkeypatch.setattr(registry, "_CONVERTERS", dict(registry._CONVERTERS))


def refusal(function):
    with pytest.raises(ModelError) as caught:
        interop.from_torch(Around(function), ROWS)
    return str(caught.value)


def line_of(function, offset=1):
    return f"test_refusals.py, line {inspect.getsourcelines(function)[1] + offset}"


def test_all_unsupported_operators_are_listed_with_their_lines():
    def special(x):
        y = x.tanh().erfinv()
        return y + x.digamma()

    message = refusal(special)
    assert "2 PyTorch operator(s)" in message
    for op, offset in (("erfinv", 1), ("digamma", 2)):
        assert f"{line_of(special, offset)}, in middle" in message.partition(f"aten.{op}\n")[2]
    assert '@interop.torch_op("aten.erfinv")' in message


def test_a_registered_converter_is_used_and_checked():
    model = Around(lambda x: (x.tanh() / 2).erfinv())
    interop.torch_op("aten.erfinv")(lambda x: x)
    with pytest.raises(ModelError, match=r"in middle \(Middle\): the imported model first differs"):
        interop.from_torch(model, ROWS)

    @interop.torch_op("aten.erfinv")
    def by_newtons_method(y):
        x = y
        for _ in range(8):
            x = x - (ops.erf(x) - y) * ops.exp(x * x) * (np.pi**0.5 / 2)
        return x

    found = on_host(interop.from_torch(model, ROWS))(ROWS)
    np.testing.assert_allclose(found.numpy(), in_pytorch(model, ROWS), atol=1e-5)


def test_a_converter_needs_the_name_of_an_operator():
    with pytest.raises(ConfigError, match="with its namespace"):
        interop.torch_op("erfinv")


def test_a_branch_on_values_is_refused_at_its_line():
    def branch(x):
        return x if x.sum() > 0 else -x

    assert f"{line_of(branch)}, in middle (Middle): the model branches" in refusal(branch)


def test_a_size_that_depends_on_values_is_refused_at_its_line():
    def select(x):
        return x + x[x > 0].sum()

    message = refusal(select)
    assert line_of(select) in message
    assert "depends on the values" in message


def test_a_gradient_that_the_graph_lacks_is_found():
    class Reversed(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            return x * 1

        @staticmethod
        def backward(context, gradient):
            return -gradient

    message = refusal(Reversed.apply)
    assert "in middle (Middle): the imported model first differs" in message
    assert "the gradient of first.weight" in message


def test_random_numbers_from_numpy_are_found():
    rng = np.random.default_rng(0)
    assert "in middle (Middle): the imported" in refusal(lambda x: x * rng.uniform(1, 2))


class Counting(torch.nn.Linear):
    calls = 0

    def forward(self, x):
        self.calls += 1
        return super().forward(x) * min(self.calls // 100, 1)


class Merging(torch.nn.Linear):
    def train(self, mode=True):
        self.weight.data += (self.training - mode) * 0.5
        return super().train(mode)


def hooked(*sizes):
    layer = torch.nn.Linear(*sizes)
    layer.weight.register_hook(lambda gradient: gradient * 0)
    return layer


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (Counting, "changes its attribute calls"),
        (Merging, r"eval\(\) changes weight"),
        (hooked, "weight has a gradient hook"),
    ],
)
def test_what_only_python_would_do_is_refused(build, message):
    with pytest.raises(ModelError, match=message):
        interop.from_torch(build(3, 2), ROWS)


def test_a_pytorch_loss_says_what_to_use():
    with pytest.raises(ModelError, match=r"(?s)PyTorch's mse_loss got .* use unitrain.ops"):
        on_host(lambda x: torch.nn.MSELoss()(x, x))(ROWS)


def test_an_example_that_the_model_does_not_take_is_named():
    with pytest.raises(ModelError, match=r"in first \(Linear\): .* itself on .*float32 \(2, 5\)"):
        interop.from_torch(Around(torch.relu), floats(2, 5))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: torch.relu, "Pass an instance of torch.nn.Module"),
        (lambda: torch.nn.LazyLinear(3), "weight has no value yet"),
        (lambda: torch.nn.Linear(3, 3, device="meta"), "weight has no value yet"),
    ],
)
def test_only_a_model_with_weights_is_taken(build, message):
    with pytest.raises(ModelError, match=message):
        interop.from_torch(build(), ROWS)


def test_a_change_that_would_have_no_effect_is_refused():
    imported = interop.from_torch(Around(torch.relu))
    with pytest.raises(ModelError, match="import it again"):
        imported.last = imported.first
    with pytest.raises(CheckpointError, match="no graph to save"):
        imported.save("model.safetensors")


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "model.safetensors"
    interop.from_torch(Around(torch.relu), ROWS).save(path)
    return path


def test_a_saved_model_lists_the_calls_that_it_takes(saved):
    with pytest.raises(ModelError, match=r"It takes:\n  \(float32 \(s0, 3\)\) in evaluation"):
        on_host(interop.load_imported(saved))(floats(2, 4, 3))


def test_a_file_that_is_cut_short_or_of_another_kind_is_refused(saved, tmp_path):
    (tmp_path / "cut").write_bytes(saved.read_bytes()[:-9])
    safetensors.numpy.save_file({"weight": ROWS}, tmp_path / "weights")
    for name, message in (("cut", "cannot be read"), ("weights", "no imported model")):
        assert not interop.is_imported(tmp_path / name)
        with pytest.raises(CheckpointError, match=message):
            interop.load_imported(tmp_path / name)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda d: d.update(format=2), "Upgrade unitrain"),
        (lambda d: d.pop("layout"), "'layout' is missing"),
        (lambda d: d["programs"][0]["steps"].pop(0), "is missing"),
        (lambda d: d["programs"][0]["steps"][0].update(op="os.system"), "no converter"),
    ],
)
def test_a_changed_header_is_refused(saved, tmp_path, damage, message):
    with safetensors.safe_open(saved, "numpy") as file:
        ((key, text),) = file.metadata().items()
    damage(document := json.loads(text))
    arrays, header = safetensors.numpy.load_file(saved), {key: json.dumps(document)}
    safetensors.numpy.save_file(arrays, tmp_path / "changed", header)
    with pytest.raises((CheckpointError, ModelError), match=message):
        interop.load_imported(tmp_path / "changed")
