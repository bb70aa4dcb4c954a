"""Where an export goes, in which format, and how it gets there."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

from unitrain.errors import ConfigError
from unitrain.export.config import HF, PEFT, ExportConfig, LiteConfig
from unitrain.export.full_disk import blaming_full_disk
from unitrain.export.lite import LiteWriter
from unitrain.export.writers import NativeWriter, OnnxWriter, Writer
from unitrain.inference import RuntimeConfig
from unitrain.inference.formats import LITE, ONNX, Format, format_of, formats, suffixes_in_words
from unitrain.utils.files import writing


def default_name(config: ExportConfig) -> str:
    name = config.format or ONNX.name
    format_ = Format(name, None) if name in (HF, PEFT) else _named(name)
    return f"model{'.int8' * config.quantised}{format_.suffix or f'_{format_.name}'}"


def choose_writer(path: Path, config: ExportConfig, runtime: RuntimeConfig) -> Writer:
    format_ = _format_for(path, config)
    if format_ != LITE and config.lite != LiteConfig():
        raise ConfigError(f"export.lite does not apply to {format_.name}.", "Leave it out.")
    if format_ == ONNX:
        return OnnxWriter(config)
    if format_ == LITE and config.nms:
        raise ConfigError(
            "export.nms does not apply to lite.", "Leave it out, or use onnx, mindir or paddle."
        )
    if format_ == LITE:
        return LiteWriter(config, runtime)
    for key in ("via", "opset", "int8"):
        if getattr(config, key) != getattr(ExportConfig, key):
            raise ConfigError(
                f"export.{key} does not apply to {format_.name}.",
                "Leave it out, or use export.format=onnx or lite.",
            )
    return NativeWriter(format_)


def _named(name: str) -> Format:
    if name not in formats():
        raise ConfigError(f"{name} is no format for a whole model.", f"Use {', '.join(formats())}.")
    return formats()[name]


def _format_for(path: Path, config: ExportConfig) -> Format:
    if config.format is None:
        format_ = None if path.is_dir() else format_of(path)
        if format_ is None:
            raise ConfigError(
                f"The name {path} says no format.",
                f"End the name in {suffixes_in_words()}, or set export.format.",
            )
        return format_
    format_ = _named(config.format)
    if format_.suffix is None and (path.is_file() or format_of(path) not in (None, format_)):
        raise ConfigError(f"{path} is no name for {format_.name}.", "Name a folder.")
    if format_.suffix and format_of(path) != format_:
        raise ConfigError(
            f"{path} is no name for {format_.name}.", f"Name a file that ends in {format_.suffix}."
        )
    return format_


@contextlib.contextmanager
def drafting(path: Path) -> Iterator[tuple[Path, Path]]:
    """Yield a temporary name for `path`, and a scratch folder. Success moves the draft to `path`.

    Files are replaced one by one, so nothing else in a folder that is written to is lost.
    """
    path = path.resolve()
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".export-", dir=path.parent) as name:
            scratch, drafts = Path(name), Path(name, "drafts")
            drafts.mkdir()
            with blaming_full_disk(scratch):
                yield drafts / path.name, scratch
            for file in [file for file in drafts.rglob("*") if file.is_file()]:
                final = path.parent / file.relative_to(drafts)
                final.parent.mkdir(exist_ok=True)
                file.replace(final)
