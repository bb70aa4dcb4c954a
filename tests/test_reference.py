"""The reference: every public name has a docstring, and the site builds."""

import ast
import functools
import html
import importlib
import inspect
import itertools
import pkgutil
import re
import subprocess
import sys
from pathlib import Path

import pytest

from unitrain.config.fields import all_keys

ROOT = Path(__file__).parents[1]
# What the pages ask for: a module, or one name. Each with its page.
ENTRIES = {
    entry: page.stem
    for page in (ROOT / "docs/reference").glob("*.md")
    for entry in re.findall(r"^::: (\S+)", page.read_text(encoding="utf-8"), re.MULTILINE)
}
METHODS = (property, classmethod, staticmethod, functools.cached_property)


def public_names():
    """Yield the page, the module and the name of each entry."""
    for entry, page in ENTRIES.items():
        found = pkgutil.resolve_name(entry)
        if not inspect.ismodule(found):
            module, name = entry.rsplit(".", 1)
            yield page, importlib.import_module(module), name
            continue
        own = [n for n, x in vars(found).items() if callable(x) and x.__module__ == entry]
        for name in getattr(found, "__all__", own):
            if not name.startswith("_"):
                yield page, found, name


def has_string_below(module, name):
    """Python drops the docstring of a constant or a type alias, so follow it in the source."""
    tree = ast.parse(inspect.getsource(module))
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and name in [each.name for each in node.names]:
            return has_string_below(importlib.import_module(node.module), name)
    return any(
        re.match(rf"{name}\b", ast.unparse(node)) and isinstance(below, ast.Expr)
        for node, below in itertools.pairwise(tree.body)
    )


def undocumented(module, name):
    value = getattr(module, name)
    is_ours = getattr(value, "__module__", "").startswith("unitrain")
    if not is_ours and not inspect.ismodule(value):
        return [] if has_string_below(module, name) else [name]
    # Dataclasses and named tuples without a docstring get their signature as one.
    if not value.__doc__ or value.__doc__.startswith(f"{value.__name__}("):
        return [name]
    bases = [base for base in getattr(value, "__mro__", ()) if "unitrain" in base.__module__]
    return [
        f"{name}.{attribute}"
        for base in bases
        for attribute, member in vars(base).items()
        if not attribute.startswith("_")
        and (inspect.isfunction(member) or isinstance(member, METHODS))
        and not inspect.getdoc(getattr(base, attribute))
    ]


def test_every_public_name_has_a_docstring():
    names = [(module, name) for _, module, name in public_names()]
    assert len(names) > 400
    assert [missing for each in names for missing in undocumented(*each)] == []


def test_every_package_that_exports_names_is_in_the_reference():
    inits = (ROOT / "unitrain").rglob("__init__.py")
    exporting = {
        ".".join(file.parent.relative_to(ROOT).parts)
        for file in inits
        if "__all__" in file.read_text(encoding="utf-8")
    }
    # Its one public name is `interop.torch_op`.
    assert exporting - set(ENTRIES) == {"unitrain.interop.imported.converters"}


@pytest.mark.slow
def test_the_site_builds_without_a_framework_and_holds_every_name_and_setting(tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "mkdocs", "build", "-d", tmp_path]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    imports, log = [], []
    for line in done.stderr.splitlines():
        (imports if line.startswith("import time:") else log).append(line)
    assert done.returncode == 0, "\n".join(log)
    imported = {line.rpartition("|")[2].strip().split(".")[0] for line in imports}
    assert "mkdocstrings" in imported
    assert not imported & {"mindspore", "paddle", "torch"}

    @functools.cache
    def source(page):
        return (tmp_path / f"docs/reference/{page}.html").read_text(encoding="utf-8")

    def text(page):
        return "".join(html.unescape(re.sub(r"<[^>]*>", "", source(page))).split())

    assert [
        f"{module.__name__}.{name}"
        for page, module, name in public_names()
        if f'id="{module.__name__}.{name}"' not in source(page)
        and not inspect.ismodule(getattr(module, name))
    ] == []
    assert [key for key in all_keys() if f">{key}</code>" not in source("settings")] == []
    for page, expected in [
        ("ops", "erf(x: Tensor) -> Tensor Return the Gauss error function."),
        ("nn", "BatchNorm2d(num_features: int, eps: float = 1e-05,"),
        ("nn", "CrossEntropyLoss(weight: ArrayLike | None = None, *, reduction:"),
        ("train", "batch_size: int = 64,"),
        ("settings", "train.accumulate int 1 Gradient accumulation:"),
        ("settings", "data=text data.batch_size=32, optimizer.name=adamw,"),
    ]:
        assert "".join(expected.split()) in text(page)
    assert "pip install" in (tmp_path / "index.html").read_text(encoding="utf-8")
