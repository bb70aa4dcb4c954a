"""Opening an exported folder as the users of transformers and peft would."""

import importlib.util
import json
from pathlib import Path
from typing import Any

import torch
import transformers

from unitrain.errors import BackendError
from unitrain.models.formats.peft_folder import CONFIG_FILE, LAST_LAYERS
from unitrain_torch.hub.checks import building, require_no_faults
from unitrain_torch.hub.transformers_loading import quiet, require_loaded
from unitrain_torch.hub.transformers_text import with_padding_id


def open_folder(source: str) -> Any:
    with building("transformers", source), quiet():
        config = transformers.AutoConfig.from_pretrained(source, trust_remote_code=False)
        kind = getattr(transformers, config.architectures[0])
        model, report = kind.from_pretrained(source, dtype=torch.float32, output_loading_info=True)
    require_loaded(report, (), True, True, source)
    return model


def open_with_adapters(folder: Path) -> Any:
    """Load the base model that the folder names, as its task needs it, and then the adapters."""
    if importlib.util.find_spec("peft") is None:
        raise BackendError(f"Opening {folder} needs peft.", "Run pip install peft.")
    import peft

    with building("peft", str(folder)), quiet():
        settings = json.loads((folder / CONFIG_FILE).read_bytes())
        base, task = settings["base_model_name_or_path"], settings.get("task_type")
        saved = peft.load_peft_weights(str(folder), device="cpu")
        model = peft.PeftModel.from_pretrained(_base_model(base, task, saved), str(folder))
        loaded = peft.get_peft_model_state_dict(model, save_embedding_layers=False)
    # peft itself passes over a tensor that fits nowhere, and only warns of a missing one.
    faults = {"missing": loaded.keys() - saved.keys(), "extra": saved.keys() - loaded.keys()}
    require_no_faults(faults, str(folder))
    return model.eval()


def _base_model(base: str, task: str | None, saved: dict[str, Any]) -> Any:
    config = transformers.AutoConfig.from_pretrained(base, trust_remote_code=False)
    kind: Any = transformers.AutoModelForCausalLM
    if task != "CAUSAL_LM":
        text = task == "SEQ_CLS" and hasattr(config, "vocab_size")
        kind = transformers.AutoModelForSequenceClassification
        kind = kind if text else transformers.AutoModelForImageClassification
        counts = [len(x) for name, x in saved.items() if name.endswith(LAST_LAYERS)]
        config.num_labels = next(iter(counts), config.num_labels)
        config = with_padding_id(config) if text else config
    return kind.from_pretrained(
        base,
        config=config,
        dtype=torch.float32,
        ignore_mismatched_sizes=True,
        trust_remote_code=False,
    )
