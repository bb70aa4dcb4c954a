"""Each stage of an export runs in its own process: `python -m unitrain.export STAGE FILE`.

A converter may abort, MindSpore cannot be loaded after Paddle, and a file that loads in a fresh
process owes nothing to the one that wrote it. The other files of the job lie beside FILE.
"""

import json
import subprocess
import sys
from pathlib import Path
from typing import Literal

from safetensors.numpy import load_file, save_file

from unitrain.backend import Backend, load_backend, providers
from unitrain.errors import ExportError, UnitrainError
from unitrain.graph.ir import Graph
from unitrain.ops.spec import Array

Stage = Literal["write", "run"]


def native_formats() -> dict[str, str]:
    """Return the name of the backend for each format that one of them writes."""
    return {p.export_format: name for name, p in providers().items() if p.export_format}


def write_in_subprocess(path: Path, graph: Graph, weights: dict[str, Array]) -> None:
    document, constants = graph.to_json()
    path.with_name("graph.json").write_text(json.dumps(document))
    save_file(constants, path.with_name("constants"))
    save_file(weights, path.with_name("weights"))
    _launch("write", path)


def run_in_subprocess(path: Path, batches: list[list[Array]]) -> list[list[Array]]:
    """Return the file's outputs for each batch of inputs."""
    _save_batches(path.with_name("inputs"), batches)
    _launch("run", path)
    return _load_batches(path.with_name("outputs"))


def _launch(stage: Stage, path: Path) -> None:
    command = [sys.executable, "-m", "unitrain.export", stage, str(path)]
    result = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if result.returncode:
        lines = [line for line in result.stderr.splitlines() if line.strip()][-6:]
        action = "Converting to" if stage == "write" else "Running the exported"
        raise ExportError(
            "\n  ".join(
                [f"{action} {path.suffix} failed (exit code {result.returncode}).", *lines]
            ),
            "No file was written. Try another export.format.",
        )


def _save_batches(path: Path, batches: list[list[Array]]) -> None:
    arrays = {f"{i}.{j}": x.copy() for i, batch in enumerate(batches) for j, x in enumerate(batch)}
    save_file(arrays, path)


def _load_batches(path: Path) -> list[list[Array]]:
    batches: dict[int, dict[int, Array]] = {}
    for key, array in load_file(path).items():
        batch, position = map(int, key.split("."))
        batches.setdefault(batch, {})[position] = array
    return [[x for _, x in sorted(batch.items())] for _, batch in sorted(batches.items())]


def _backend_for(path: Path) -> Backend:
    return load_backend(native_formats()[path.suffix[1:]])


def _write(path: Path) -> None:
    document = json.loads(path.with_name("graph.json").read_text())
    graph = Graph.from_json(document, load_file(path.with_name("constants")))
    _backend_for(path).export(graph, load_file(path.with_name("weights")), path)


def _run(path: Path) -> None:
    batches = _load_batches(path.with_name("inputs"))
    if path.suffix == ".onnx":
        import onnxruntime

        session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
        names = [entry.name for entry in session.get_inputs()]
        outputs = [session.run(None, dict(zip(names, batch, strict=True))) for batch in batches]
    else:
        outputs = [_backend_for(path).run_export(path, batch) for batch in batches]
    _save_batches(path.with_name("outputs"), outputs)


def serve(stage: str, file: str) -> None:
    try:
        {"write": _write, "run": _run}[stage](Path(file))
    except UnitrainError as error:
        sys.exit(str(error))
