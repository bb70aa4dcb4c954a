"""Frozen weights in bfloat16, and `train.recompute`, through the Trainer."""

import numpy as np
import onnxruntime
import pytest

import unitrain
from tests.toys import blobs, linear_model, losses, trainer_for
from unitrain import Classification, TrainConfig, TrainStep, interop, nn, ops, optim
from unitrain.errors import ConfigError, ModelError
from unitrain.graph.tracer import Tracer
from unitrain.models.catalog import MODELS
from unitrain.nn.blocks import recomputing_blocks, repeated_blocks
from unitrain.ops import ir
from unitrain.ops.precision import mixed_precision
from unitrain.ops.spec import Spec
from unitrain.parity import CompareConfig, compare

DATA = blobs(12)
IMAGES = np.array([image for image, _ in DATA])
BATCH = {"image": IMAGES, "label": np.array([label for _, label in DATA])}


def blocky():
    def block():
        return nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8), nn.Tanh(), nn.Dropout(0.2))

    first = nn.Conv2d(1, 8, (4, 6))
    return nn.Sequential(first, nn.Flatten(), block(), block(), nn.Linear(8, 3)).init(0)


def partly_frozen():
    model = blocky()
    for name, parameter in model.parameters().items():
        parameter.trainable = name in ("0.bias", "2.1.weight", "4.weight")
    return nn.cast_frozen(model, "bfloat16")


def three_steps(model, backend, mode, **settings):
    parts = model, Classification("abc"), optim.SGD(0.1), backend
    step = TrainStep(*parts, mode=mode, config=TrainConfig(**settings))
    return {"losses": [float(step(BATCH).loss) for _ in range(3)], **model.state()}


def assert_close(found, expected):
    for name, value in expected.items():
        np.testing.assert_allclose(np.float32(found[name]), value, atol=2e-6, err_msg=name)


@pytest.mark.slow_on("mindspore")
def test_the_steps_are_those_of_float32_without_recomputation(backend, mode):
    narrow, wide = partly_frozen(), nn.cast_frozen(partly_frozen(), "float32")
    found = three_steps(narrow, backend, mode, recompute=True, accumulate=2, ema=0.9)
    assert_close(found, three_steps(wide, backend, mode, accumulate=2, ema=0.9))
    names = "2.0.weight", "2.1.weight", "2.1.running_mean"
    assert [found[name].dtype.name for name in names] == ["bfloat16", "float32", "float32"]


@pytest.mark.only_on("paddle")
def test_a_run_resumes_and_exports(backend, tmp_path):
    def fit(out, *ends):
        for stop_after in ends:
            train = TrainConfig(recompute=True, log_every=1, stop_after=stop_after)
            trainer = trainer_for(backend, tmp_path / out, partly_frozen(), train=train)
            trainer.fit(DATA, epochs=2, batch_size=6)
        return trainer

    trainer = fit("resumed", 3, None)
    fit("whole", None)
    assert losses(tmp_path / "resumed") == losses(tmp_path / "whole")
    trainer.export(tmp_path / "model.onnx")
    (logits,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"image": IMAGES})
    np.testing.assert_allclose(
        logits, unitrain.compile(trainer.model.eval(), backend)(IMAGES), 1e-4
    )


@pytest.mark.slow
@pytest.mark.only_on("paddle")
def test_compare_takes_both(backend):
    class Recomputed(nn.Module):
        def __init__(self):
            self.layers = partly_frozen()

        def forward(self, x):
            return self.layers[4](ops.recompute(self.layers[:4], x))

    sides = {"a": "paddle", "b": "paddle:eager", "config": CompareConfig(steps=3)}
    report = compare(Recomputed(), optim.SGD(), DATA, **sides)
    assert report, str(report)
    assert "bfloat16_matmul" in {finding.op for finding in report.findings}


@pytest.mark.only_on("paddle")
def test_unfreezing_asks_for_float32_and_compiled_functions_follow(backend):
    model = partly_frozen()
    weight, evaluate = model[2][0].weight, unitrain.compile(lambda: weight * 1.0, backend)
    step = TrainStep(model, Classification("abc"), optim.SGD(0.1), backend)
    before = evaluate().numpy()
    weight.trainable = True
    with pytest.raises(ModelError, match=r"2\.0\.weight is to be trained, but it is bfloat16"):
        step(BATCH)
    weight.convert("float32")
    step(BATCH)
    assert (weight.numpy() != before).any()
    np.testing.assert_array_equal(evaluate(), weight.numpy())


def test_mixed_precision_in_bfloat16_does_not_cast_the_weights():
    model = partly_frozen()

    def forward(image):
        with mixed_precision("O1", "bfloat16"):
            return {"logits": model(image)}

    graph = Tracer(model.variables()).trace(forward, {"image": Spec.of(IMAGES)})
    for name, op in {"0.weight": "conv2d", "2.0.weight": "linear"}.items():
        assert [node.op for node in graph.nodes if graph.state[name] in node.inputs] == [op]


@pytest.mark.only_on("mindspore")
def test_mixed_precision_reaches_an_output_layer_in_the_loss(backend):
    weight = nn.Parameter(np.eye(2) * 1000.2)

    class Head(Classification):
        def loss(self, outputs, batch):
            return ops.linear_cross_entropy(outputs["logits"], weight, batch["label"]), 1

    class Scale(nn.Module):
        def __init__(self):
            self.factor = nn.Parameter(1.0)

        def forward(self, x):
            return x * self.factor

    step = TrainStep(Scale(), Head("ab"), optim.SGD(), backend, config=TrainConfig(amp="O1"))
    # The nearest float16 is 1000.
    assert float(step({"image": np.eye(2)[:1], "label": np.array([1])}).loss) == 1000


@pytest.mark.parametrize(
    ("name", "count", "first"),
    [("resnet18", 8, "layer1.0"), ("mobilenet_v2", 17, "blocks.0"), ("vit_tiny", 12, "blocks.0")],
)
def test_the_blocks_of_shipped_models(name, count, first):
    blocks = list(repeated_blocks(MODELS[name].build(10, (3, 32, 32))))
    assert (len(blocks), blocks[0]) == (count, first)


@pytest.mark.only_on("paddle")
def test_a_model_without_blocks_is_refused(backend):
    class Bypassing(nn.Module):
        def __init__(self):
            self.blocks = [linear_model()]

        def forward(self, x):
            return self.blocks[0].forward(x)

    with pytest.raises(ConfigError, match="Sequential has no blocks"):
        three_steps(linear_model(), backend, "graph", recompute=True)
    with pytest.raises(ConfigError, match=r"calls none of its blocks, such as blocks\.0"):
        three_steps(Bypassing(), backend, "graph", recompute=True)


@pytest.mark.slow
@pytest.mark.only_on("paddle")
def test_an_imported_model(backend, mode):
    import torch

    def imported():
        torch.manual_seed(0)
        t = torch.nn
        blocks = (t.Sequential(t.Linear(8, 8), t.BatchNorm1d(8), t.Dropout(0.2)) for _ in "ab")
        model = t.Sequential(t.Flatten(), t.Linear(24, 8), *blocks, t.Linear(8, 3))
        model[2][0].requires_grad_(False)
        return nn.cast_frozen(interop.from_torch(model, IMAGES), "bfloat16")

    model = imported()
    found = three_steps(model, backend, mode, recompute=True)
    assert_close(found, three_steps(nn.cast_frozen(imported(), "float32"), backend, mode))

    def step(image):
        with recomputing_blocks(model):
            return ops.value_and_grad(lambda: model(image).sum(), {"image": image})[1]

    nodes = ir.walk(Tracer().trace(step, {"image": Spec.of(IMAGES)}).nodes)
    bodies = [node.body.nodes for node in nodes if node.op == ir.RECOMPUTE]
    assert [{node.module[0] for node in body} for body in bodies] == [{"2"}, {"3"}]
