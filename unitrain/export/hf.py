"""`export.format=hf`: the folder is written aside, opened by its library, compared and moved."""

import logging
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from unitrain.errors import ConfigError
from unitrain.export import check
from unitrain.export.config import HF, ExportConfig
from unitrain.export.deployable import Deployable
from unitrain.export.hf_folder import WholeState, folder_for
from unitrain.export.process import ExportProcess
from unitrain.export.report import ExportReport
from unitrain.export.samples import ExportData, check_batch
from unitrain.export.target import drafting
from unitrain.graph.frozen import FrozenModel
from unitrain.inference import LoadedModel
from unitrain.inference.formats import format_of
from unitrain.models.formats.model_configs import library_of
from unitrain.models.libraries import LibraryName, load_library, missing_packages
from unitrain.ops.spec import Array

log = logging.getLogger(__name__)


def export_hf(
    model: FrozenModel,
    whole: WholeState,
    path: Path,
    task: Mapping[str, Any],
    config: ExportConfig,
    data: ExportData | None,
) -> ExportReport:
    """Where the library is not installed, the folder is still written, and the report says so."""
    _require_plain_folder(path, config)
    folder = folder_for(whole, task, next(iter(model.graph.inputs.values())).spec.shape[1:])
    if list(model.graph.outputs) != ["logits"]:
        raise ConfigError(
            f"export.format=hf is checked by its logits, and this model returns "
            f"{', '.join(model.graph.outputs)}.",
            "In a script, call trainer.model.to_torch().save_pretrained(folder).",
        )
    library = library_of(folder.config)
    assert library is not None
    if missing := missing_packages(library):
        with drafting(path) as (draft, _):
            folder.write(draft)
        reason = f"that needs {' and '.join(missing)}. To check it, export where that is installed."
        log.warning("%s is written, but it has not been compared with the checkpoint.", path)
        return ExportReport(path, math.nan, "nothing", (), unchecked=reason)

    source = Deployable(model, task, config, {})
    sizes = check.batch_sizes(source)
    samples, checked_on = check_batch(data, model.graph, task, sum(sizes))
    batches = check.check_batches(source, samples)
    with drafting(path) as (draft, _), ExportProcess(f"Opening it with {library}") as process:
        folder.write(draft)
        opened = LoadedModel(source.metadata, lambda x: process.call(_run, library, draft, x))
        difference = check.largest_difference(opened, batches)
    return ExportReport(path, difference, checked_on, sizes)


def _require_plain_folder(path: Path, config: ExportConfig) -> None:
    if config != ExportConfig(HF):
        raise ConfigError(
            "The library builds the model, so export.format is the one export.* key for hf.",
            "Leave the others out, or use export.format=onnx.",
        )
    named = format_of(path)
    if path.is_file() or path.suffix == ".safetensors" or (named and named.suffix):
        raise ConfigError(f"{path} is no name for {HF}.", "Name a folder.")


def _run(library: LibraryName, folder: Path, inputs: Mapping[str, Array]) -> Sequence[Array]:
    return [load_library(library, str(folder)).logits(folder, inputs)]
