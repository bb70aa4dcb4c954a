"""Transposed and one-dimensional convolutions, interpolation and borders."""

from functools import partial

import numpy as np

from tests.conformance import reference as ref
from tests.conformance.case import Case, N, normal
from tests.conformance.cases.spatial import with_settings
from unitrain import ops


def _transposed(name, channels, filters, kernel, bias=True, **settings):
    weight = (channels, filters // settings.get("groups", 1), *ref.both(kernel))
    inputs = (normal(N, channels, 3, 4), normal(*weight, scale=0.3), normal(filters))[: 2 + bias]
    function = ops.conv_transpose2d
    return with_settings(
        f"conv_transpose2d-{name}", function, ref.conv_transpose, *inputs, **settings
    )


def _interpolation(name, shape, **settings):
    x = normal(N, 3, *shape)
    return with_settings(f"interpolate-{name}", ops.interpolate, ref.interpolate, x, **settings)


CASES = [
    with_settings("conv1d", ops.conv1d, ref.conv1d, normal(N, 3, 6), normal(4, 3, 2), padding=1),
    with_settings(
        "conv_transpose1d",
        ops.conv_transpose1d,
        ref.conv_transpose,
        *(normal(N, 3, 4), normal(3, 1, 4)),
        stride=2,
    ),
    _transposed("plain", 3, 4, 3),
    _transposed("doubling", 3, 4, 2, stride=2, bias=False),
    _transposed("overlapping", 3, 1, 4, stride=2, padding=1),
    _transposed("with_gaps", 3, 3, (1, 2), stride=(2, 3), output_padding=(1, 2)),
    _transposed("beyond_the_kernel", 3, 3, 2, stride=2, output_padding=1),
    _transposed(
        "grouped_dilated", 4, 6, (3, 2), stride=(1, 2), dilation=(2, 3), padding=2, groups=2
    ),
    _transposed("depthwise", 3, 3, 3, stride=2, groups=3),
    _interpolation("nearest_fraction", (5, 4), scale_factor=(1.5, 0.7)),
    _interpolation("nearest_sequence", (5,), size=7),
    _interpolation("nearest_volume", (3, 1, 3), scale_factor=2),
    _interpolation("linear", (5,), scale_factor=1.7, mode="linear"),
    _interpolation("bilinear", (3, 4), size=(5, 7), mode="bilinear"),
    _interpolation("bilinear_corners", (3, 4), size=(7, 1), mode="bilinear", align_corners=True),
    _interpolation("bicubic", (3, 5), size=(7, 3), mode="bicubic"),
    _interpolation("bicubic_corners", (3, 4), scale_factor=2, mode="bicubic", align_corners=True),
    *(
        Case(
            f"pad-{mode}",
            partial(ops.pad, widths=[(0, 0), (3, 1)], mode=mode),
            partial(np.pad, pad_width=[(0, 0), (0, 0), (3, 1)], mode=numpy_mode),
            normal(N, 3, 5),
        )
        for mode, numpy_mode in {
            "reflect": "reflect",
            "replicate": "edge",
            "circular": "wrap",
        }.items()
    ),
]
