"""Writing a .ms file, by driving MindSpore Lite's `converter_lite` over our ONNX."""

import configparser
import dataclasses
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from unitrain.data import Batch
from unitrain.errors import ConfigError, ExportError
from unitrain.export.config import ExportConfig
from unitrain.export.deployable import Deployable
from unitrain.export.full_disk import blaming_full_disk
from unitrain.export.process import failure
from unitrain.export.writers import OnnxWriter, Writer
from unitrain.inference import ExportMetadata, RuntimeConfig
from unitrain.inference.lite_runtime import DOWNLOAD_PAGE, require_lite_runtime
from unitrain.inference.sidecar import write_sidecar
from unitrain.utils.processes import PATIENCE_SECONDS, ProcessDiedError

# Lite 2.0 has no LayerNormalization, which opset 17 would bring.
_DEFAULT_OPSET = 13
_ACTION = "converter_lite"


class LiteWriter(Writer):
    # Only its batch axis is resized when it runs.
    has_free_lengths = False

    def __init__(self, config: ExportConfig, runtime: RuntimeConfig) -> None:
        self._converter = _find_converter(config.lite.converter)
        # A file that cannot be run cannot be checked.
        require_lite_runtime(runtime.lite_python)
        self._onnx = OnnxWriter(config, _DEFAULT_OPSET)
        self._weights_only = config.lite.quantise == "weight"

    def write(self, source: Deployable, path: Path) -> None:
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            self._convert(source, Path(folder), path)

    def quantise(
        self, source: Deployable, float32: Path, path: Path, calibration: Iterable[Batch]
    ) -> None:
        with tempfile.TemporaryDirectory(dir=path.parent) as name:
            folder, settings = Path(name), configparser.ConfigParser()
            kind = "WEIGHT_QUANT" if self._weights_only else "FULL_QUANT"
            settings["common_quant_param"] = {"quant_type": kind, "bit_num": "8"}
            if not self._weights_only:
                settings["data_preprocess_param"] = _write_samples(
                    calibration, source.metadata, folder
                )
                settings["full_quant_param"] = {
                    "activation_quant_method": "MAX_MIN",
                    "bias_correction": "true",
                }
            with (folder / "quantise.cfg").open("w") as file:
                settings.write(file, space_around_delimiters=False)
            self._convert(source, folder, path, "--configFile=quantise.cfg")

    def _convert(self, source: Deployable, folder: Path, path: Path, *flags: str) -> None:
        """Work inside `folder`, since Lite splits paths at characters such as commas and colons."""
        self._onnx.write(source, folder / "model.onnx")
        flags = ("--fmk=ONNX", "--modelFile=model.onnx", "--outputFile=model", *flags)
        # The archive keeps the converter's libraries in tools/converter/lib.
        libraries = [str(self._converter.parents[1] / "lib"), os.environ.get("LD_LIBRARY_PATH")]
        try:
            done = subprocess.run(
                [self._converter, *flags, "--inputDataFormat=NHWC"],
                cwd=folder,
                env={**os.environ, "LD_LIBRARY_PATH": os.pathsep.join(filter(None, libraries))},
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                encoding="utf-8",
                errors="replace",
                timeout=PATIENCE_SECONDS,
                check=False,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise ExportError(
                f"{_ACTION} failed: {error}.", "No file was written. Check export.lite.converter."
            ) from error
        if done.returncode or not (folder / "model.ms").exists():
            with blaming_full_disk(folder):
                raise failure(_ACTION, ProcessDiedError(done.returncode, done.stdout))
        (folder / "model.ms").replace(path)
        # The converter leaves the file readable by its owner alone.
        path.chmod(0o644)
        inputs = tuple(port.channels_last() for port in source.metadata.inputs)
        write_sidecar(path, dataclasses.replace(source.metadata, inputs=inputs).to_json(), [path])


def _find_converter(given: Path | None) -> Path:
    found = shutil.which(given or "converter_lite")
    if found is None:
        raise ConfigError(
            f"{given} is no program." if given else "There is no converter_lite on PATH.",
            f"Unpack the device-side archive from {DOWNLOAD_PAGE}, and set export.lite.converter "
            "to its tools/converter/converter/converter_lite.",
        )
    return Path(found).resolve()


def _write_samples(
    samples: Iterable[Batch], metadata: ExportMetadata, folder: Path
) -> dict[str, str]:
    """Write raw tensors and not images, so that Lite's own preprocessing has no say."""
    count = 0
    for count, sample in enumerate(samples, start=1):
        for port in metadata.inputs:
            tensor = np.repeat(sample[port.name], metadata.fixed_batch or 1, axis=0)
            (folder / port.name).mkdir(exist_ok=True)
            port.channels_last().arranged(tensor).tofile(folder / port.name / f"{count}.bin")
    return {
        "calibrate_path": ",".join(f"{port.name}:{port.name}" for port in metadata.inputs),
        "calibrate_size": str(count),
        "input_type": "BIN",
    }
