"""Run as `python -m benchmarks.memory`, on Linux. It prints a Markdown table.

Each figure is the peak resident memory of a process of its own, which fits LoRA adapters to a
randomly initialised Llama on CPU for two steps, and saves its checkpoint.
"""

import argparse
import itertools
import multiprocessing
import re
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np

import unitrain
from unitrain import Callback, TrainConfig, nn
from unitrain.engine.callbacks import RunState
from unitrain.graph.function import Mode
from unitrain.models.text.decoder import Decoder, DecoderConfig
from unitrain.tasks import LanguageModel

RANK, STEPS = 8, 2
# Layers, width, heads, key heads, the MLP's width and the vocabulary. 1b is Llama 3.2 1B.
SHAPES = {
    "1b": (16, 2048, 32, 8, 8192, 128_256),
    "300m": (16, 1024, 16, 4, 4096, 64_128),
    "30m": (8, 512, 8, 2, 2048, 8192),
}


class Case(NamedTuple):
    backend: str
    mode: Mode
    size: str
    tokens: int
    dtype: str
    recompute: bool


class Clock(Callback):
    def __init__(self) -> None:
        self.ends: list[float] = []

    def on_step(self, run: RunState) -> None:
        self.ends.append(time.perf_counter())


def llama(size: str) -> Decoder:
    layers, width, heads, key_heads, inner, vocabulary = SHAPES[size]
    config = DecoderConfig(
        vocab_size=vocabulary,
        hidden_size=width,
        intermediate_size=inner,
        num_hidden_layers=layers,
        num_attention_heads=heads,
        num_key_value_heads=key_heads,
        max_position_embeddings=131_072,
        tie_word_embeddings=True,
    )
    return Decoder(config)


def measure(case: Case) -> str:
    model, clock = nn.cast_frozen(nn.add_lora(llama(case.size), RANK), case.dtype), Clock()
    rows = np.random.default_rng(0).integers(SHAPES[case.size][-1], size=(STEPS, case.tokens))
    with tempfile.TemporaryDirectory() as out:
        trainer = unitrain.Trainer(
            model,
            unitrain.optim.AdamW(lr=2e-4),
            task=LanguageModel(),
            backend=case.backend,
            mode=case.mode,
            out=out,
            train=TrainConfig(recompute=case.recompute, log_every=1),
            callbacks=[clock],
            quiet=True,
        )
        trainer.fit([{"input_ids": row} for row in rows], epochs=1, batch_size=1, workers=0)
        assert list(Path(out).glob("checkpoints/*.safetensors"))
        loss = re.findall(r'"loss": ([\d.]+)', Path(out, "metrics.jsonl").read_text())[-1]
    peak = 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])
    weights = sum(parameter.lazy().nbytes for parameter in model.parameters().values())
    figures = f"{weights / 1e9:.2f} GB", f"{peak / 1e9:.2f} GB", f"{np.diff(clock.ends)[-1]:.1f} s"
    return f"| {' | '.join(map(str, [*case, *figures, f'{float(loss):.4f}']))} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backends", nargs="+", default=["mindspore", "paddle"])
    parser.add_argument("--modes", nargs="+", choices=["graph", "eager"], default=["graph"])
    parser.add_argument("--sizes", nargs="+", choices=SHAPES, default=["1b"])
    parser.add_argument("--tokens", nargs="+", type=int, default=[512])
    parser.add_argument(
        "--dtypes", nargs="+", choices=["float32", "bfloat16"], default=["bfloat16"]
    )
    parser.add_argument("--recompute", nargs="+", choices=["false", "true"], default=["true"])
    *settings, recompute = vars(parser.parse_args()).values()
    columns = *map(str.capitalize, Case._fields), "Weights", "Peak", "Second step", "Its loss"
    print(f"| {' | '.join(columns)} |\n{'|---' * len(columns)}|")
    for values in itertools.product(*settings, [word == "true" for word in recompute]):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            print(pool.submit(measure, Case(*values)).result(), flush=True)


if __name__ == "__main__":
    main()
