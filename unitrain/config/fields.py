"""Reading the schemas: their keys, types, defaults and docstrings."""

import ast
import dataclasses
import functools
import inspect
import itertools
import types
import typing
from collections.abc import Mapping
from typing import Any, NamedTuple

from unitrain.config.schema import VARIANTS, Config
from unitrain.tasks.registry import SETTINGS


class Key(NamedTuple):
    owner: type[Any]
    field: dataclasses.Field[Any]
    hint: Any

    @property
    def default(self) -> Any:
        factory = self.field.default_factory
        return self.field.default if factory is dataclasses.MISSING else factory()

    @property
    def doc(self) -> str:
        docs = (_docstrings(cls).get(self.field.name) for cls in self.owner.__mro__)
        return next(filter(None, docs), "")


def members(schema: type[Any]) -> dict[str, Key]:
    hints = typing.get_type_hints(schema)
    fields = (field for field in dataclasses.fields(schema) if not field.metadata.get("derived"))
    return {
        name: Key(schema, field, hint)
        for field in fields
        for name, hint in (
            SETTINGS.items() if field.name == "task_settings" else [(field.name, hints[field.name])]
        )
    }


def keys_of(schema: type[Any], prefix: str = "") -> dict[str, Key]:
    """Return the leaves of a schema by dotted key, without the sections that have variants."""
    keys: dict[str, Key] = {}
    for name, key in members(schema).items():
        if prefix + name in VARIANTS:
            continue
        if dataclasses.is_dataclass(key.hint):
            keys |= keys_of(typing.cast(type[Any], key.hint), f"{prefix}{name}.")
        else:
            keys[prefix + name] = key
    return keys


@functools.cache
def all_keys() -> Mapping[str, Key]:
    keys = keys_of(Config)
    for section, variants in VARIANTS.items():
        for schema in variants.values():
            keys |= keys_of(schema, f"{section}.")
    return keys


def key_of(word: str) -> str:
    """Return the key of a `key=value` word."""
    # Hydra's habit of + for a key that no file has set is harmless here.
    return word.partition("=")[0].lstrip("+")


def alternatives(hint: Any) -> tuple[Any, ...]:
    is_union = typing.get_origin(hint) in (typing.Union, types.UnionType)
    return typing.get_args(hint) if is_union else (hint,)


@functools.cache
def _docstrings(cls: type[Any]) -> dict[str, str]:
    """Python drops the string below a field, so it is read from the source."""
    if not dataclasses.is_dataclass(cls):
        return {}
    (definition,) = ast.parse(inspect.getsource(cls)).body
    assert isinstance(definition, ast.ClassDef)
    return {
        ast.unparse(field.target): " ".join(str(below.value.value).split())
        for field, below in itertools.pairwise(definition.body)
        if isinstance(field, ast.AnnAssign)
        and isinstance(below, ast.Expr)
        and isinstance(below.value, ast.Constant)
    }
