"""Choosing the widest instructions that oneDNN uses, which is fixed from its first kernel on.

With AVX-512, MindSpore's convolutions fall to a reference kernel that is 20 times slower, while
its matmuls are twice as fast. So a process is limited to AVX2, unless its first work is the graph
of a transformer.
"""

import ctypes
import functools
import logging
import os
import platform
from pathlib import Path

import mindspore as ms

from unitrain.backend.lowering import EXTERNAL
from unitrain.graph.differentiation import has_attention
from unitrain.ops.interpreter import Call
from unitrain.ops.ir import Graph, walk

log = logging.getLogger("unitrain.backend")

# Values of dnnl_cpu_isa_t in oneDNN's C API: the limit, and the bit that wider sets have.
LIMIT, WIDER = 0x7, 0x20


@functools.cache
def limit() -> bool:
    """Return whether the limit holds.

    The call is oneDNN's form of ONEDNN_MAX_CPU_ISA=AVX2, which child processes would inherit.
    """
    # Up to MindSpore 2.8 it is libdnnl.so.2. A build without oneDNN has nothing to limit.
    library = next(Path(ms.__file__).parent.glob("lib/libdnnl.so*"), None)
    if library is None or platform.machine() != "x86_64":
        return True
    onednn = ctypes.CDLL(str(library))
    if "ONEDNN_MAX_CPU_ISA" not in os.environ:
        onednn.dnnl_set_max_cpu_isa(LIMIT)
    return not onednn.dnnl_get_effective_cpu_isa() & WIDER


@functools.cache
def limit_for_convolutions() -> None:
    if not limit():
        log.warning(
            "oneDNN is already set to AVX-512, with which MindSpore's convolutions are about 20 "
            "times slower. Start Python with ONEDNN_MAX_CPU_ISA=AVX2."
        )


def cuts_patches(call: Call) -> bool:
    """Tell whether a convolution is a vision transformer's first, which runs as a matmul."""
    (*_, height, width), (*_, tall, wide) = (spec.shape for spec in call.inputs[:2])
    window = {"stride": (tall, wide), "padding": (0, 0), "dilation": (1, 1), "groups": 1}
    return call.attrs == window and tall * wide >= 64 and height % tall == width % wide == 0


def choose_for(graph: Graph) -> None:
    nodes = list(walk(graph.nodes))
    if any(node.op == "conv2d" and not cuts_patches(node.call) for node in nodes):
        limit_for_convolutions()
    elif not has_attention(nodes) or any(node.op in EXTERNAL for node in nodes):
        limit()
