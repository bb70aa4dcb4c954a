"""The file through which one side hands its inputs and results to the other.

It is a zip of JSON and NumPy arrays, written and read one array at a time, and never unpickled.
"""

from __future__ import annotations

import contextlib
import json
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import numpy as np

from unitrain.errors import CheckpointError
from unitrain.files import writing
from unitrain.ops.spec import Array
from unitrain.parity.readings import Observation, Place, Reading
from unitrain.parity.sketch import Sketch

FORMAT = 1
# Unlike np.load and np.save, it streams. It has no type annotations.
_npy: Any = np.lib.format
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, LookupError, TypeError, ValueError)


class Recording:
    def __init__(self, path: Path, mode: Literal["r", "w", "a"] = "r") -> None:
        self.path = path
        with self.reading() if mode == "r" else writing(path):
            self._zip = zipfile.ZipFile(path, mode)
        if mode == "w":
            self.put_document("format", FORMAT)
        elif (version := self.document("format")) != FORMAT:
            self._zip.close()
            raise CheckpointError(
                f"{path} has format {version}; this unitrain reads {FORMAT}.", "Upgrade unitrain."
            )

    def __enter__(self) -> Recording:
        return self

    def __exit__(self, *_: object) -> None:
        with writing(self.path):
            self._zip.close()

    def __getitem__(self, name: str) -> Array:
        with self.reading(), self._zip.open(f"{name}.npy") as file:
            return np.asarray(_npy.read_array(file, allow_pickle=False))

    def __setitem__(self, name: str, array: Array) -> None:
        with writing(self.path), self._zip.open(f"{name}.npy", "w", force_zip64=True) as file:
            _npy.write_array(file, array, allow_pickle=False)

    def document(self, name: str) -> Any:
        with self.reading():
            return json.loads(self._zip.read(f"{name}.json"))

    def put_document(self, name: str, document: Any) -> None:
        with writing(self.path):
            self._zip.writestr(f"{name}.json", json.dumps(document), zipfile.ZIP_DEFLATED)

    @contextlib.contextmanager
    def reading(self) -> Iterator[None]:
        """Turn whatever a damaged file causes into an error with a remedy."""
        try:
            yield
        except (OSError, *_DAMAGE) as error:
            raise CheckpointError(
                f"{self.path} cannot be read as a recording: {error}.",
                "Copy it again, whole, or write a new one with compare.record=FILE.",
            ) from error

    def put_observation(self, observation: Observation) -> None:
        readings = observation.readings
        self["sketches"] = np.concatenate([each.sketch.values for each in readings.values()])
        rows = [
            [place, each.sketch.values.size, each.sketch.pattern, each.magnitude, each.noise]
            for place, each in readings.items()
        ]
        self.put_document("observation", {**vars(observation), "readings": rows})

    def observation(self) -> Observation:
        document, values, start = self.document("observation"), self["sketches"], 0
        with self.reading():
            readings = {}
            for place, size, pattern, magnitude, noise in document["readings"]:
                sketch = Sketch(values[start : (start := start + size)], pattern)
                readings[Place(*place)] = Reading(sketch, float(magnitude), float(noise))
            return Observation(**{**document, "readings": readings})
