"""An MkDocs hook that writes the commands and the settings, from what `--help` is written from."""

import functools
import inspect
import re
import typing
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal

from mkdocs.structure.pages import Page

from unitrain.cli.commands import COMMANDS
from unitrain.cli.help import FLAGS, explained, shipped, shown
from unitrain.config.fields import Key, alternatives, keys_of
from unitrain.config.loading import load_config, to_settings
from unitrain.config.schema import GROUPS, VARIANTS, Config
from unitrain.engine.recipe import flatten


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    writers = {"docs/reference/commands.md": _commands, "docs/reference/settings.md": _settings}
    writer = writers.get(page.file.src_uri)
    return "\n\n".join([markdown, *writer()]) if writer else markdown


def _commands() -> Iterator[str]:
    rows = (
        (f"`{name}`{{#{name}}}", _text(command.summary), _codes(command.actions))
        for name, command in COMMANDS.items()
    )
    yield _table(("Command", "Meaning", "Subcommands"), rows)
    yield "## Flags"
    yield _table(("Flag", "Meaning"), ((f"`{flag}`", _text(doc)) for flag, doc in FLAGS.items()))


def _settings() -> Iterator[str]:
    # The theme would break a key in the middle of a word.
    yield "<style>td code[id] { white-space: nowrap }</style>"
    sections: dict[str, dict[str, Key]] = {}
    for name, key in keys_of(Config).items():
        sections.setdefault(name.split(".")[0] if "." in name else "Top level", {})[name] = key
    for title, keys in sections.items():
        yield from (f"## {title}", _keys(keys))
    for section, variants in VARIANTS.items():
        yield from (f"## {section}", f"The default is `{section}={next(iter(variants))}`.")
        for name, schema in variants.items():
            yield f"### `{section}={name}` {{#{section}-{name}}}"
            yield (inspect.getdoc(schema) or "").partition("\n\n")[0]
            yield _keys(keys_of(schema, f"{section}."), anchor=f"-{name}")
    yield "## Groups"
    yield "A group's option sets `GROUP.name` and the keys below. A key that you give wins over it."
    for group in (*GROUPS, "experiment"):
        yield f"### `{group}=` {{#{group}-group}}"
        yield f"The options are {_codes(shipped(group))}."
        words = (f"{group}={name}" for name in shipped(group))
        if rows := [(f"`{word}`", sets) for word in words if (sets := _changes(word))]:
            yield _table(("Option", "Also sets"), rows)


def _keys(keys: Mapping[str, Key], anchor: str = "") -> str:
    rows = (
        (
            f"`{name}`{{#{name if '.' in name else f'{name}-key'}{anchor}}}",
            _type(key.hint),
            f"""`{shown(key.default) or '""'}`""",
            _text(explained(key)),
        )
        for name, key in keys.items()
    )
    return _table(("Key", "Type", "Default", "Meaning"), rows)


def _type(hint: Any) -> str:
    """Name a type as one writes its values. The meaning lists choices, and the default a null."""
    if len(choices := alternatives(hint)) > 1:
        return " or ".join(_type(each) for each in choices if each is not type(None))
    origin, items = typing.get_origin(hint), typing.get_args(hint)
    if origin is Literal:
        return "choice"
    if origin is tuple:
        return f"[{', '.join('...' if item is ... else _type(item) for item in items)}]"
    return "mapping" if origin is dict else str(hint.__name__).lower()


@functools.cache
def _values(*words: str) -> dict[str, Any]:
    return flatten(to_settings(load_config(words).config))


def _changes(word: str) -> str:
    """Load the option, so that the defaults which its task brings are listed too."""
    values = _values(word)
    names = {f"{section}.name": _values()[f"{section}.name"] for section in VARIANTS}
    # An optimizer's and a schedule's own defaults are in their tables.
    defaults = _values(*(f"{section}={values[f'{section}.name']}" for section in VARIANTS)) | names
    own_name = f"{word.partition('=')[0]}.name"
    changed = (key for key in values if key != own_name and values[key] != defaults.get(key))
    return _codes(f"{key}={shown(values[key])}" for key in changed)


def _codes(words: Iterable[str]) -> str:
    return ", ".join(f"`{word}`" for word in words)


def _text(plain: str) -> str:
    """Help texts are no Markdown, but for their backticks."""
    return re.sub(r"`.*?`|([*_|\[\]{}<])", lambda m: f"&#{ord(m[1])};" if m[1] else m[0], plain)


def _table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (head, ["---"] * len(head), *rows))
