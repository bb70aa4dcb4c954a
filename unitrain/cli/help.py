"""`--help`, written from the schemas and the shipped config files."""

import importlib.resources
import json
import textwrap
import typing
from collections.abc import Iterator
from typing import Any, Literal

from unitrain.cli.commands import COMMANDS
from unitrain.config.fields import Key, alternatives, keys_of
from unitrain.config.schema import GROUPS, VARIANTS, Config

FLAGS = {
    "--cfg job": "Print the settings as they would be used, and stop.",
    "-c FILE, --config FILE": "Translate a config of PaddleClas, MindCV or the model zoo, or "
    "start from one of our own. MindCV's --KEY VALUE flags then apply: see docs/migrating.md.",
    "-o KEY=VALUE": "Override a key of a PaddleClas file, such as Global.epochs.",
    "--config-dir DIR": "Look for YAML files in DIR before the shipped ones.",
    "--config-name NAME": "Start from NAME.yaml instead of config.yaml.",
    "--multirun": "Run every combination of values written as key=a,b, each in its own folder.",
    "--KEY=VALUE": "The same as KEY=VALUE, for platforms that pass only flags.",
    "--data_url, --config_path, ...": "ModelArts' and the model zoo's: see docs/modelarts.md.",
    "--version": "Print the version.",
}
_COLUMN, _WIDTH = 34, 100


def help_text() -> str:
    lines = ["usage: unitrain [COMMAND] [key=value ...] [FLAG ...]"]
    for title, rows in _sections():
        lines += ["", title]
        for term, text in rows:
            head = f"  {term}  ".ljust(_COLUMN)
            if len(head) > _COLUMN:
                lines.append(head.rstrip())
                head = " " * _COLUMN
            lines += textwrap.wrap(
                text, _WIDTH, initial_indent=head, subsequent_indent=" " * _COLUMN
            )
    return "\n".join(lines)


def _sections() -> Iterator[tuple[str, list[tuple[str, str]]]]:
    yield "Commands", [(name, command.summary) for name, command in COMMANDS.items()]
    yield "Flags", list(FLAGS.items())
    groups = [(f"{group}=NAME", ", ".join(shipped(group))) for group in ("experiment", *GROUPS)]
    yield "Groups (a choice sets several keys; --cfg job shows which)", groups
    sections: dict[str, list[tuple[str, str]]] = {}
    for name, key in keys_of(Config).items():
        title = name.split(".")[0] if "." in name else "Settings, with their defaults"
        sections.setdefault(title, []).append((f"{name}={shown(key.default)}", explained(key)))
    yield from sections.items()
    for section, variants in VARIANTS.items():
        yield f"{section} (default: {next(iter(variants))})", list(_variant_rows(section))


def _variant_rows(section: str) -> Iterator[tuple[str, str]]:
    """List each key once for each meaning, with the variants that share a default."""
    variants = VARIANTS[section]
    meanings: dict[tuple[str, str], dict[str, list[str]]] = {}
    for variant, schema in variants.items():
        for name, key in keys_of(schema, f"{section}.").items():
            defaults = meanings.setdefault((name, key.doc), {})
            defaults.setdefault(shown(key.default), []).append(variant)
    for (name, doc), defaults in sorted(meanings.items()):
        if list(defaults.values()) == [list(variants)]:
            yield f"{name}={next(iter(defaults))}", doc
        else:
            each = "; ".join(f"{value} for {', '.join(users)}" for value, users in defaults.items())
            yield name, f"{doc} Default: {each}."


def explained(key: Key) -> str:
    literals = (hint for hint in alternatives(key.hint) if typing.get_origin(hint) is Literal)
    choices = [choice for hint in literals for choice in typing.get_args(hint)]
    unmentioned = any(choice not in key.doc for choice in choices)
    return f"{key.doc} Choices: {', '.join(choices)}." if unmentioned else key.doc


def shown(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))


def shipped(group: str) -> list[str]:
    folder = importlib.resources.files("unitrain_conf") / group
    return sorted(file.name.removesuffix(".yaml") for file in folder.iterdir())
