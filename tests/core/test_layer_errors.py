import numpy as np
import pytest

import unitrain
from unitrain import UnitrainError, nn, ops
from unitrain.graph.executor import on_host

IMAGES, TOKENS = np.ones((2, 4, 3, 3)), np.ones((2, 3, 4))
attend = nn.MultiheadAttention(4, 2).init(0)


@pytest.mark.parametrize(
    ("function", "x", "message"),
    [
        (nn.Conv1d(4, 2, 3).init(0), TOKENS, "conv1d got an input of shape (2, 3, 4)"),
        (nn.ConvTranspose2d(3, 2, 3).init(0), IMAGES, "as many channels as in_channels"),
        (nn.ConvTranspose2d(4, 2, 3, 2, 0, 2).init(0), IMAGES, "below the stride or dilation"),
        (nn.ConvTranspose2d(4, 2, 1, padding=2).init(0), IMAGES, "must leave some output"),
        (nn.GroupNorm(2, 2).init(0), IMAGES, "must equal num_channels"),
        (nn.RMSNorm(3).init(0), TOKENS, "must be normalized_shape"),
        (nn.Embedding(3, 2).init(0), TOKENS, "Give integer ids"),
        (nn.Upsample(), IMAGES, "Give one of them"),
        (nn.Upsample(size=2.5), IMAGES, "Give one of them"),
        (nn.Upsample(scale_factor=0.1), IMAGES, "at least one pixel"),
        (nn.Upsample(6, mode="bilinear"), TOKENS, "Use linear for"),
        (lambda x: ops.pad(x, [(1, -1)]), IMAGES, "(before, after) pair"),
        (lambda x: ops.pad(x, (1, 1, 1)), IMAGES, "two for each of the last axes"),
        (lambda x: ops.pad(x, [(1, 1)], "reflect"), IMAGES, "mode="),
        (lambda x: ops.pad(x, [(1, 1)], mode="edge"), IMAGES, "reflect, replicate or circular"),
        (lambda x: attend(x[0]), TOKENS, "(batch, tokens, embed_dim)"),
        (lambda x: attend(x, attn_mask=np.ones((2, 3), bool)), TOKENS, "(3, 3) or (4, 3, 3)"),
        (lambda x: attend(x, key_padding_mask=np.ones((2, 3), int)), TOKENS, "booleans or floats"),
        (lambda x: ops.scaled_dot_product_attention(x, x, x, x > 0), TOKENS, "broadcast to it"),
        (lambda x: ops.cross_entropy(x, x, weight=[1, 2]), IMAGES, "one factor for each class"),
        (lambda x: ops.cross_entropy(x, x, ignore_index=0), IMAGES, "give integer labels"),
        (lambda x: ops.mse_loss(x, x, "batchmean"), IMAGES, "no reduction 'batchmean'"),
    ],
)
def test_a_misuse_is_refused_with_its_remedy(function, x, message):
    with pytest.raises(UnitrainError) as caught:
        on_host(function)(x)
    assert message in str(caught.value)


def test_the_padding_id_starts_as_zeros():
    weight = nn.Embedding(4, 3, padding_idx=2).init(0).weight.numpy()
    assert weight.any(1).tolist() == [True, True, False, True]


def test_attention_drops_weights_in_training_only(backend):
    layer = nn.MultiheadAttention(4, 2, dropout=0.5).init(0)
    run = unitrain.compile(layer, backend, "eager")
    assert not np.array_equal(run(TOKENS), run(TOKENS))
    layer.eval()
    np.testing.assert_array_equal(run(TOKENS).numpy(), run(TOKENS).numpy())
