"""One way of generating, in a process of its own."""

import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks import turns

MESSAGES = [{"role": "user", "content": "Write a long story about a lighthouse keeper."}]
Generate = Callable[[Callable[[int], None]], object]
"""Makes all tokens once, past any end token, and reports each as it comes."""


def with_unitrain(source: str, count: int, backend: str) -> Generate:
    from unitrain.inference import GenerateConfig, Generator
    from unitrain.models import load_text_model

    generator = Generator(*load_text_model(source), backend, end_ids=())
    config = GenerateConfig(max_tokens=count)
    return lambda report: [*generator.generate([MESSAGES], config, on_token=lambda _, x: report(x))]


class _Streamer:
    def __init__(self, report: Callable[[int], None]) -> None:
        self._report = report

    def put(self, ids: Any) -> None:
        # The prompt comes first, as a matrix.
        if ids.ndim == 1:
            self._report(int(ids))

    def end(self) -> None:
        pass


def with_transformers(source: str, count: int) -> Generate:
    import torch
    import transformers

    model: Any = transformers.AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
    model.generation_config.eos_token_id = None
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(source)
    inputs = tokenizer.apply_chat_template(
        MESSAGES, add_generation_prompt=True, return_tensors="pt"
    )
    settings = {**inputs, "max_new_tokens": count, "do_sample": False}
    return lambda report: model.generate(**settings, streamer=_Streamer(report))


def main(address: str, source: str, count: str, name: str) -> None:
    started, tokens, times = time.perf_counter(), [], []
    if name == "transformers":
        generate = with_transformers(source, int(count))
    else:
        generate = with_unitrain(source, int(count), name)

    def note(token: int) -> None:
        tokens.append(token)
        times.append(time.perf_counter())

    generate(note)
    # The second token waits for a compilation too.
    quarters = [np.median(part) for part in np.array_split(np.diff(times[1:]), 4)]
    greeting = {"tokens": tokens, "start": times[1] - started, "quarters": quarters}
    runner = turns.Runner(address, greeting)
    while True:
        generate(lambda token: runner.count(1))


if __name__ == "__main__":
    main(*sys.argv[1:])
