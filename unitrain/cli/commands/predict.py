"""`predict`: run a trained model on a file, or on a folder of them."""

import contextlib
import io
import json
import logging
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from PIL import Image

from unitrain.cli import sources
from unitrain.cli.assembly import stored_and_own_task
from unitrain.cli.mask_files import DEFAULT_FOLDER, MaskWriter
from unitrain.cli.results import require_other_than_input, writing_lines
from unitrain.cli.tasks import require_own_settings
from unitrain.config.loading import ResolvedConfig
from unitrain.config.schema import Config
from unitrain.errors import ConfigError, DataError
from unitrain.inference import Prediction, Predictor
from unitrain.tasks import PredictOptions
from unitrain.tasks.registry import task_class
from unitrain.utils.files import require_writable, write_atomically
from unitrain.utils.terminal import show

log = logging.getLogger(__name__)


def run(resolved: ResolvedConfig) -> int:
    config = resolved.config
    if config.input is None or not config.input.exists():
        raise ConfigError(
            f"There is no {config.input}." if config.input else "There is nothing to predict for.",
            "Give input= an image, a folder of images, or the file that your task reads.",
        )
    require_writable("output", config.output)
    require_other_than_input(config.output, config.input)
    for key in ("pictures", "masks"):
        _require_folder_outside(key, getattr(config, key), config.input)
    model = sources.runnable(resolved)[0]
    if task_class(model.card.task.get("name")):
        resolved = resolved._replace(config=replace(config, task=None))
    stored, own = stored_and_own_task(resolved, model.card.task)
    task = (own or stored).with_data_settings(config.data)
    require_own_settings(config, type(task))
    for key in PredictOptions._fields:
        if key not in task.predict_options and getattr(config, key) != getattr(Config, key):
            takes = " and ".join(f"{option}=" for option in task.predict_options) or "no options"
            raise ConfigError(f"{key}= does not apply to this model.", f"It takes {takes}.")
    predictor = Predictor(model, task)
    sources.require_own_preprocessing(config, task)
    masks = None
    if "masks" in task.output_options:
        masks = MaskWriter(task, config.masks or DEFAULT_FOLDER)
        _require_folder("masks", masks.folder)
    predictions = predictor.predict(
        config.input,
        top_k=config.top_k,
        min_score=config.min_score,
        batch_size=config.data.batch_size,
    )
    if masks and config.input.resolve() in masks.folder.resolve().parents:
        # The default folder is inside input=., and earlier masks are no input.
        earlier = config.input / masks.folder.resolve().relative_to(config.input.resolve())
        predictions = (each for each in predictions if not each.file.is_relative_to(earlier))
    count, failures = 0, []
    with _recording(config.output) as record:
        for prediction in predictions:
            count += 1
            failures += [prediction] if prediction.error else []
            if prediction.error:
                record(prediction)
                continue
            record(
                masks.write(prediction, _name(prediction, config.input)) if masks else prediction
            )
            if config.pictures:
                _draw(prediction, predictor, config.input, config.pictures)
        if not count:
            raise DataError(f"{config.input} has no {task.inputs_noun}.", "Check input=.")
    if masks:
        log.info("Wrote %d mask(s) in %s.", count - len(failures), masks.folder)
    if config.pictures:
        log.info("Drew %d picture(s) in %s.", count - len(failures), config.pictures)
    if failures:
        raise DataError(
            f"{len(failures)} of {count} {task.inputs_noun} have no result. "
            f"The first is {_source(failures[0])}: {failures[0].error}.",
            "Any others have theirs. Repair or remove those whose lines have an error.",
        )
    return 0


def _require_folder(key: str, folder: Path | None) -> None:
    if folder and folder.is_file():
        raise ConfigError(f"{key}={folder} is a file.", "Name a folder.")


def _require_folder_outside(key: str, folder: Path | None, source: Path) -> None:
    _require_folder(key, folder)
    if folder and source.is_dir() and folder.resolve().is_relative_to(source.resolve()):
        raise ConfigError(
            f"{key}={folder} is inside input=, so they would be taken for input.",
            "Name a folder outside it.",
        )


def _name(prediction: Prediction, source: Path) -> Path:
    return prediction.file.relative_to(source) if source.is_dir() else Path(source.name)


def _draw(prediction: Prediction, predictor: Predictor, source: Path, folder: Path) -> None:
    name = _name(prediction, source)
    line = f".{prediction.line}" if prediction.line else ""
    # The whole name stays, so that a.jpg and a.png get a picture each and no input is replaced.
    path = folder / f"{name}{line}{predictor.task.picture_suffix}"
    kind = Image.registered_extensions()[path.suffix]
    predictor.draw(prediction).save(content := io.BytesIO(), kind, quality=90)
    write_atomically(path, content.getvalue())


@contextlib.contextmanager
def _recording(output: Path | None) -> Iterator[Callable[[Prediction], None]]:
    """JSON Lines go to stdout, or to `output`, which frees stdout for lines that people read."""
    if output is None:
        yield lambda prediction: show(_as_json(prediction))
        return
    with writing_lines(output) as write:

        def record(prediction: Prediction) -> None:
            write(_as_json(prediction))
            show(_in_words(prediction))

        yield record


def _as_json(prediction: Prediction) -> str:
    return json.dumps(prediction.to_json(), ensure_ascii=False)


def _source(prediction: Prediction) -> str:
    return f"{prediction.file}, line {prediction.line}" if prediction.line else str(prediction.file)


def _in_words(prediction: Prediction) -> str:
    counts = Counter(box.label for box in prediction.boxes or ()).most_common()
    words = [f"{count} {label}" for label, count in counts]
    scores = prediction.top if prediction.labels is None else prediction.labels
    words += [f"{entry.label} {entry.score:.1%}" for entry in scores]
    words += [f"{name} {value!s:.60}" for name, value in (prediction.values or {}).items()]
    words += [f"error: {prediction.error}"] if prediction.error else []
    return f"{_source(prediction)}: {', '.join(words) or 'nothing'}"
