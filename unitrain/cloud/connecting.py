"""Choosing the client, the server and the keys for an address."""

import importlib
import importlib.util
import os
import re

from unitrain.cloud.credentials import AWS, HUAWEI, OBS, find_credentials
from unitrain.cloud.mox import MoxingStore
from unitrain.cloud.store import Store
from unitrain.config.cloud import StorageConfig, require_endpoint
from unitrain.errors import ConfigError

_ENDPOINT_VARIABLES = "S3_ENDPOINT", "AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"


def endpoint_of(scheme: str, config: StorageConfig) -> str | None:
    variable = next((name for name in _ENDPOINT_VARIABLES if os.environ.get(name)), "")
    if endpoint := config.endpoint or os.environ.get(variable, "").strip():
        require_endpoint(variable, endpoint)
        plain = not config.endpoint and os.environ.get("S3_USE_HTTPS") == "0"
        protocol = "" if "://" in endpoint else "http://" if plain else "https://"
        return protocol + endpoint.rstrip("/")
    if region := region_of(config):
        domain = {"obs": "myhuaweicloud.com", "s3": "amazonaws.com"}[scheme]
        return f"https://{scheme}.{region}.{domain}"
    return None


def region_of(config: StorageConfig) -> str | None:
    return config.region or os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")


def server_name(scheme: str, config: StorageConfig) -> str:
    """Return a folder's name that tells apart two servers with the same bucket."""
    return re.sub(r"\W+", "-", (endpoint_of(scheme, config) or "default").rpartition("/")[2])


def open_store(scheme: str, config: StorageConfig) -> Store:
    """Keys that the user has set win over the platform's own client. Nothing is contacted yet."""
    families = (HUAWEI, OBS, AWS) if scheme == "obs" else (AWS, HUAWEI, OBS)
    credentials, endpoint = find_credentials(*families), endpoint_of(scheme, config)
    if credentials and endpoint and importlib.util.find_spec("boto3"):
        from unitrain.cloud.s3 import S3Store

        return S3Store(config, scheme, endpoint, region_of(config), credentials)
    # PyPI has an unrelated package of this name, which lacks `file`.
    if importlib.util.find_spec("moxing"):
        files = getattr(importlib.import_module("moxing"), "file", None)
        if hasattr(files, "list_directory"):
            return MoxingStore(config, files)
    if credentials is None:
        access, secret, _ = families[0]
        raise ConfigError(
            f"There are no credentials for {scheme}://.", f"Set {access} and {secret}."
        )
    if endpoint is None:
        raise ConfigError(
            f"It is not known which server {scheme}:// means.",
            "Set storage.region, such as cn-north-4, or storage.endpoint.",
        )
    raise ConfigError(f"{scheme}:// needs boto3.", 'Run: pip install "unitrain[storage]"')
