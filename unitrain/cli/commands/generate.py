"""`generate`: continue a prompt, or a file of them, with a language model."""

import collections
import contextlib
import json
import logging
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from unitrain.backend import load_backend
from unitrain.cli.language_model import language_model
from unitrain.cli.results import require_other_than_input, writing_lines
from unitrain.config.loading import ResolvedConfig
from unitrain.config.schema import Config
from unitrain.data.text import Prompt, Tokenizer, read_prompts
from unitrain.errors import ConfigError
from unitrain.inference.generation import Completion, Generator
from unitrain.utils.files import require_writable
from unitrain.utils.terminal import show

log = logging.getLogger(__name__)


def run(resolved: ResolvedConfig) -> int:
    config, settings = resolved.config, resolved.config.generate
    prompts = _prompts(config)
    if settings.top_p < 1 and settings.temperature == 0:
        log.warning("generate.top_p has no effect without a generate.temperature above 0.")
    model, tokenizer, origin = language_model(resolved)
    backend = load_backend(config.backend, config.device)
    generator = Generator(model, tokenizer, backend, config.mode)
    log.info("Generating with %s on %s. %s", origin, backend.name, _prompt_form(config, tokenizer))
    screen = _Screen(generator, prompts[0], settings.chat) if config.input is None else None
    streams = screen.show_token if screen and sys.stdout.isatty() else None
    completions = generator.generate(prompts, settings, seed=config.seed, on_token=streams)
    finishes, count, start = collections.Counter[str](), 0, time.perf_counter()
    with _recording(config.output, prints=screen is None) as record:
        for prompt, completion in zip(prompts, completions, strict=True):
            finishes[completion.finish] += 1
            count += len(completion.ids)
            record({"prompt": prompt, **vars(completion)})
            if screen:
                screen.show_rest(completion)
    log.info("%d token(s) in %.1f s, compiling included.", count, time.perf_counter() - start)
    limits = {
        "max_tokens": f"generate.max_tokens={settings.max_tokens}",
        "max_positions": f"the model's limit of {generator.max_positions} positions",
    }
    for finish in limits.keys() & finishes.keys():
        log.info("%d of %d text(s) stopped at %s.", finishes[finish], len(prompts), limits[finish])
    return 0


def _prompts(config: Config) -> list[Prompt]:
    require_writable("output", config.output)
    if config.top_k != Config.top_k:
        raise ConfigError("generate has no top_k=.", "Use generate.top_p.")
    if (config.prompt is None) == (config.input is None):
        raise ConfigError(
            "There is no prompt." if config.prompt is None else "Both prompt= and input= are set.",
            'Give either prompt="TEXT", or input= a file of prompts.',
        )
    if config.input is None:
        assert config.prompt is not None
        if config.prompt.encode(errors="ignore").decode() != config.prompt:
            raise ConfigError("prompt= is not valid UTF-8.", "Set the terminal to that encoding.")
        return [config.prompt]
    if not config.input.is_file():
        raise ConfigError(f"There is no file {config.input}.", "Give input= a file of prompts.")
    require_other_than_input(config.output, config.input)
    return read_prompts(config.input)


def _prompt_form(config: Config, tokenizer: Tokenizer) -> str:
    if config.generate.chat is False:
        return "Prompts are continued as they are."
    if tokenizer.has_chat_template:
        return "Prompts go into its chat template; generate.chat=false continues them as they are."
    return "It has no chat template, so prompts are continued as they are."


class _Screen:
    """Shows the completion of one prompt, of which any part may have been streamed."""

    def __init__(self, generator: Generator, prompt: Prompt, chat: bool | None) -> None:
        assert generator.tokenizer is not None
        self._decoder = generator.tokenizer.stream_decoder(generator.encode(prompt, chat))
        self._end_ids, self._shown = generator.end_ids, 0

    def show_token(self, index: int, token: int) -> None:
        if token not in self._end_ids:
            text = self._decoder.step(token)
            self._shown += len(text)
            show(text, end="")

    def show_rest(self, completion: Completion) -> None:
        show(completion.text[self._shown :])


@contextlib.contextmanager
def _recording(output: Path | None, prints: bool) -> Iterator[Callable[[dict[str, Any]], None]]:
    """JSON Lines go to `output`, or else to stdout if `prints`."""
    if output is None:
        yield lambda line: show(_as_json(line)) if prints else None
        return
    with writing_lines(output) as write:
        yield lambda line: write(_as_json(line))


def _as_json(line: dict[str, Any]) -> str:
    return json.dumps(line, ensure_ascii=False)
