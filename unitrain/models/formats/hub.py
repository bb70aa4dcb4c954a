"""Models on the Hugging Face Hub."""

import logging
import re
from contextlib import suppress
from pathlib import Path

from unitrain.errors import CheckpointError
from unitrain.models.formats.model_configs import CONFIG_FILE, PROCESSOR_FILE

logger = logging.getLogger(__name__)

WEIGHTS_FILE = "model.safetensors"

_PREFIX = "hf://"
_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
_FILE_SUFFIXES = (".safetensors", ".ckpt", ".pdparams", ".pt", ".pth", ".bin", ".onnx", ".npz")


def hub_id(source: str) -> str | None:
    """Return `owner/name`, unless the source looks like a path, which may be a mistyped one."""
    if source.startswith(_PREFIX):
        return source.removeprefix(_PREFIX)
    is_id = _ID.fullmatch(source) and not source.lower().endswith(_FILE_SUFFIXES)
    return source if is_id and not Path(source).parent.exists() else None


def download(model_id: str) -> Path:
    """Return the model's weights in the Hub's cache, with its JSON files beside them."""
    try:
        from huggingface_hub import errors, hf_hub_download
    except ImportError as error:
        raise CheckpointError(
            f"{model_id} is no file or folder here, and downloading it needs huggingface_hub.",
            "Check the path, or run: pip install 'unitrain[hub]'",
        ) from error

    def fetch(name: str, revision: str | None = None) -> Path:
        return Path(hf_hub_download(model_id, name, revision=revision))

    logger.info("Taking %s as the id of a model on the Hugging Face Hub.", model_id)
    try:
        config = fetch(CONFIG_FILE)
        # The cache has a folder for each commit, and all files must come from the same one.
        commit = config.parent.name
        if b'"pretrained_cfg"' not in config.read_bytes():
            with suppress(errors.RemoteEntryNotFoundError):
                fetch(PROCESSOR_FILE, commit)
        return fetch(WEIGHTS_FILE, commit)
    except Exception as error:  # The client's errors, and its HTTP library's, share no base.
        reason = str(error).strip().partition("\n")[0]
        raise CheckpointError(
            f"{model_id} is no file or folder here, and the Hugging Face Hub did not supply it: "
            f"{reason}",
            f"Check the spelling and the connection. The model needs a {WEIGHTS_FILE}. "
            "HF_ENDPOINT selects a mirror, and HF_TOKEN opens a private model.",
        ) from error
