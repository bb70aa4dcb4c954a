"""Reading YAML files within limits, and writing settings that read back to the same values."""

import contextlib
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from unitrain.errors import ConfigError
from unitrain.utils.address import portable
from unitrain.utils.text import read_text

YAML_REMEDY = "Write one `key: value` on each line, and indent with spaces only."
MAX_BYTES, MAX_DEPTH, MAX_REPEATED = 1 << 20, 32, 10_000
# Text that was copied from a web page has no-break spaces where YAML needs plain ones.
_PASTED = re.compile(r"(?m)(^ *|[:,#-])\xa0|\xa0(#|$)")


def read_yaml_text(path: Path) -> str:
    """Return a file's text as a parser can take it, in time and memory that suit its size."""
    if path.is_file() and path.stat().st_size > MAX_BYTES:
        raise ConfigError(f"{path} is larger than 1 MB.", "Check that it is the right file.")
    text = read_text(path)
    text = text.replace("\xa0", " ") if _PASTED.search(text) else text
    text = "\n".join(line.rstrip(" \t") for line in text.split("\n"))
    # YAML forbids tabs. They are unambiguous between words, and where no line starts with spaces.
    if not re.search(r"(?m)^ +[^ #]", text):
        text = re.sub(r"(?m)^\t+", lambda tabs: "  " * len(tabs[0]), text)
    text = re.sub(r"(?<=[:,-])\t+|(?<!\t)\t+(?=#)", " ", text)
    with yaml_errors(path):
        _require_limits(text.replace("\t", " "))
    return text


def read_yaml_document(path: Path) -> Any:
    """Return the first document that is not empty. All scalars stay text, even `no` and `007`."""
    return parse_yaml(read_yaml_text(path), path)


def parse_yaml(text: str, source: object) -> Any:
    with yaml_errors(source):
        _require_limits(text := text.replace("\t", " "))
        return next(filter(None, yaml.load_all(text, yaml.BaseLoader)), None)


@contextlib.contextmanager
def yaml_errors(source: object) -> Iterator[None]:
    try:
        yield
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        remedy = error.note or YAML_REMEDY
        raise ConfigError(f"{source}, line {line}: {error.problem}.", remedy) from None
    except yaml.YAMLError as error:
        raise ConfigError(f"{source}: {str(error).splitlines()[0]}.", YAML_REMEDY) from None


def _require_limits(text: str) -> None:
    """Measure what the aliases would expand to, without expanding them."""
    anchors: dict[str | None, tuple[int, int]] = {}
    # For each collection that is open: its anchor, the values before it, and its deepest level.
    stack: list[tuple[str | None, int, int]] = []
    count = repeated = 0
    for event in yaml.parse(text, yaml.BaseLoader):
        depth = len(stack)
        if isinstance(event, yaml.ScalarEvent):
            anchors[event.anchor] = size, _ = 1 + len(event.value) // 100, 0
            count += size
        elif isinstance(event, yaml.AliasEvent):
            size, height = anchors.get(event.anchor, (1, 0))
            count, repeated, depth = count + size, repeated + size, depth + height
        elif isinstance(event, yaml.CollectionStartEvent):
            # An alias inside its own anchor would repeat without end.
            anchors[event.anchor] = MAX_REPEATED + 1, 0
            stack.append((event.anchor, count, depth := depth + 1))
            count += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before, depth = stack.pop()
            anchors[anchor] = count - before, depth - len(stack)
        if stack:
            stack[-1] = *stack[-1][:2], max(stack[-1][2], depth)
        if depth > MAX_DEPTH or repeated > MAX_REPEATED:
            problem = f"it is nested more than {MAX_DEPTH} levels deep"
            if repeated > MAX_REPEATED:
                problem = f"its aliases repeat more than {MAX_REPEATED:,} values"
            mark: Any = event.start_mark
            raise yaml.MarkedYAMLError(None, None, problem, mark, "Write the values out plainly.")


def escape(text: str) -> str:
    """Keep OmegaConf from taking `${...}` for an interpolation."""
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", text)


def to_yaml(settings: Mapping[str, Any]) -> str:
    """Paths become absolute, so that the file means the same from any folder."""
    return yaml.dump(_plain(settings), Dumper=_Dumper, allow_unicode=True, sort_keys=False)


class _Dumper(yaml.SafeDumper):
    def write_double_quoted(self, text: str, split: bool = True) -> None:
        self.allow_unicode = "\xa0" not in text
        super().write_double_quoted(text, split)
        self.allow_unicode = True

    def choose_scalar_style(self) -> str:
        """Escape a no-break space, which the reader may take for a plain one."""
        event: Any = self.event
        return '"' if "\xa0" in event.value else str(super().choose_scalar_style())


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, int | float):
        return value
    return escape(portable(value) if isinstance(value, str | Path) else str(value))
