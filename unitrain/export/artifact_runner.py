"""Running a file that has just been written, in a process that has seen nothing else of it."""

import functools
import statistics
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from unitrain.backend import Exported, load_backend
from unitrain.export.process import ExportProcess
from unitrain.inference import ExportMetadata, LoadedModel, RuntimeConfig, load_artifact
from unitrain.inference.formats import format_of
from unitrain.ops.spec import Array

_WARM_UP_CALLS, _TIMED_CALLS = 3, 20


class ArtifactRunner(ExportProcess):
    def __init__(self, runtime: RuntimeConfig) -> None:
        super().__init__("Running the exported model")
        self._runtime = runtime

    def load(self, path: Path) -> LoadedModel:
        metadata = self.call(_metadata, path, self._runtime)
        return LoadedModel(metadata, lambda inputs: self.call(_run, path, self._runtime, inputs))

    def load_with_defaults(self, path: Path) -> LoadedModel | None:
        """Return it as the vendor's runtime runs it by default, if we run it otherwise."""
        if not self.call(_has_defaults, path):
            return None
        return LoadedModel(self.load(path).card, lambda x: self.call(_run_with_defaults, path, x))

    def latency(self, path: Path, inputs: Mapping[str, Array]) -> float:
        """Return the median seconds of a call, timed where no pipe is in the way."""
        return self.call(_latency, path, self._runtime, inputs)


@functools.cache
def _loaded(path: Path, runtime: RuntimeConfig) -> LoadedModel:
    return load_artifact(path, runtime=runtime)


def _metadata(path: Path, runtime: RuntimeConfig) -> ExportMetadata:
    return _loaded(path, runtime).card


def _run(path: Path, runtime: RuntimeConfig, inputs: Mapping[str, Array]) -> Sequence[Array]:
    return _loaded(path, runtime).run(inputs)


@functools.cache
def _with_defaults(path: Path) -> Exported | None:
    format_ = format_of(path)
    backend = format_ and format_.backend
    return load_backend(backend).load_export_with_defaults(path) if backend else None


def _has_defaults(path: Path) -> bool:
    return _with_defaults(path) is not None


def _run_with_defaults(path: Path, inputs: Mapping[str, Array]) -> Sequence[Array]:
    exported = _with_defaults(path)
    assert exported is not None
    return exported.run(inputs)


def _latency(path: Path, runtime: RuntimeConfig, inputs: Mapping[str, Array]) -> float:
    model, seconds = _loaded(path, runtime), []
    for _ in range(_WARM_UP_CALLS + _TIMED_CALLS):
        start = time.perf_counter()
        model(**inputs)
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds[_WARM_UP_CALLS:])
