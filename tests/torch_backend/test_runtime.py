"""What is particular to PyTorch. The conformance suite covers its ops."""

import functools
import itertools
import subprocess
import sys
import weakref

import numpy as np
import pytest
import torch

import unitrain
from tests.toys import blobs, linear_model, losses, tiny_cnn, trainer_for
from unitrain import TrainConfig, interop, nn, ops, optim
from unitrain.errors import BackendError, ConfigError
from unitrain.ops.precision import mixed_precision
from unitrain.ops.spatial import nearest_sources

pytestmark = pytest.mark.parametrize("backend_name", ["torch"], indirect=True)


def test_a_step_on_the_cpu_leaves_pytorchs_global_state_alone(backend_name):
    script = """if True:
        import torch, unitrain
        from unitrain import nn, ops

        def state():
            seeds = torch.get_rng_state().tolist()
            defaults = torch.get_default_dtype(), torch.get_default_device()
            return torch.get_num_threads(), torch.is_grad_enabled(), defaults, seeds

        torch.set_num_threads(3), torch.set_default_dtype(torch.float64)
        before, w = state(), nn.Parameter([1.0, 2.0])
        for mode in ("graph", "eager"):
            gradient = lambda: ops.value_and_grad(lambda: (w * w).sum(), {"w": w})[1]["w"]
            found = unitrain.compile(gradient, unitrain.load_backend("torch"), mode)().numpy()
            assert (found.tolist(), found.dtype) == ([2, 4], "float32")
        assert state() == before
    """
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("context", [torch.no_grad, torch.inference_mode])
def test_training_works_in_the_callers_grad_mode(backend, mode, context, tmp_path):
    with context():
        trainer = trainer_for(backend, tmp_path, linear_model(), optim.SGD(0.5), mode=mode)
        assert trainer.fit(blobs(24), blobs(9), batch_size=6, epochs=5)["val"]["loss"] < 0.1


def test_a_graph_frees_each_value_after_its_last_use(backend):
    earlier, alive = [], []

    @interop.custom_op("test.noting")
    def noting(x):
        return x

    @noting.lowering("torch")
    def _(x):
        alive.append(sum(reference() is not None for reference in earlier))
        earlier.append(weakref.ref(y := x + 1))
        return y

    chain = unitrain.compile(lambda x: noting(noting(noting(noting(x)))), backend)
    assert chain(np.zeros(1)).numpy() == 4
    assert alive == [0, 1, 1, 1]


@pytest.mark.parametrize("in_gradient", [False, True])
def test_a_lack_of_memory_is_a_memory_error(backend, mode, in_gradient):
    w = nn.Parameter([1.0])

    def loss():
        # The result is larger than any address space.
        return ops.exp(ops.broadcast_to(w, (2**30, 2**30))).sum()

    function = (lambda: ops.value_and_grad(loss, {"w": w})) if in_gradient else loss
    with pytest.raises(MemoryError, match="allocate"):
        unitrain.compile(function, backend, mode)()


def test_a_result_does_not_share_memory_with_the_callers_array(backend, mode):
    array = np.arange(4, dtype=np.float32)
    result = unitrain.compile(lambda x: x.reshape(2, 2), backend, mode)(array)
    array[:] = 0
    assert result.numpy().tolist() == [[0, 1], [2, 3]]


def test_nearest_resizing_takes_the_same_pixels_as_on_other_backends(backend):
    """At this scale PyTorch's kernel rounds some sources to the pixel before."""
    row = np.arange(2, dtype=np.float32).reshape(1, 1, 1, 2)
    expected = nearest_sources(2, 82)
    kernel = torch.nn.functional.interpolate(torch.from_numpy(row), (1, 82))
    assert kernel.flatten().tolist() != expected.tolist()
    resize = unitrain.compile(lambda x: ops.interpolate(x, (1, 82)), backend)
    assert resize(row).numpy().ravel().tolist() == expected.tolist()


def test_bfloat16_is_real(backend, mode):
    def product(a, b):
        with mixed_precision("O1", "bfloat16"):
            return a @ b

    a, b = np.random.default_rng(0).normal(size=(2, 8, 8)).astype(np.float32)
    expected = torch.from_numpy(a).bfloat16() @ torch.from_numpy(b).bfloat16()
    found = unitrain.compile(product, backend, mode)(a, b).numpy()
    np.testing.assert_array_equal(found, expected.float().numpy())
    assert np.abs(found - a @ b).max() > 1e-3


def curve(backend, out, **settings):
    trainer = trainer_for(backend, out, train=TrainConfig(log_every=1, **settings))
    trainer.fit(blobs(48), batch_size=8, epochs=1)
    return np.array(losses(out))


def test_training_in_bfloat16_follows_float32(backend, tmp_path):
    half = curve(backend, tmp_path / "half", amp="O2", dtype="bfloat16")
    assert 1e-5 < np.abs(half - curve(backend, tmp_path / "full")).max() < 3e-2
    with pytest.raises(ConfigError, match=r"cannot compute in float16.\nUse train.dtype=bfloat16"):
        curve(backend, tmp_path / "refused", amp="O1", dtype="float16")


def test_the_profile_names_pytorchs_kernels(backend, tmp_path):
    curve(backend, tmp_path, profile=True)
    (folder,) = (tmp_path / "profile").iterdir()
    for name in ("summary.txt", "trace.json"):
        assert "aten::convolution_backward" in (folder / name).read_text()


@pytest.mark.slow
def test_jit_level_1_compiles_each_forward_pass_whole(backend, tmp_path, monkeypatch):
    """This traces and differentiates as torch.compile does, but spares the C++ compiler."""
    compiled, real = [], functools.partial(torch.compile, backend="aot_eager", fullgraph=True)
    monkeypatch.setattr(torch, "compile", lambda f, **more: compiled.append(f) or real(f, **more))
    monkeypatch.setattr(backend.graph, "_jit_level", "O0")
    plain = curve(backend, tmp_path / "O0")
    assert not compiled
    np.testing.assert_allclose(curve(backend, tmp_path / "O1", jit_level="O1"), plain, atol=1e-6)
    assert compiled


def test_jit_level_1_says_that_it_skips_a_pass_that_assigns(backend, monkeypatch, caplog):
    monkeypatch.setattr(backend.graph, "_jit_level", "O1")
    calls = nn.Buffer(0.0)
    unitrain.compile(lambda: calls.assign(calls + 1), backend)()
    assert calls.numpy() == 1
    assert "assigns a variable, so torch.compile skips that pass" in caplog.text


def test_to_native_gives_a_module_that_pytorch_trains(backend):
    def tiny_in_torch():
        layers = torch.nn.Conv2d(1, 4, 3, padding=1, bias=False), torch.nn.BatchNorm2d(4)
        rest = torch.nn.ReLU(), torch.nn.Flatten(), torch.nn.Identity(), torch.nn.Linear(96, 3)
        return torch.nn.Sequential(*layers, *rest)

    images = torch.from_numpy(np.stack([image for image, _ in blobs(5)]))
    converted = interop.to_native(tiny_cnn(dropout=0.0).init(0), backend, images[:2].numpy())
    by_hand = tiny_in_torch()
    names = by_hand.load_state_dict(converted.state_dict(), strict=False)
    assert not names.unexpected_keys
    for model in (converted, by_hand):
        model(images).square().mean().backward()
        torch.optim.SGD(model.parameters(), 0.1).step()
    for name, tensor in converted.state_dict().items():
        torch.testing.assert_close(tensor, by_hand.state_dict()[name])
    torch.testing.assert_close(converted.eval()(images), by_hand.eval()(images))


def test_a_converted_module_drops_out_only_in_training(backend):
    converted = interop.to_native(nn.Dropout(0.5), backend, np.ones((2, 200)))
    assert set(converted(torch.ones(3, 200)).unique().tolist()) == {0, 2}
    assert converted.eval()(torch.ones(3, 200)).unique().tolist() == [1]


@pytest.mark.parametrize(("device", "remedy"), [("gpu", "CUDA build"), ("ascend", "torch-npu")])
def test_a_missing_device_gives_the_remedy(backend_name, device, remedy):
    with pytest.raises(BackendError, match=remedy):
        unitrain.load_backend(backend_name, device)


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("shape", [(3, 4, 2, 1), (1, 4, 2, 5)])
def test_batch_norm_has_its_gradient_before_any_permutation(backend, mode, shape, training):
    x, upstream = np.random.default_rng(0).standard_normal((2, *shape), np.float32)
    norm = nn.BatchNorm2d(4).init(0).train(training)

    def gradient(order, x, upstream):
        def loss():
            return (norm(x).permute(order) * upstream).sum()

        return ops.value_and_grad(loss, {"x": x})[1]["x"]

    def found(order):
        function = unitrain.compile(functools.partial(gradient, order), backend, mode)
        return function(x, upstream.transpose(order).copy()).numpy()

    expected = found((0, 1, 2, 3))
    for order in itertools.permutations(range(4)):
        np.testing.assert_allclose(found(order), expected, atol=1e-4)
