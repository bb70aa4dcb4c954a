"""Fail if any file under unitrain/ imports a framework or a backend, at any depth."""

import ast
import sys
from collections.abc import Iterator
from pathlib import Path

FORBIDDEN = {"mindspore", "paddle", "unitrain_mindspore", "unitrain_paddle"}


def offences(folder: Path) -> Iterator[str]:
    for file in sorted(folder.rglob("*.py")):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                names = [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                names = [node.module or ""]
            else:
                continue
            for name in names:
                if name.split(".")[0] in FORBIDDEN:
                    yield f"{file}, line {node.lineno}: imports {name}; only backends/ may."


if __name__ == "__main__":
    sys.exit("\n".join(offences(Path(__file__).parents[1] / "unitrain")) or None)
