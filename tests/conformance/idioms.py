"""PyTorch's idioms. Each line runs on unitrain as it is, and must give PyTorch's result.

They are all composed of the ops in `cases`, so they run on fewer targets than those.
"""

import numpy as np

from tests.conformance.case import N, between, booleans, integers, normal
from tests.conformance.pytorch import LikePyTorch

OPERANDS = {
    "x": normal(N, 5, 4),
    "y": normal(N, 5, 4),
    "memory": normal(N, 3, 4),
    "positive": between(0.5, 2, N, 5, 4),
    "mask": booleans(N, 5, 4),
    "places": integers(0, 4, N, 5, 3),
    "labels": np.array([[1, -100, 3, 0], [4, 2, -100, 2]]),
    "padding": np.array([[False, False, False, True, True], [False] * 5]),
    "rows": normal(N, 4),
    "w": normal(4, 4),
    "v": normal(4),
    "images": normal(N, 4, 6, 7),
    "volumes": normal(N, 4, 5, 4, 3),
    "grid": between(-1.6, 1.6, N, 3, 4, 2),
    "grid3": between(-1.2, 1.2, N, 1, 3, 4, 3),
    "odd": np.array([[np.nan, np.inf, -np.inf, 1]] * N, np.float32),
    "halves": np.array([[-2.5, -1.5, -0.5, 0.5, 1.5, 2.4]] * N, np.float32),
    "targets": np.array([[1, 1, 2], [3, 3, 3]]),
    "frames": np.array([5, 4]),
    "counts": np.array([3, 3]),
}

FUNCTIONS = """
ops.sum(x, dim=1, keepdim=True) + ops.mean(x, dim=(1, 2), keepdim=True)
x.sum(dim=-1) * x.mean(2, keepdim=False)
mask.any(dim=1) ^ ops.all(mask, dim=1)
x.max(dim=1).values + x.min(dim=1)[0]
x.max(1, keepdim=True)[1] + 10 * ops.min(x, dim=1, keepdim=True).indices
ops.max(x, y) - x.min(y) + x.maximum(y)
ops.amax(x, dim=(1, 2)) - ops.amin(x, (1, 2))
x.argmax(dim=-1, keepdim=True) + 10 * ops.argmin(x, dim=2, keepdim=True)
ops.var(x, dim=1) + x.var(1) + x.var(1, unbiased=False) + ops.var(x, dim=1, correction=2)
x.std(-1) + ops.std(x, 2, False) + x.std(dim=-1, keepdim=True)[..., 0]
x.norm(dim=-1) + ops.norm(x, 1, -1) + x.norm(p=3, dim=2) + x.norm(inf, 2)
x.std(axis=1, keepdims=True) + x.var(axis=1, keepdims=True) + x.amax(axis=1, keepdims=True)
(x * 0).norm(dim=1)
ops.logsumexp(x * 100, dim=1) / 100
x.masked_fill(mask & (y > 0), -inf).softmax(dim=-1) + ops.log_softmax(x, dim=1)
ops.normalize(x, p=1, dim=-1) + ops.normalize(x, dim=2) + ops.normalize(x, 3.0, 2)
ops.cosine_similarity(x, y[:, :1], dim=1)
ops.cat([x, y], dim=1) + ops.stack((x, y), dim=2).flatten(start_dim=1, end_dim=2)
x.view(x.size(0), -1).contiguous().clone().view_as(y)
x.reshape(x.size()[0], x.numel() // x.size(0)) * x.dim()
x.unsqueeze(dim=1).squeeze(dim=(1, 2)).transpose(dim0=1, dim1=2).mT
ops.permute(x, dims=(0, 2, 1)) + ops.movedim(x, -1, 1)
x @ w.t() + ops.mm(w, w)[0]
ops.bmm(x, y.transpose(1, 2))
ops.cat(ops.chunk(x, 3, dim=1)[::-1], 1) * x.chunk(2, -1)[0].repeat(1, 1, 2)
ops.unbind(x, dim=1)[2] + x.unbind(1)[0] + x.split([1, 4], dim=1)[0][:, 0]
ops.unflatten(x, 2, (2, -1)) + ops.narrow(x, 1, -3, 1).narrow(2, 1, 2)[:, :, None]
x[:, :1].expand(-1, 5, -1) + v.expand_as(x) + w[:1].expand(x.size(0), 5, 4)
x.repeat(1, 2, 3) + ops.tile(y, (2, 3))
ops.repeat_interleave(x, 2, dim=1) + y.repeat_interleave(2, 1)
ops.gather(x, 2, places) + x.gather(dim=2, index=places[:, :1])
ops.index_select(x, 1, ops.tensor([4, 0, 4]))
ops.scatter(x, 2, places[..., :1], y[..., :1]) + x.scatter(dim=2, index=places, value=2.5)
x.scatter_add(dim=2, index=places[:, :2], src=y[:, :2, :3])
ops.masked_fill(x, mask, 2).where(y > 0, y)
x.topk(k=2, dim=1, sorted=True)[0] + x.sort(dim=1)[0][:, :2] + x.cumsum(dim=1)[:, 3:]
ops.flip(x, dims=[1, 2]) + x.flip(1) + ops.roll(x, shifts=(1, -6), dims=(1, 2))
ops.tril(x) + ops.triu(y, diagonal=1) + mask.tril(-1)
ops.eye(4) * rows[:, None] + ops.outer(v, ops.linspace(-1, 1, 4))
ops.stack(ops.meshgrid(v, w[0, :3], indexing='ij')) + ops.meshgrid([w[0, :3], v], indexing='xy')[0]
ops.einsum('bqd,bkd->bqk', x, memory)
ops.einsum('...d,de,e->...', x, w, v)
ops.einsum('bij,jj', x, w) + ops.einsum('b i j, b i j -> b i', [x, y[:, :1]])
ops.einsum('bi,j->bji', rows, v) + ops.einsum('bij->b', x)[:, None, None]
ops.einsum('bij,bik->bjk', places, places)
x + ops.zeros(5, 4) + ops.ones(4) + ops.ones(x.size(0), 1, 1) + ops.full_like(x, 3)
x.new_zeros(5, 4) + x.new_ones((4,)) + x.new_full((4,), 2) + x.new_tensor([1, 2, 3, 4]) + x
(x * 3).long() + mask.int() + x.bool() + places[..., :1].type_as(places)
places.float() + places.to(x)
positive.sqrt() + positive.log() + x.exp() + x.pow(3) + ops.pow(positive, y) + ops.rsqrt(positive)
ops.log2(positive) + ops.log10(positive) + ops.reciprocal(positive) + ops.square(x.abs())
(ops.log1p(x * 1e-4) + ops.expm1(x * 1e-4)) * 1e4 + ops.log1p(positive) + ops.expm1(x)
ops.add(x, 1).sub(y).mul(2).div(positive).neg() + ops.clone(ops.neg(ops.mul(x, y)))
ops.sub(ops.div(x, 2), y).sigmoid().tanh().sin()
ops.clamp(x, min=-0.5, max=0.3) + x.clamp(max=0) + y.clamp_min(0.1).clamp_max(1)
ops.clip(x, min=0) + y.clip(max=0.5)
ops.round(halves) + 10 * ops.ceil(halves) + 100 * ops.sign(halves)
ops.stack([ops.eq(places, 1), ops.ne(places, 1), ops.lt(places, 1), places.gt(1)], 1)
ops.stack([ops.le(x, y), ops.ge(x, y), ops.gt(x, 0)], 1)
ops.stack([ops.isnan(odd), ops.isinf(odd), ops.isfinite(odd)], 1)
ops.elu(x, 0.5) + ops.mish(x) + ops.logsigmoid(x) + ops.relu(x * 2, inplace=True)
ops.dropout(x, 0.5, training=False) + ops.dropout2d(x[..., None], 0.5, False)[..., 0]
ops.one_hot(places, num_classes=4)
ops.pad(images, (1, 2, -1, 3), value=2.0)
ops.pad(images, (2, 1, 0, 1), 'reflect')
ops.layer_norm(x, (5, 4)) + ops.layer_norm(x, [4], v, eps=0.1) + ops.rms_norm(x, (4,), eps=0.1)
ops.instance_norm(images, weight=v)
ops.conv1d(x.transpose(1, 2), w[..., None].expand(4, 4, 4), padding='same')
ops.conv3d(volumes, w.view(4, 2, 2, 1, 1), v, (2, 1, 1), (1, 0, 1), 2, 2)
ops.max_pool2d(images, 3, 2, 1, ceil_mode=True)
ops.max_pool2d(images, 2, 3, 1, 1, True)
ops.max_pool2d(images, (2, 3), 2, 1, dilation=2, ceil_mode=True)
ops.avg_pool2d(images, 3, 2, 1, ceil_mode=True)
ops.avg_pool2d(images, 3, 2, 1, True, False)
ops.avg_pool2d(images, (7, 2), 2, ceil_mode=True)
ops.max_pool1d(x, 3, 2, 1) + ops.avg_pool1d(x, 3, 2, 1, count_include_pad=False)
ops.max_pool3d(volumes, (3, 2, 2), 2, ceil_mode=True)
ops.avg_pool3d(volumes, (3, 2, 2), 2, 0, True)
ops.adaptive_avg_pool1d(x, 3) + ops.adaptive_max_pool1d(x, 3)
ops.adaptive_max_pool2d(images, (4, 3)) + ops.adaptive_max_pool2d(images.relu() + 1, 1)
ops.adaptive_avg_pool3d(volumes, (2, 3, 1))
ops.pixel_unshuffle(ops.pixel_shuffle(images, 2)[:, :, :, :12], 3)
ops.grid_sample(volumes, grid3, align_corners=False)
""".strip().splitlines()
FUNCTIONS += [
    f"ops.grid_sample(images, grid, {mode!r}, {outside!r}, {corners})"
    for mode in ("bilinear", "nearest", "bicubic")
    for outside in ("zeros", "border", "reflection")
    for corners in (False, True)
]
# Their results depend on the size of the batch in a way that an export cannot follow.
OF_ONE_BATCH = [
    "x[:, :1, None].squeeze() + x.argmax() + x.std()",
    "ops.roll(x, 3) + ops.flip(x, [0]) + x.repeat_interleave(2)[:4]",
]
# The source of a layer, and that of its call.
LAYERS = [
    *(
        (layer, "layer(images)")
        for layer in (
            "nn.Conv2d(4, 2, (2, 3), padding='same', dilation=(1, 2))",
            "nn.Conv2d(4, 2, 3, padding=(1, 2), padding_mode='circular')",
            "nn.Conv2d(4, 2, 2, padding='valid')",
            "nn.MaxPool2d(3, 2, ceil_mode=True)",
            "nn.AvgPool2d(3, 2, 1, count_include_pad=False)",
            "nn.Sequential(nn.AdaptiveMaxPool2d(2), nn.Flatten(start_dim=2), nn.Softmax(dim=1))",
            "nn.Sequential(nn.InstanceNorm2d(4, affine=True), nn.Dropout2d(), nn.PixelShuffle(2))",
            "nn.Sequential(nn.PixelShuffle(2), nn.PixelUnshuffle(2), nn.PReLU(4), nn.Mish())",
            "nn.BatchNorm2d(4, affine=False)",
        )
    ),
    *(
        (layer, "layer(volumes)")
        for layer in (
            "nn.Conv3d(4, 3, 2, padding='same')",
            "nn.Sequential(nn.MaxPool3d(2, 1), nn.AvgPool3d(2), nn.AdaptiveAvgPool3d(1))",
        )
    ),
    *(
        (layer, "layer(x)")
        for layer in (
            "nn.Sequential(nn.LayerNorm(4, elementwise_affine=False), nn.LayerNorm(4, bias=False))",
            "nn.Sequential(nn.RMSNorm(4, 0.1, elementwise_affine=False), nn.LogSoftmax(dim=1))",
            "nn.Sequential(nn.Tanh(), nn.Softplus(), nn.LeakyReLU(0.2, inplace=True))[1:]",
            "nn.Sequential(nn.ELU(0.5), nn.MaxPool1d(2, 1), nn.AvgPool1d(2, 1))",
            "nn.Sequential(nn.AdaptiveAvgPool1d(3), nn.AdaptiveMaxPool1d(2))",
            "nn.Sequential(nn.Conv1d(5, 4, (3,), padding='same'), nn.Unflatten(1, (2, 2)))",
        )
    ),
    ("nn.ModuleList([nn.Linear(4, 4)]).append(nn.Linear(4, 3))", "layer[-1](layer[:1][0](x))"),
    ("nn.ModuleDict({'a': nn.Linear(4, 3)})", "sum(layer[name](x) for name in layer)"),
    ("nn.LSTMCell(4, 3)", "ops.cat(layer(rows, layer(rows)), 1)"),
    ("nn.GRUCell(4, 3, bias=False)", "layer(rows, layer(rows))"),
    ("nn.MultiheadAttention(4, 2, batch_first=True)", "ops.cat(layer(x, memory, memory), 2)"),
    (
        "nn.MultiheadAttention(4, 2, batch_first=False)",
        "layer(*[x.transpose(0, 1)] * 3, key_padding_mask=padding, average_attn_weights=False)[1]",
    ),
    (
        "nn.TransformerEncoderLayer(4, 2, 6)",
        "layer(x.transpose(0, 1), src_key_padding_mask=padding).transpose(0, 1)",
    ),
    (
        "nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 6, activation='gelu', bias=False, "
        "batch_first=True, norm_first=True), 2, nn.LayerNorm(4), enable_nested_tensor=False)",
        "layer(x, mask=ops.ones(5, 5).triu(1).bool(), is_causal=True)",
    ),
    (
        "nn.TransformerDecoder(nn.TransformerDecoderLayer(4, 2, 6, batch_first=True), 1)",
        "layer(memory, x, memory_key_padding_mask=padding)",
    ),
    ("nn.MSELoss(reduction='none')", "layer(x, y)"),
    ("nn.L1Loss()", "layer(x, y)"),
    ("nn.SmoothL1Loss(beta=0.5)", "layer(x, y)"),
    ("nn.BCEWithLogitsLoss(reduction='sum')", "layer(x, y.sigmoid())"),
    ("nn.CrossEntropyLoss(label_smoothing=0.1)", "layer(x, labels) + layer(x, y.softmax(1))"),
    ("nn.NLLLoss()", "layer(x, labels)"),
    (
        "nn.CTCLoss(zero_infinity=True)",
        "layer(x.log_softmax(2).transpose(0, 1), targets, frames, counts)",
    ),
]

IDIOMS = [
    *(LikePyTorch(source, OPERANDS) for source in FUNCTIONS),
    *(LikePyTorch(source, OPERANDS, portable=False) for source in OF_ONE_BATCH),
    *(LikePyTorch(source, OPERANDS, layer) for layer, source in LAYERS),
]
