"""Layers. Their variables get random values, and follow the input in the reference's arguments."""

from functools import partial

import numpy as np
from scipy import special

from tests.conformance import reference as ref
from tests.conformance.case import Case, N, normal
from unitrain import nn, ops

IMAGE = normal(N, 3, 5, 4, scale=2)


class Residual(nn.Module):
    def __init__(self):
        self.conv = nn.Conv2d(3, 3, 3, padding=1, bias=False)
        self.norm = nn.BatchNorm2d(3)
        self.gain = nn.Parameter((3, 1, 1), nn.init.ones)
        self.shift = nn.Buffer((), nn.init.zeros)

    def forward(self, x):
        return x + self.gain * self.norm(self.conv(x)) - self.shift


def _residual(norm):
    def reference(x, weight, *rest):
        *statistics, gain, shift = rest
        return x + gain * norm(ref.conv2d(x, weight, padding=1), *statistics) - shift

    return reference


def _classifier(x, conv_weight, conv_bias, *head):
    features = ref.max_pool2d(ref.relu(ref.conv2d(x, conv_weight, conv_bias, padding=1)), 2)
    return ref.linear(features.reshape(len(x), -1), *head)


def _layer(module, reference, x=IMAGE, name="", **options):
    return Case(f"nn.{type(module).__name__}{name}", module, reference, x, **options)


CASES = [
    _layer(nn.Identity(), np.copy),
    _layer(nn.ReLU(), ref.relu),
    _layer(nn.ReLU6(), ref.relu6, normal(N, 20, scale=6)),
    _layer(nn.LeakyReLU(0.2), partial(ref.leaky_relu, slope=0.2)),
    _layer(nn.GELU(), ref.gelu),
    _layer(nn.GELU(approximate="tanh"), ref.tanh_gelu),
    _layer(nn.SiLU(), ref.silu),
    _layer(nn.Sigmoid(), special.expit),
    _layer(nn.Tanh(), np.tanh),
    _layer(nn.Hardsigmoid(), ref.hardsigmoid),
    _layer(nn.Hardswish(), ref.hardswish),
    _layer(nn.Softmax(1), partial(special.softmax, axis=1)),
    _layer(nn.Dropout(0.5).eval(), np.copy, name="-evaluating"),
    _layer(nn.Flatten(), lambda x: x.reshape(len(x), -1)),
    _layer(nn.MaxPool2d(3, 2, 1), lambda x: ref.max_pool2d(x, 3, 2, 1)),
    _layer(nn.AvgPool2d(2), lambda x: ref.avg_pool2d(x, 2)),
    _layer(nn.AdaptiveAvgPool2d((2, 3)), lambda x: ref.adaptive_avg_pool2d(x, (2, 3))),
    _layer(nn.Linear(4, 3), ref.linear),
    _layer(nn.Linear(4, 3, bias=False), ref.linear, name="-no_bias"),
    _layer(
        nn.Conv2d(3, 6, (3, 2), (2, 1), (1, 2), (1, 2), groups=3),
        partial(ref.conv2d, stride=(2, 1), padding=(1, 2), dilation=(1, 2), groups=3),
    ),
    _layer(
        nn.Conv1d(4, 6, 3, 2, 3, 2, groups=2),
        partial(ref.conv1d, stride=2, padding=3, dilation=2, groups=2),
        normal(N, 4, 7),
    ),
    _layer(
        nn.ConvTranspose1d(4, 6, 3, 3, 1, 2, groups=2, dilation=2),
        partial(ref.conv_transpose, stride=3, padding=1, output_padding=2, groups=2, dilation=2),
        normal(N, 4, 5),
    ),
    _layer(
        nn.ConvTranspose2d(3, 4, 3, 2, 1, (1, 0)),
        partial(ref.conv_transpose, stride=2, padding=1, output_padding=(1, 0)),
    ),
    _layer(nn.Upsample(scale_factor=2), partial(ref.interpolate, scale_factor=2)),
    _layer(nn.ZeroPad2d((1, 2, 0, 3)), lambda x: np.pad(x, [(0, 0), (0, 0), (0, 3), (1, 2)])),
    _layer(nn.ReflectionPad2d(2), lambda x: np.pad(x, [(0,), (0,), (2,), (2,)], "reflect")),
    _layer(nn.ReplicationPad2d(1), lambda x: np.pad(x, [(0,), (0,), (1,), (1,)], "edge")),
    _layer(nn.GroupNorm(2, 6), partial(ref.group_norm, num_groups=2), normal(N, 6, 3, 4)),
    _layer(
        nn.GroupNorm(3, 3, eps=0.1, affine=False),
        partial(ref.group_norm, num_groups=3, eps=0.1),
        name="-instances",
    ),
    _layer(nn.RMSNorm(4), ref.rms_norm),
    _layer(nn.RMSNorm((5, 4), eps=0.1), partial(ref.rms_norm, eps=0.1), name="-two_axes"),
    Case(
        "group_norm-rows",
        lambda x, weight: ops.group_norm(x, 2, weight),
        partial(ref.group_norm, num_groups=2),
        *(normal(N, 8), normal(8)),
    ),
    Case(
        "group_norm-far_from_zero",
        lambda x: ops.group_norm(x, 1),
        ref.group_norm,
        normal(N, 4, 16, 16, shift=10),
        gradients=False,
    ),
    Case(
        "rms_norm-tiny",
        ops.rms_norm,
        ref.rms_norm,
        normal(N, 5, scale=1e-4),
        normal(5),
        gradients=False,
    ),
    Case(
        "normalize",
        ops.normalize,
        lambda x: x / np.linalg.norm(x, axis=1, keepdims=True),
        normal(N, 5),
    ),
    Case("normalize-zeros", ops.normalize, np.copy, np.zeros((N, 3), np.float32), gradients=False),
    _layer(nn.LayerNorm(4), ref.layer_norm),
    _layer(nn.LayerNorm((5, 4), eps=0.1), partial(ref.layer_norm, eps=0.1), name="-two_axes"),
    _layer(nn.BatchNorm2d(3).eval(), ref.batch_norm, name="-evaluating"),
    _layer(
        nn.BatchNorm2d(3, eps=0.1),
        partial(ref.batch_norm_train, eps=0.1),
        name="-images",
        portable=False,
    ),
    _layer(
        nn.BatchNorm2d(3), ref.batch_norm_train, normal(1, 3, 5, 4), "-one_image", portable=False
    ),
    _layer(
        nn.BatchNorm2d(3),
        ref.batch_norm_train,
        normal(N, 3, 5, 4, shift=10),
        "-far_from_zero",
        gradients=False,
        portable=False,
    ),
    _layer(nn.BatchNorm1d(3), ref.batch_norm_train, normal(7, 3), "-rows", portable=False),
    _layer(nn.BatchNorm1d(3), ref.batch_norm_train, normal(N, 3, 5), "-sequences", portable=False),
    _layer(Residual(), _residual(ref.batch_norm_train), name="-training", portable=False),
    _layer(Residual().eval(), _residual(ref.batch_norm), name="-evaluating"),
    _layer(
        nn.Sequential(
            nn.Conv2d(3, 4, 3, padding=1),
            nn.ReLU(),
            nn.MaxPool2d(2),
            nn.Flatten(),
            nn.Linear(16, 3),
        ),
        _classifier,
    ),
]
