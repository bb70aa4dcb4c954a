"""PyTorch expressions that reach every converter, in groups that are each imported as one model.

`x` and `y` are (batch, 4, 6), `image` is (batch, 4, 6, 6), and `ids` is (batch, 4, 6), from 0 to 3.
"""

import torch
from torch import nn
from torch.nn import functional as f

ARITHMETIC = """
x.abs() + x.exp() + x.sin() + x.cos() + x.atan() + x.erf() + x.floor() + x.ceil() - x.erfc()
(x.abs() + 1).log() + (x.abs() + 1).sqrt() + (x.abs() + 1).rsqrt() + (x.abs() + 1).reciprocal()
x.exp2() + (x * x + 1).log2() + (x * x + 1).log10() + x.tanh().tan() + x.cosh() + x.sinh()
(x.tanh() / 2).atanh() + (x.tanh() / 2).asin() + (x.tanh() / 2).acos() + (x * x + 2).acosh()
(x * 1e-5).log1p() + (x * 1e-5).expm1() + (x * 1e-5).asinh()
x.abs().log1p() + x.expm1() + x.asinh() + x.sign() + (3 * x).trunc() + (3 * x).round()
(ids / 2).round()
torch.atan2(x, y) + torch.maximum(x, y) + torch.minimum(x, -y) + x.clamp(-0.5, 0.5)
torch.add(x, y, alpha=2) * torch.sub(x, y, alpha=3) / (y * y + 1)
x % 0.7 + x.fmod(0.7) + x.detach() // 0.7 + x.div(0.7, rounding_mode="trunc")
(ids - 2) % 3 + (ids - 2).fmod(3) + (ids - 2) // 3 + (ids - 2).div(-2, rounding_mode="floor")
x**2 + x**3 + (x.abs() + 1) ** y + 2**x + ids**2 + 2**ids
(x > y) & (ids == 1) | (x <= 0) ^ ~(ids != 2) | (x >= 1) | (x < -1) | x.isnan() | x.isinf()
(x > 0).logical_and(ids).logical_or(y > 1).logical_xor(ids.logical_not())
~ids + ((x > 0) & ids)
torch.where(x > 0, x, y).masked_fill(ids == 0, -2.0) + (3 * x).long() + x.double().float()
x.sigmoid() + f.silu(x) + f.hardswish(x) + f.hardsigmoid(x) + f.leaky_relu(x, 0.2) + x.relu()
f.gelu(x) + f.gelu(x, approximate="tanh") + f.relu6(4 * x) + f.mish(x) + f.logsigmoid(x)
f.hardtanh(x) + f.softplus(x, 2, 3) + f.elu(x, 0.5) + f.selu(x) + f.celu(x, 2) + (ids - 1).relu()
x.softmax(1) + x.log_softmax(-1)
"""
REDUCTIONS = """
x.sum() + x.mean() + x.max() + x.min() + x.var() + x.norm() + x[0].tanh().prod()
x.sum(1) + x.mean(1) + x.amax(1) + x.amin(1) + x.prod(1) + x.std(1) + x.var(1, correction=0)
x.max(2).values + x.min(2).values + x.max(2).indices + x.argmax(2) + x.argmin(2) + x.argmax()
(x > 1).any(1) ^ (x > -1).all(1) ^ (x > 2).any() ^ (x > -2).all()
(x > 2).any((1, 2)) ^ (x > -2).all((1, 2))
x.cumsum(1) + x.cumprod(2) + ids.cumsum(0) + x.sort(1, descending=True).values + x.argsort(2)
ids.sort(dim=1, stable=True).indices
x.topk(2).values + x.topk(2, largest=False).indices
torch.stack(torch.var_mean(x, 2)) + x.logsumexp(2) + x.norm(1, 2) + x.norm(3, 2)
x.norm(float("inf"), 2) + (x * 0).norm(2, 2) + (x * 0).std(2)
torch.cdist(x, y) + f.cosine_similarity(x, y, 2)[..., None]
"""
SHAPES = """
x.reshape(-1, 6, 4).permute(0, 2, 1).flip(1).unsqueeze(1).squeeze(1) + y.detach()
torch.cat([x, y], 1)[:, 1:-1:2] + torch.stack([x, y], 1)[:, -1, :3]
x.chunk(2, 2)[1] * x.split([1, 3, 2], 2)[1] + x[:, :1, :3].expand(-1, 4, -1)
torch.arange(len(x))[:, None, None] + torch.full_like(x, 2) + x.new_ones(len(x), 1, 1)
torch.eye(len(x)) @ x[:, 0]
x.repeat(1, 2, 1) + x.repeat_interleave(2, 1)
x.roll(2, 2) + x.roll((1, -1), (1, 2)) + x.tril() + x.triu(1)
f.pad(x, (1, -2, 0, 1), value=0.5)
f.pad(image, (1, 2, 2, 0), "reflect") + f.pad(image, (1, 2, 2, 0), "replicate")
f.pad(x, (1, 2), "reflect") + f.pad(x, (2, 1), "replicate") + f.pad(x, (2, 1), "circular")
f.pad(image[:, None], (1, 0) * 3, "reflect") + f.pad(image[:, None], (0, 1) * 3, "replicate")
x.unfold(2, 3, 2)
x[0].clone().as_strided((3, 2), (7, 2), 1)
x.diagonal(1, 1, 2)
assigned(x, (slice(None), slice(1, 3)), y[:, :2]) + assigned(x, (slice(None), 2), y[:, 0])
assigned(x, (..., slice(None, None, 2)), y[..., :3]) + assigned(x, x > 0, 0.5)
assigned(x, (slice(None), torch.tensor([3, -4])), y[:, :2])
x[:, ids[0, 0]] + x.index_select(1, ids[0, 1])
x[torch.arange(len(x)), ids[:, 0, 0]]
x.gather(1, ids[:, :2]) + f.embedding(ids[:, :2, 0], y[0], padding_idx=1)
x.scatter_add(1, ids, y) + x.scatter(1, ids[:, :1], y[:, :1]) + x.scatter(1, ids, 2.0)
x.scatter_reduce(1, ids, y, "mean", include_self=False) + x.index_add(1, ids[0, 0, :4], y)
x.masked_scatter(ids > 1, y) + f.one_hot(ids, 4).sum(-1)
torch.histc(x.detach(), 5, -1, 1)
torch.bucketize(x, torch.tensor([-1.0, 0.0, 0.5]))
"""
LAYERS = """
x @ y.mT + torch.einsum("bij,bkj->bik", x, y) + torch.baddbmm(x[..., :4], x, y.mT, alpha=2)
x[0].mm(y[0].T) + x[0].mv(y[0, 0]) + x[0, 0].dot(y[0, 0])
f.linear(x, y[0], y[0, :, 0]) + torch.addmm(x[0, :, :4], x[0], y[0].T, beta=0.5)
f.scaled_dot_product_attention(image, image[:, :2], image[:, 2:], is_causal=True, enable_gqa=True)
f.scaled_dot_product_attention(x, y, y, ids[..., :4] >= ids[..., :1], scale=0.3)
f.cross_entropy(x, ids[:, 0], y[0, :, 0].detach().abs(), ignore_index=1, label_smoothing=0.1)
f.cross_entropy(x, y.softmax(1)) + f.nll_loss(x.log_softmax(1), ids[:, 0]) + f.mse_loss(x, y)
f.binary_cross_entropy_with_logits(x, y.sigmoid()) + f.smooth_l1_loss(x, y) + f.l1_loss(x, y)
f.layer_norm(x, (6,), y[0, 0]) + f.rms_norm(x, (4, 6)) + f.group_norm(x, 2) + f.instance_norm(x)
f.batch_norm(x, None, None, training=True) + f.normalize(x, dim=2)
f.batch_norm(x, torch.ones(4), torch.full((4,), 2.0), y[0, :, 0], y[1, :, 0])
f.conv1d(x, image[0, :, :2, :3], y[0, :, 0], 2, 2, 2, 2)
f.conv2d(image, image[0].reshape(9, 4, 2, 2), padding="same")
f.conv3d(image[:, None], y[0].reshape(2, 1, 2, 2, 3), stride=(1, 2, 1), padding=1)
f.conv_transpose2d(image, image[0].reshape(4, 4, 3, 3), None, 2, 1, 1)
f.conv_transpose1d(x, image[0, :, :2, :3], stride=2)
f.max_pool2d(image, 3, 2, ceil_mode=True) + f.avg_pool2d(image, 3, 2, 1, count_include_pad=False)
f.max_pool1d(x, 2) + f.avg_pool1d(x, 2) + f.adaptive_avg_pool1d(x, 3) + f.adaptive_max_pool1d(x, 3)
f.adaptive_avg_pool2d(image, (4, 1)) + f.adaptive_max_pool2d(image, 1)
f.max_pool3d(image[:, None], 2) + f.avg_pool3d(image[:, None], 2)
f.adaptive_avg_pool3d(image[:, None], 2) + f.adaptive_max_pool3d(image[:, None], 2)
f.interpolate(image, scale_factor=1.5) + f.interpolate(image, 9, mode="bicubic")
f.interpolate(image, 4, mode="bilinear", antialias=True) + f.interpolate(image, 4, mode="bilinear")
f.interpolate(image, 4, mode="bicubic", antialias=True)
f.interpolate(x, 9, mode="linear", align_corners=True) + f.interpolate(x, 9)
f.interpolate(image[:, None], (3, 7, 5), mode="trilinear")
f.interpolate(image[:, None], (3, 7, 5))
f.grid_sample(image, y.reshape(-1, 4, 3, 2) / 2, align_corners=False)
f.pixel_shuffle(image, 2)
f.unfold(image, 3, padding=1, stride=2)
"""
GROUPS = {
    "arithmetic": ARITHMETIC,
    "reductions": REDUCTIONS,
    "shapes": SHAPES,
    "layers": LAYERS,
}


def assigned(x, place, value):
    x = x.clone()
    x[place] = value
    return x


class Expressions(nn.Module):
    """Returns each expression's result under its text."""

    def __init__(self, group):
        super().__init__()
        self.lines = GROUPS[group].strip().splitlines()

    def forward(self, x, y, image, ids):
        names = {"torch": torch, "f": f, "assigned": assigned, "len": lambda x: x.shape[0]}
        names |= {"x": x, "y": y, "image": image, "ids": ids}
        return {line: eval(line, names) for line in self.lines}


def operands(rng, batch):
    shapes = {"x": (4, 6), "y": (4, 6), "image": (4, 6, 6)}
    floats = {n: rng.standard_normal((batch, *s), "float32") for n, s in shapes.items()}
    return floats | {"ids": rng.integers(0, 4, (batch, 4, 6))}
