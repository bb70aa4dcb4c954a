"""Convolutions, pools and resizing."""

from functools import partial

import numpy as np

from tests.conformance import reference as ref
from tests.conformance.case import Case, N, between, normal
from unitrain import ops

POOLS = [
    ("max_pool2d", ops.max_pool2d, ref.max_pool2d),
    ("avg_pool2d", ops.avg_pool2d, ref.avg_pool2d),
]
WINDOWS = {
    "halving": {"kernel_size": 2},
    "overlapping": {"kernel_size": 3, "stride": 2, "padding": 1},
    "unequal": {"kernel_size": (2, 3), "stride": (3, 1), "padding": (1, 0)},
    "same_size": {"kernel_size": 5, "stride": 1, "padding": 2},
    "whole": {"kernel_size": (7, 6)},
    "skipping": {"kernel_size": 1, "stride": 2},
}


def with_settings(name, function, reference, *inputs, **settings):
    return Case(name, partial(function, **settings), partial(reference, **settings), *inputs)


def convolution(name, channels, filters, kernel, size=(6, 5), bias=True, batch=N, **settings):
    weight = (filters, channels // settings.get("groups", 1), *ref.both(kernel))
    inputs = normal(batch, channels, *size), normal(*weight, scale=0.3), normal(filters)
    return with_settings(f"conv2d-{name}", ops.conv2d, ref.conv2d, *inputs[: 2 + bias], **settings)


def _first_wins(g, x):
    gradient = np.zeros(x.shape)
    gradient[:, :, ::2, ::2] = g
    return [gradient]


CASES = [
    convolution("plain", 3, 4, 3),
    convolution("pointwise", 9, 17, 1, size=(3, 2), bias=False),
    convolution("pointwise_strided", 3, 4, 1, stride=2),
    convolution("pointwise_padded", 3, 4, 1, padding=(1, 2)),
    convolution("one_channel", 1, 1, 3, padding=1),
    convolution("unequal", 3, 5, (2, 3), stride=(2, 1), padding=(0, 2)),
    convolution("unequal_turned", 3, 5, (3, 1), stride=(1, 3), padding=(2, 0)),
    convolution("dilated", 3, 4, (3, 2), dilation=(2, 3), padding=(2, 1), stride=(1, 2)),
    convolution("grouped", 4, 6, 3, groups=2, padding=1),
    convolution("depthwise", 5, 5, 3, groups=5, padding=1, stride=2, bias=False),
    convolution("depthwise_dilated", 3, 3, (3, 2), groups=3, dilation=2, padding=(2, 1)),
    convolution("depthwise_multiplier", 3, 6, 3, groups=3, padding=(1, 0), stride=(1, 2)),
    # These have the sizes for which MindSpore's CPU takes a filter row by row.
    convolution("narrow", 5, 4, 3, size=(9, 4), padding=1),
    convolution("narrow_unequal", 4, 4, (3, 2), size=(8, 3), padding=(2, 0), bias=False),
    convolution("depthwise_tall", 3, 3, 3, size=(20, 3), groups=3, padding=1),
    convolution("depthwise_tall_unequal", 3, 3, (5, 3), size=(21, 2), groups=3, padding=(1, 2)),
    # Where MindSpore's CPU works in tiles, this has several, and the last ones stick out.
    convolution("tiled", 3, 4, 3, size=(7, 11), padding=(2, 0)),
    convolution("patches", 2, 3, (8, 9), size=(16, 27), stride=(8, 9)),
    convolution("to_one_pixel", 3, 4, (6, 5)),
    convolution("stem", 3, 4, 7, stride=2, padding=3, bias=False),
    *(
        with_settings(f"{name}-{kind}", f, r, between(-9, -1, N, 3, 7, 6), **window)
        for name, f, r in POOLS
        for kind, window in WINDOWS.items()
    ),
    Case(
        "max_pool2d-ties",
        lambda x: ops.max_pool2d(x, 2),
        lambda x: ref.max_pool2d(x, 2),
        np.zeros((N, 3, 4, 6), np.float32),
        gradients=_first_wins,
    ),
    *(
        with_settings(
            f"adaptive_avg_pool2d-{size}",
            ops.adaptive_avg_pool2d,
            ref.adaptive_avg_pool2d,
            normal(N, 3, 6, 4),
            output_size=size,
        )
        for size in (1, 2, 4, 7, (6, 4))
    ),
    *(
        with_settings(
            f"resize-{mode}_{kind}", ops.resize, ref.resize, normal(N, 3, *old), size=new, mode=mode
        )
        for mode in ("nearest", "bilinear")
        for kind, old, new in (
            ("doubled", (3, 4), (6, 8)),
            ("uneven", (5, 4), (3, 7)),
            ("to_one_pixel", (5, 4), 1),
            ("from_one_pixel", (1, 1), (2, 3)),
            ("rounding", (2, 3), (82, 2)),
        )
    ),
]
