"""`predict`: classify an image, or a folder of them."""

import contextlib
import json
import os
import signal
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from unitrain.cli import sources
from unitrain.config.loading import Loaded
from unitrain.errors import ConfigError, DataError
from unitrain.files import PARTIAL_SUFFIX, writing
from unitrain.inference import Prediction, Predictor


def run(loaded: Loaded) -> int:
    config = loaded.config
    if config.input is None or not config.input.exists():
        raise ConfigError(
            f"There is no {config.input}." if config.input else "There is nothing to classify.",
            "Give input= an image, or a folder of images.",
        )
    if config.output and (config.output.is_dir() or config.output == config.input):
        raise ConfigError(f"output={config.output} cannot take the results.", "Name a new file.")
    predictor = Predictor(sources.runnable(loaded)[0])
    sources.require_own_preprocessing(config, predictor.preprocessing)
    predictions = predictor.predict(
        config.input, top_k=config.top_k, batch_size=config.data.batch_size
    )
    count, failures = 0, []
    try:
        with _recording(config.output) as record:
            for prediction in predictions:
                count += 1
                failures += [prediction] if prediction.error else []
                record(prediction)
    except BrokenPipeError:
        # A reader such as `head` has had enough. Python would complain of stdout as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    if failures:
        raise DataError(
            f"{len(failures)} of {count} images have no result. "
            f"The first is {failures[0].file}: {failures[0].error}.",
            "The others were classified. Repair or remove those whose lines have an error.",
        )
    return 0


@contextlib.contextmanager
def _recording(output: Path | None) -> Iterator[Callable[[Prediction], None]]:
    """JSON Lines go to stdout, or to `output`, which frees stdout for lines that people read."""
    if output is None:
        yield lambda prediction: print(_as_json(prediction), flush=True)
        return
    # Earlier results stay until the new ones are whole, and a kill leaves the new ones so far.
    partial = output.with_name(output.name + PARTIAL_SUFFIX)
    with writing(output):
        output.parent.mkdir(parents=True, exist_ok=True)
        file = partial.open("w", encoding="utf-8", errors="backslashreplace", buffering=1)

    def record(prediction: Prediction) -> None:
        with writing(output):
            print(_as_json(prediction), file=file)
        print(_in_words(prediction), flush=True)

    try:
        with file:
            yield record
        with writing(output):
            partial.replace(output)
    finally:
        if partial.exists() and not partial.stat().st_size:
            partial.unlink()


def _as_json(prediction: Prediction) -> str:
    return json.dumps(prediction.to_json(), ensure_ascii=False)


def _in_words(prediction: Prediction) -> str:
    scores = ", ".join(f"{entry.label} {entry.score:.1%}" for entry in prediction.top)
    return f"{prediction.file}: {scores or f'error: {prediction.error}'}"
