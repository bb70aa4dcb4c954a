"""Ops that are registered from outside the package."""

import sys
import threading
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import unitrain
from tests.interop.own_ops import GapNet, define
from tests.toys import blobs, trainer_for
from unitrain import ExportConfig, nn, ops
from unitrain.backend.lowering import EXTERNAL
from unitrain.errors import (
    BackendError,
    CheckpointError,
    ConfigError,
    ExportError,
    ModelError,
    ShapeError,
)
from unitrain.export.onnx_writer import to_onnx
from unitrain.export.verified import export_model
from unitrain.graph.executor import on_host
from unitrain.graph.frozen import FrozenModel
from unitrain.inference import load_artifact
from unitrain.interop import Spec, custom_op
from unitrain.ops.ir import Graph
from unitrain.ops.primitive import PRIMITIVES

TRAIN = blobs(16)
IMAGES = np.stack([image for image, _ in TRAIN])


def frozen(model):
    specs = {"image": Spec.of(IMAGES)}
    return FrozenModel.trace(lambda image: {"logits": model(image)}, specs, model.variables())


def test_values_and_gradients_follow_the_definition(backend, mode):
    gap = define()
    a, b = np.random.default_rng(0).normal(size=(2, 3, 5))

    def both(a, b):
        return ops.value_and_grad(lambda: gap(a, b, beta=2.0).sum(), {"a": a, "b": b})

    total, gradients = unitrain.compile(both, backend, mode)(a, b)
    slope = 1 / (1 + np.exp(-2 * (a - b)))
    assert total.item() == pytest.approx(np.log1p(np.exp(2 * (a - b))).sum() / 2, rel=1e-5)
    np.testing.assert_allclose(gradients["a"], slope, atol=1e-5)
    np.testing.assert_allclose(gradients["b"], -slope, atol=1e-5)


def test_gradients_between_convolutions_are_those_of_the_same_formula(backend, mode):
    def formula(a, b, *, beta):
        return ops.log(1 + ops.exp((a - b) * beta)) / beta

    def gradients(model):
        def of(x):
            return ops.value_and_grad(lambda: (model(x) ** 2).sum(), model.parameters())[1]

        return unitrain.compile(of, backend, mode)(IMAGES)

    found, expected = gradients(GapNet().init(0)), gradients(GapNet(formula).init(0))
    for name, gradient in expected.items():
        np.testing.assert_allclose(found[name], gradient, rtol=1e-4, atol=1e-5, err_msg=name)


def test_an_op_may_have_several_results(backend, mode):
    signs = custom_op("tests.signs")(lambda x: (x, Spec(x.shape, "bool")))
    signs.lowering("paddle")(lambda x: (x.abs(), x > 0))

    @signs.lowering("mindspore")
    def _(emit, x):
        from mindspore import ops

        return emit(ops.abs, x), emit(ops.greater, x, 0)

    size, positive = unitrain.compile(signs, backend, mode)([-2.0, 3.0])
    assert (size.numpy().tolist(), positive.numpy().tolist()) == ([2, 3], [False, True])


@pytest.mark.slow_on("mindspore")
def test_a_run_exports_to_onnx_and_to_its_backends_format(backend, tmp_path):
    model = GapNet()
    trainer = trainer_for(backend, tmp_path / "run", model)
    trainer.fit(TRAIN, TRAIN, epochs=1, batch_size=8, workers=0)
    expected = on_host(model.eval())(IMAGES).numpy()
    own = {"mindspore": ("model.mindir", "mindir"), "paddle": ("model", "paddle")}[backend.name]
    for name, format_ in (("model.onnx", "onnx"), own):
        path = trainer.export(tmp_path / name, ExportConfig(format_))
        np.testing.assert_allclose(load_artifact(path)(image=IMAGES)["logits"], expected, atol=1e-5)


def test_a_stored_graph_names_the_op_and_never_imports_it(tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    model = GapNet(define("planted.gap")).init(0)
    stored = Graph.from_json(*frozen(model).graph.to_json())
    del EXTERNAL["planted.gap"], PRIMITIVES["planted.gap"]
    with pytest.raises(CheckpointError, match=r"not registered: planted\.gap"):
        FrozenModel.restore(stored, model.state())
    assert "planted" not in sys.modules

    define("planted.gap")
    restored = on_host(FrozenModel.restore(stored, model.state()))(image=IMAGES)["logits"]
    np.testing.assert_array_equal(restored, on_host(model)(IMAGES))


def test_a_missing_lowering_is_named(backend, mode):
    gap = define(targets=["numpy"])
    with pytest.raises(BackendError, match=rf'no lowering for {backend.name}.\n.*"{backend.name}"'):
        unitrain.compile(lambda x: gap(x, x, beta=1.0), backend, mode)([1.0])


@pytest.mark.parametrize(("present", "missing"), [("numpy", "onnx"), ("onnx", "numpy")])
def test_an_export_that_lacks_a_lowering_writes_nothing(present, missing, tmp_path):
    model = frozen(GapNet(define(targets=[present])).init(0))
    with pytest.raises(BackendError, match=f"tests.gap has no lowering for {missing}"):
        export_model(model, tmp_path / "model.onnx", {})
    assert not list(tmp_path.iterdir())


def test_a_lowering_that_cannot_travel_says_so(tmp_path):
    gap, lock = define(), threading.Lock()
    gap.lowering("paddle")(lambda a, b, *, beta: lock and a)
    with pytest.raises(ExportError, match="cannot be sent to another process"):
        export_model(frozen(GapNet(gap).init(0)), tmp_path / "m", {}, ExportConfig("paddle"))


def test_a_result_keeps_its_value_when_its_variable_changes():
    same, count = custom_op("tests.same")(lambda x: x), nn.Buffer([1.0])
    same.lowering("numpy")(lambda x: x)

    def step():
        before = same(count)
        count.assign(count + 1)
        return before

    assert on_host(step)().item() == 1


def test_mistakes_in_a_definition_are_named():
    with pytest.raises(ConfigError, match="prefix of your own"):
        custom_op("relu")
    with pytest.raises(ConfigError, match="no target 'jax'"):
        define().lowering("jax")
    op = custom_op("tests.flat")(lambda x, **attrs: x)
    op.lowering("numpy")(lambda x: x.ravel())
    with pytest.raises(ShapeError, match=r"returns shape \(6,\), but its rule says float32 \(2, 3"):
        on_host(op)(np.ones((2, 3)))
    with pytest.raises(ModelError, match=r"table of tests\.flat holds a ndarray"):
        on_host(lambda x: op(x, table=np.ones(2)))([1.0])
    with pytest.raises(ModelError, match="other than a tensor"):
        on_host(lambda x: op(x, 2.0))([1.0])
    with pytest.raises(ModelError, match=r"rule of tests\.bare returns \(1,\)"):
        on_host(custom_op("tests.bare")(lambda x: x.shape))([1.0])


def test_the_op_in_the_manual_works(backend, mode):
    manual = (Path(__file__).parents[2] / "docs" / "interop.md").read_text()
    names = {}
    section = manual.partition("## An op of your own")[2]
    exec(section.split("```python\n")[1].split("```")[0], names)

    def model(image):
        return names["asinh"](image, scale=2.0)

    expected = np.arcsinh(2 * IMAGES.astype(float))
    np.testing.assert_allclose(unitrain.compile(model, backend, mode)(IMAGES), expected, atol=1e-5)
    graph = FrozenModel.trace(lambda image: {"y": model(image)}, {"image": Spec.of(IMAGES)}, {})
    exported = onnxruntime.InferenceSession(to_onnx(graph.graph, {}).SerializeToString())
    np.testing.assert_allclose(exported.run(None, {"image": IMAGES})[0], expected, atol=1e-5)
    np.testing.assert_allclose(on_host(model)(IMAGES), expected, atol=1e-5)
