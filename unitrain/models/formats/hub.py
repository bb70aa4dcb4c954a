"""Models on the Hugging Face Hub."""

import logging
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from tqdm.auto import tqdm

from unitrain.data.text import TOKENIZER_FILES
from unitrain.errors import CheckpointError, UnitrainError
from unitrain.models.formats.json_files import read_object
from unitrain.models.formats.model_configs import CONFIG_FILE, PROCESSOR_FILE
from unitrain.models.formats.shards import INDEX_SUFFIX, shard_names
from unitrain.models.text.families import is_text_model

logger = logging.getLogger(__name__)

WEIGHTS_FILE = "model.safetensors"
# What transformers and timm call their weights, in the order of preference.
WEIGHTS_FILES = tuple(
    name + ending for name in (WEIGHTS_FILE, "pytorch_model.bin") for ending in ("", INDEX_SUFFIX)
)

_PREFIX = "hf://"
_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
_FILE_SUFFIXES = (
    ".safetensors",
    ".ckpt",
    ".pdparams",
    ".pt",
    ".pth",
    ".bin",
    ".onnx",
    ".npz",
    ".json",
)


class _Silent(tqdm):  # type: ignore[type-arg]
    """A bar for a few small files would be noise."""

    def __init__(self, *args: Any, name: str | None = None, **kwargs: Any) -> None:
        super().__init__(*args, **{**kwargs, "disable": True})


def hub_id(source: str) -> str | None:
    """Return `owner/name`, unless the source looks like a path, which may be a mistyped one."""
    if source.startswith(_PREFIX):
        return source.removeprefix(_PREFIX)
    is_id = _ID.fullmatch(source) and not source.lower().endswith(_FILE_SUFFIXES)
    return source if is_id and not Path(source).parent.exists() else None


def pinned_id(model_id: str, downloaded: Path) -> str:
    """Name the model at the commit that a file of it comes from, as `download` takes it."""
    return f"{_PREFIX}{model_id.partition('@')[0]}@{downloaded.parent.name}"


def download(model_id: str, check_config: Callable[[Path], None]) -> Path:
    """Return the model's weights, or their index, in the Hub's cache. Its other files are beside.

    `check_config` gets the folder as soon as config.json is there, and may spare the download.
    The id may end in `@REVISION`.
    """
    model_id, _, wanted = model_id.partition("@")
    try:
        from huggingface_hub import errors, hf_hub_download, snapshot_download
    except ImportError as error:
        raise CheckpointError(
            f"{model_id} is no file or folder here, and downloading it needs huggingface_hub.",
            "Check the path, or run: pip install 'unitrain[hub]'",
        ) from error

    def fetch(name: str, revision: str | None = None) -> Path:
        return Path(hf_hub_download(model_id, name, revision=revision))

    def fetch_weights(commit: str) -> Path:
        failures = []
        for name in WEIGHTS_FILES:
            try:
                return fetch(name, commit)
            except errors.EntryNotFoundError as error:
                failures.append(error)
        raise failures[0]

    logger.info("Taking %s as the id of a model on the Hugging Face Hub.", model_id)
    try:
        config = fetch(CONFIG_FILE, wanted or None)
        check_config(config.parent)
        # The cache has a folder for each commit, and all files must come from the same one.
        commit = config.parent.name
        if is_text_model(settings := read_object(config)):
            # By the list of files, since a mirror's answer for an absent one reads like an outage.
            names = list(TOKENIZER_FILES)
            snapshot_download(model_id, revision=commit, allow_patterns=names, tqdm_class=_Silent)
        elif "pretrained_cfg" not in settings:
            with suppress(errors.RemoteEntryNotFoundError):
                fetch(PROCESSOR_FILE, commit)
        weights = fetch_weights(commit)
        for shard in shard_names(weights) if weights.name.endswith(INDEX_SUFFIX) else ():
            fetch(shard, commit)
        return weights
    except UnitrainError:
        raise
    except Exception as error:  # The client's errors, and its HTTP library's, share no base.
        reason = str(error).strip().partition("\n")[0]
        raise CheckpointError(
            f"{model_id} is no file or folder here, and the Hugging Face Hub did not supply it: "
            f"{reason}",
            f"Check the spelling and the connection. The model needs a {WEIGHTS_FILE} or a "
            "pytorch_model.bin. HF_ENDPOINT selects a mirror, and HF_TOKEN opens a private model.",
        ) from error
