"""`compare` on users' own models, tasks and ops."""

import numpy as np
import pytest

from tests.parity.subjects import SHORT, Net, images
from tests.toys import blobs, linear_model
from unitrain import Task, nn, ops, optim
from unitrain.errors import ConfigError, ModelError
from unitrain.interop import custom_op
from unitrain.parity import compare


@pytest.mark.slow
def test_a_task_with_several_inputs_a_teacher_and_batches_of_many_shapes():
    # Local classes cannot be pickled, as those of a notebook cannot be imported.
    class Tagger(nn.Module):
        def __init__(self):
            self.table = nn.Parameter((5, 4), nn.init.normal(1.0))
            self.dropout = nn.Dropout(0.5)
            self.out = nn.Linear(4, 2)

        def forward(self, tokens, weights):
            return self.out(self.dropout(ops.tanh(self.table[tokens])) * weights[..., None])

    class Imitation(Task):
        inputs = ("tokens", "weights")
        teacher = Tagger().init(1).eval()

        def collate(self, samples):
            length = max(samples)
            tokens = np.array([np.arange(length) * n % 5 for n in samples])
            return {"tokens": tokens, "weights": (np.arange(length) < np.c_[samples]) * 1.0}

        def predict(self, model, inputs):
            tags = model(**inputs)
            return {"tags": tags, "best": tags.argmax(-1)}

        def loss(self, outputs, batch):
            wanted = self.teacher(batch["tokens"], batch["weights"])
            return ((outputs["tags"] - wanted) ** 2).sum(), batch["weights"].sum()

    model = Tagger().init(0).eval()
    before = model.state()
    sides = {"a": "paddle", "b": "paddle:eager"}
    report = compare(model, optim.SGD(), range(2, 14), task=Imitation(), config=SHORT, **sides)
    assert report, str(report)
    assert len(set(report.curves["a"])) == 3
    updates = [x for x in report.findings if (x.stage, x.phase) == ("nodes", "update")]
    assert {x.tensor for x in updates if x.op == "assign"} == set(before)
    assert not model.training
    np.testing.assert_equal(model.state(), before)


def test_a_wrong_lowering_of_a_custom_op_is_named():
    @custom_op("tests.halves")
    def halves(x):
        return x, x

    @halves.lowering("paddle")
    def _(x):
        import paddle

        return x * 0.5, x * (0.5 if paddle.in_dynamic_mode() else 0.501)

    halves.lowering("numpy")(lambda x: (x / 2, x / 2))

    class Split(nn.Module):
        def forward(self, x):
            return ops.add(*halves(x))

    model = nn.Sequential(linear_model(), Split())
    report = compare(model, optim.SGD(), blobs(12), a="paddle", b="paddle:eager", config=SHORT)
    first = report.first
    assert (first.module, first.op, first.tensor, report.wrong) == (
        "1",
        "tests.halves",
        "output 2",
        "a",
    )
    assert first.error == pytest.approx(0.002, rel=0.01)


@pytest.mark.slow
def test_half_precision_is_judged_by_its_own_rounding():
    sides = {"a": "paddle", "b": "mindspore:float16"}
    report = compare(linear_model(), optim.Momentum(), blobs(12), config=SHORT, **sides)
    assert report, str(report)
    (product,) = (x for x in report.findings if (x.op, x.phase) == ("linear", "forward"))
    assert 2e-5 < product.error < product.limit < 0.05


def test_a_precision_that_the_device_lacks_is_refused():
    with pytest.raises(ConfigError, match="paddle on cpu cannot compute in bfloat16"):
        compare(Net(), optim.SGD(), images(), a="paddle:bfloat16", config=SHORT)


@pytest.mark.slow
def test_two_losses_of_nan_do_not_count_as_agreement():
    samples = [(image * np.nan, label) for image, label in blobs(12)]
    with pytest.raises(ModelError, match="step 1 is not finite on either side"):
        compare(linear_model(), optim.SGD(), samples, a="paddle", b="paddle:eager", config=SHORT)


def test_a_branch_on_values_is_refused_with_its_line():
    class Branching(Net):
        def forward(self, x):
            return super().forward(x if x.sum() > 0 else -x)

    with pytest.raises(ModelError, match=r"(?s)test_library.py, line.*needs one graph"):
        compare(Branching(), optim.SGD(), images())


def test_a_frameworks_own_model_is_refused(backend):
    framework = __import__(backend.name).nn
    model = framework.Dense(4, 3) if backend.name == "mindspore" else framework.Linear(4, 3)
    with pytest.raises(ModelError, match="needs a neutral graph"):
        compare(model, optim.SGD(), images())
