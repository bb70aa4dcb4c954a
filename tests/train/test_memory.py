"""What saves memory does so in the frameworks' own runtimes. Each gets a fresh process."""

import multiprocessing
import re
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import unitrain
from unitrain import nn, ops
from unitrain.utils.lazy_tensor import BFLOAT16

# Each case would hold COUNT matrices of 16 MiB or more, if it kept them for the backward pass.
SIDE, COUNT = 2048, 40


def peak():
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def growth_of_the_peak(backend_name):
    backend = unitrain.load_backend(backend_name)
    weight = nn.Parameter(np.eye(SIDE, dtype=BFLOAT16))
    row = np.ones((1, SIDE), np.float32)

    def block(x):
        x = x * row.T
        for _ in range(COUNT // 10):
            x = ops.relu(x + row)
        return x.mean(0, keepdims=True)

    def recomputed(x):
        for _ in range(10):
            x = ops.recompute(block, x)
        return x.sum()

    def cast(x):
        for _ in range(COUNT):
            x = ops.linear(x, weight)
        return x.sum()

    def take_gradient(loss, mode):
        function = unitrain.compile(
            lambda x: ops.value_and_grad(lambda: loss(x), {"x": x})[1]["x"], backend, mode
        )
        function(row).numpy()

    for mode in ("graph", "eager"):
        take_gradient(lambda x: ops.linear(x, weight).sum(), mode)
    growth = {}
    for mode in ("graph", "eager"):
        for loss in (cast, recomputed):
            # This resets the peak.
            Path("/proc/self/clear_refs").write_text("5")
            start = peak()
            take_gradient(loss, mode)
            growth[loss.__name__, mode] = round((peak() - start) / (4 * SIDE**2))
    return growth


@pytest.mark.slow
@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="It reads Linux's figures.")
@pytest.mark.parametrize("backend_name", ["mindspore", "paddle", "torch"], indirect=True)
def test_recomputed_values_and_cast_weights_are_not_kept(backend_name, monkeypatch):
    # With this, glibc returns each freed matrix to the system.
    monkeypatch.setenv("MALLOC_MMAP_THRESHOLD_", "1000000")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        growth = pool.submit(growth_of_the_peak, backend_name).result()
    assert max(growth.values()) < 0.75 * COUNT, growth
