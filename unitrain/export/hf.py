"""`export.format=hf` and `peft`: a folder is written aside, opened by its library and compared."""

import dataclasses
import logging
import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from unitrain.errors import ConfigError
from unitrain.export import check
from unitrain.export.config import PEFT, ExportConfig
from unitrain.export.deployable import Deployable
from unitrain.export.hf_folder import WholeState, folder_for, write_tokenizer
from unitrain.export.process import ExportProcess
from unitrain.export.report import ExportReport
from unitrain.export.samples import ExportData, check_batch
from unitrain.export.target import drafting
from unitrain.graph.frozen import FrozenModel
from unitrain.inference import LoadedModel
from unitrain.inference.formats import format_of
from unitrain.models.adapters import split_adapters
from unitrain.models.formats.hub import WEIGHTS_FILE
from unitrain.models.formats.model_configs import CONFIG_FILE, library_of
from unitrain.models.formats.peft_folder import CONFIG_FILE as ADAPTER_CONFIG
from unitrain.models.formats.peft_folder import EXPORT_NOTES, write_peft
from unitrain.models.formats.peft_folder import WEIGHTS_FILE as ADAPTER_WEIGHTS
from unitrain.models.import_info import ImportInfo
from unitrain.models.libraries import LibraryName, load_library, missing_packages
from unitrain.models.text.families import is_text_model, kind_of
from unitrain.ops.spec import Array
from unitrain.utils.tensor_files import read_metadata

log = logging.getLogger(__name__)

_PEFT_TASKS = {"classifier": "SEQ_CLS", "causal": "CAUSAL_LM"}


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
    _require_no_other_model(path, config, whole)
    if config.format == PEFT:
        write, obstacle = _adapter_folder(whole, task)
        library: LibraryName | None = "transformers"
    else:
        folder = folder_for(whole, task, next(iter(model.graph.inputs.values())).spec.shape[1:])
        write, obstacle, library = folder.write, "", library_of(folder.config)
    if list(model.graph.outputs) != ["logits"]:
        raise ConfigError(
            f"export.format={config.format} is checked by its logits, and this model returns "
            f"{', '.join(model.graph.outputs)}.",
            "In a script, call trainer.model.to_torch().save_pretrained(folder).",
        )
    assert library is not None
    if missing := missing_packages(library, *[PEFT] * (config.format == PEFT)):
        obstacle = (
            f"the check needs {', '.join(missing)}. Install what is missing, and export again."
        )
    if obstacle:
        with drafting(path) as (draft, _):
            write(draft)
        log.warning("%s is written, but it has not been compared with the checkpoint.", path)
        return ExportReport(path, math.nan, "nothing", (), unchecked=obstacle)

    source = Deployable(model, task, config, {})
    sizes = check.batch_sizes(source)
    samples, checked_on = check_batch(data, model.graph, task, sum(sizes))
    batches = check.check_batches(source, samples)
    with drafting(path) as (draft, _), ExportProcess(f"Opening it with {library}") as process:
        write(draft)
        opened = LoadedModel(source.metadata, lambda x: process.call(_run, library, draft, x))
        difference = check.largest_difference(opened, batches)
    return ExportReport(path, difference, checked_on, sizes)


def _adapter_folder(
    whole: WholeState, task: Mapping[str, Any]
) -> tuple[Callable[[Path], None], str]:
    """Return what writes it, and why it cannot be checked, if it cannot."""
    state, adapters = split_adapters(whole.arrays, whole.model_metadata)
    if adapters is None:
        raise ConfigError(
            "export.format=peft writes LoRA adapters, and the model has none.",
            "Use export.format=hf, or train with model.lora.rank=.",
        )
    if adapters.base_change == "trained":
        raise ConfigError(
            "The adapters were trained on weights that come from another run, or that have other "
            "adapters merged in. They do not fit the original model.",
            "Use export.format=hf. Or export those weights as hf, and train on that folder.",
        )
    if adapters.base and len(sources := _sources(whole)) == 1:
        adapters = dataclasses.replace(adapters, base=sources.pop())
    config = (ImportInfo.of(whole.model_metadata) or ImportInfo()).config or {}
    task_type = _PEFT_TASKS[kind_of(config)] if is_text_model(config) else None

    def write(folder: Path) -> None:
        write_peft(folder, adapters, state, task_type, task.get("classes") or ())
        write_tokenizer(folder, task.get("tokenizer"))

    if adapters.base_change == "rounded":
        return write, "the run rounded its base model to bfloat16, so peft's results will differ."
    return write, "" if adapters.base else "its base model is no text model's folder or hub id."


def _require_plain_folder(path: Path, config: ExportConfig) -> None:
    if config != ExportConfig(config.format):
        raise ConfigError(
            "The library builds the model, so export.format is the one export.* key for "
            f"{config.format}.",
            "Leave the others out, or use export.format=onnx.",
        )
    named = format_of(path)
    if path.is_file() or path.suffix == ".safetensors" or (named and named.suffix):
        raise ConfigError(f"{path} is no name for {config.format}.", "Name a folder.")


def _require_no_other_model(path: Path, config: ExportConfig, whole: WholeState) -> None:
    """Only an earlier export of the same format is replaced, and never the model's own base."""
    own = ADAPTER_WEIGHTS if config.format == PEFT else WEIGHTS_FILE
    is_export = EXPORT_NOTES.items() <= read_metadata(path / own).items()
    holds_model = any((path / name).exists() for name in (CONFIG_FILE, ADAPTER_CONFIG, own))
    is_base = any(Path(source).resolve() == path.resolve() for source in _sources(whole))
    if is_base or (holds_model and not is_export):
        held = "the weights that this model is read from" if is_base else "another model"
        raise ConfigError(f"{path} holds {held}.", "Name a new folder with output=.")


def _sources(whole: WholeState) -> set[str]:
    """Return where the pretrained tensors are now, which need not be where the run found them."""
    found = (getattr(tensor, "provenance", None) for tensor in whole.arrays.values())
    return {provenance.source for provenance in found if provenance}


def _run(library: LibraryName, folder: Path, inputs: Mapping[str, Array]) -> Sequence[Array]:
    return [load_library(library, str(folder)).logits(folder, inputs)]
