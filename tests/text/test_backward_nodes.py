"""On a CPU, a transformer's backward pass is written out, and its layers share their programs."""

import subprocess
import sys
from unittest import mock

import numpy as np
import pytest

import unitrain
from tests.text.tiny import VOCABULARY, save_tiny
from unitrain import TrainConfig, nn, ops, optim
from unitrain.graph import splitting
from unitrain.graph.differentiation import with_backward_nodes
from unitrain.graph.tracer import Tracer
from unitrain.models import load_text_model, resnet20
from unitrain.ops.ir import GRADIENT
from unitrain.ops.spec import Spec
from unitrain.tasks import LanguageModel, TextClassification

IDS = np.random.default_rng(0).integers(3, VOCABULARY, (4, 64))
# Wide enough for the lowerings of large tensors, and deep enough for layers to repeat.
SHAPE = {"hidden_size": 128, "intermediate_size": 512, "num_hidden_layers": 6}
NO_DROPOUT = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
LR, DECAY, STEPS = 1e-3, 0.1, 3


def trained_by_transformers(model, **inputs):
    """Return the losses and the last weights, in float64."""
    import torch

    optimizer = torch.optim.AdamW(model.double().parameters(), LR, eps=1e-3, weight_decay=DECAY)
    losses = []
    for _ in range(STEPS):
        loss = model(**{name: torch.from_numpy(x) for name, x in inputs.items()}).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    return losses, {name: x.detach().numpy() for name, x in model.named_parameters()}


@pytest.mark.parametrize(
    ("family", "recompute"),
    [
        ("llama", False),
        *(pytest.param(*x, marks=pytest.mark.slow) for x in [("llama", True), ("bert", False)]),
    ],
)
@pytest.mark.slow_on("mindspore")
def test_layers_that_share_programs_train_as_in_transformers(family, recompute, backend, tmp_path):
    theirs = save_tiny(tmp_path, family, **SHAPE, **(NO_DROPOUT if family == "bert" else {}))
    for parameter in theirs.parameters():
        # At this width the usual weights saturate the softmax, where rounding is magnified.
        parameter.data *= 0.25 if parameter.ndim > 1 else 1
    theirs.save_pretrained(tmp_path)
    ours, tokenizer = load_text_model(str(tmp_path))
    if family == "bert":
        task, lengths, labels = TextClassification("ab", tokenizer), [64, 40, 9, 33], [0, 1, 1, 0]
        rows = zip(IDS, lengths, labels, strict=True)
        batch = task.collate([{"input_ids": ids[:n], "label": y} for ids, n, y in rows])
        inputs = {"attention_mask": batch["attention_mask"], "labels": np.array(labels)}
    else:
        task, inputs = LanguageModel(tokenizer), {"labels": IDS}
        batch = task.collate([{"input_ids": ids} for ids in IDS])
    optimizer, config = (
        optim.AdamW(LR, eps=1e-3, weight_decay=DECAY),
        TrainConfig(recompute=recompute),
    )
    step = unitrain.TrainStep(ours, task, optimizer, backend, config=config)
    runtime = backend.graph
    with mock.patch.object(runtime, "_compile_template", wraps=runtime._compile_template) as shared:
        losses = [float(step(batch).loss) for _ in range(STEPS)]

    expected, weights = trained_by_transformers(theirs, input_ids=IDS, **inputs)
    np.testing.assert_allclose(losses, expected, rtol=1e-5)
    for name, parameter in ours.parameters().items():
        np.testing.assert_allclose(parameter.numpy(), weights[name], atol=2e-6, err_msg=name)
    # The forward pass, the backward pass and the update, at least.
    assert shared.call_count >= 3


def traced_gradient(model, spec):
    def gradients(x):
        return ops.value_and_grad(lambda: model(x).sum(), model.parameters())[1]

    return Tracer(fuses=lambda call: False).trace(gradients, {"x": spec})


def test_what_is_compiled_does_not_grow_with_the_depth():
    def nodes_compiled(depth):
        layers = (nn.TransformerEncoderLayer(8, 2, 16, dropout=0.0) for _ in range(depth))
        graph = traced_gradient(nn.Sequential(*layers).init(0), Spec((64, 256, 8), "float32"))
        graph, compiled = with_backward_nodes(graph), []

        def note(piece, *state):
            compiled.extend(piece.nodes)
            return dict

        splitting.compile_in_pieces(graph, dict.fromkeys(graph.state), np.array, note, note)
        assert not any(node.op == GRADIENT for node in compiled)
        return len(compiled)

    assert nodes_compiled(24) == nodes_compiled(12)


def test_a_convolutional_network_keeps_the_frameworks_gradient():
    graph = traced_gradient(resnet20(10).init(0), Spec((2, 3, 8, 8), "float32"))
    assert with_backward_nodes(graph) is graph


def test_an_embeddings_gradient_counts_every_use_of_a_row(backend):
    rng, table = np.random.default_rng(0), nn.Parameter(np.ones((50, 64)))
    ids, upstream = rng.integers(3, size=20_000), rng.integers(4, size=(20_000, 64)).astype("f4")

    def gradient(ids, upstream):
        def loss():
            attended = ops.softmax(upstream[:2, :2]) @ upstream[:2, :2]
            return (ops.embedding(ids, table) * upstream).sum() + attended.sum()

        return ops.value_and_grad(loss, {"table": table})[1]["table"]

    expected = np.zeros((50, 64))
    np.add.at(expected, ids, upstream)
    np.testing.assert_array_equal(
        unitrain.compile(gradient, backend)(ids, upstream).numpy(), expected
    )


@pytest.mark.parametrize("odd", [3.4e38, np.inf, -np.inf, np.nan])
def test_a_large_gradient_is_finite_up_to_the_largest_number(odd, backend):
    x = np.full((300, 300), 3.4e38, np.float32)
    x[123, 45] = odd
    assert bool(unitrain.compile(ops.all_finite, backend)(x).numpy()) == np.isfinite(odd)


# Any x86 CPU has something wider than AVX, which so stands for AVX2 beside AVX-512.
FIRST_WORK = """
import sys, numpy as np, unitrain
from unitrain import ops
unitrain.load_backend("mindspore")
from unitrain_mindspore import instruction_set
instruction_set.LIMIT, instruction_set.WIDER = 0x3, 0x4
x = np.ones((1, 1, 8, 8), np.float32)
work = {
    "attention": lambda x: ops.scaled_dot_product_attention(x, x, ops.conv2d(x, x, stride=8) * x),
    "convolution": lambda x: ops.conv2d(x, x),
}
for name in sys.argv[1:]:
    unitrain.compile(work[name], "mindspore")(x).numpy()
print(instruction_set.limit())
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("order", "is_limited"), [(["attention", "convolution"], False), (["convolution"], True)]
)
def test_mindspore_keeps_the_widest_instructions_for_a_transformer_alone(order, is_limited):
    done = subprocess.run(
        [sys.executable, "-c", FIRST_WORK, *order], capture_output=True, text=True, check=True
    )
    assert done.stdout.split() == [str(is_limited)]
    assert ("ONEDNN_MAX_CPU_ISA=AVX2" in done.stderr) != is_limited
