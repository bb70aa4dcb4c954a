"""Run as `python -m benchmarks.compile` on an idle Linux machine. It prints two Markdown tables."""

import argparse
import gc
import logging
import multiprocessing
import os
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

import unitrain
from unitrain import Tensor, nn, ops
from unitrain.data import Batch

WIDTH, WORDS, TOKENS = 32, 64, 16
DEPTHS = 12, 48
SHAPES = 1, 50, 100, 150, 200


class Block(nn.Module):
    def __init__(self) -> None:
        self.norm1, self.norm2 = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.attention = nn.MultiheadAttention(WIDTH, 4)
        self.up, self.down = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.attention(self.norm1(x), is_causal=True)
        return x + self.down(ops.gelu(self.up(self.norm2(x))))


class Transformer(nn.Module):
    def __init__(self, layers: int) -> None:
        self.embedding = nn.Embedding(WORDS, WIDTH)
        self.blocks = nn.Sequential(*(Block() for _ in range(layers)))
        self.head = nn.Linear(WIDTH, WORDS)

    def forward(self, ids: Tensor) -> Tensor:
        return self.head(self.blocks(self.embedding(ids)).mean(1))


def step_of(backend_name: str, layers: int) -> unitrain.TrainStep:
    backend = unitrain.load_backend(backend_name)
    # What the framework sets up once would make the growth look smaller.
    unitrain.compile(lambda x: x + 1, backend)(np.zeros(1)).numpy()
    task = unitrain.Classification()
    return unitrain.TrainStep(Transformer(layers), task, unitrain.optim.AdamW(), backend)


def batch_of(rows: int, tokens: int) -> Batch:
    ids = np.random.default_rng(0).integers(WORDS, size=(rows, tokens))
    return {"image": ids, "label": ids[:, 0].copy()}


def megabytes(field: str) -> float:
    """`VmRSS` is the resident memory, and `VmHWM` its peak."""
    return int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0]) / 1024


def first_step(backend: str, layers: int) -> tuple[float, float]:
    """Return its CPU seconds, and how far it raises the peak memory."""
    step = step_of(backend, layers)
    started, before = time.process_time(), megabytes("VmRSS")
    step(batch_of(2, TOKENS)).loss.item()
    return time.process_time() - started, megabytes("VmHWM") - before


def memory_over_shapes(backend: str) -> list[float]:
    logging.disable(logging.WARNING)  # So many shapes are what unitrain warns of.
    step, found = step_of(backend, 1), []
    for number in range(SHAPES[-1]):
        step(batch_of(1 + number % 10, 4 + number // 10)).loss.item()
        if number + 1 in SHAPES:
            gc.collect()
            found.append(megabytes("VmRSS"))
    return found


def in_fresh_process(function: Callable[..., Any], *arguments: object) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backends", nargs="+", default=["mindspore", "paddle"])
    parser.add_argument("--only", choices=["depth", "shapes"])
    options = parser.parse_args()
    os.environ["PYTHONWARNINGS"] = "ignore"
    if options.only != "shapes":
        print("| Backend | 12 layers | 48 layers | Growth of time | Growth of memory |")
        print("|---|--:|--:|--:|--:|")
        for backend in options.backends:
            shallow, deep = (in_fresh_process(first_step, backend, depth) for depth in DEPTHS)
            cells = [f"{seconds:.1f} s, {memory:,.0f} MB" for seconds, memory in (shallow, deep)]
            cells += [f"{b / a:.1f}" for a, b in zip(shallow, deep, strict=True)]
            print(f"| {backend} | {' | '.join(cells)} |", flush=True)
    if options.only != "depth":
        print(f"\n| MB after so many shapes | {' | '.join(map(str, SHAPES))} |")
        print("|---|" + "--:|" * len(SHAPES))
        for backend in options.backends:
            cells = [f"{memory:,.0f}" for memory in in_fresh_process(memory_over_shapes, backend)]
            print(f"| {backend} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
