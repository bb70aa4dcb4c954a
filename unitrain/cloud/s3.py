"""OBS, and any other store that speaks S3, through boto3."""

import contextlib
import os
import re
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

import boto3
import botocore.exceptions as failures
import urllib3.exceptions
from boto3.s3.transfer import TransferConfig
from botocore.config import Config

from unitrain.cloud.credentials import Credentials
from unitrain.cloud.store import Entry, StorageError, Store, UnreachableError
from unitrain.config.cloud import StorageConfig
from unitrain.utils.address import Address

PART_BYTES = 32 << 20

_PASSING = (
    failures.ConnectionError,
    failures.HTTPClientError,
    failures.IncompleteReadError,
    urllib3.exceptions.HTTPError,
)


class S3Store(Store):
    def __init__(
        self,
        config: StorageConfig,
        scheme: str,
        endpoint: str,
        region: str | None,
        credentials: Credentials,
    ) -> None:
        super().__init__(config)
        self._endpoint, self._credentials = endpoint, credentials
        host = urlsplit(endpoint).hostname or ""
        named = re.match(r"(?:obs|s3)\.([a-z]+-[a-z\d-]+)\.", host)
        style = _addressing(scheme, host) if config.addressing == "auto" else config.addressing
        options = Config(
            signature_version="s3v4",
            s3={"addressing_style": style},
            # OBS answers boto3's default checksums with XAmzContentSHA256Mismatch.
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
            # The mode `auto`, which a user's profile may set, asks the metadata service.
            defaults_mode="standard",
            retries={"mode": "standard", "total_max_attempts": 2},
            connect_timeout=10,
            max_pool_connections=2 * config.workers,
        )
        self.client = boto3.session.Session().client(
            "s3",
            endpoint_url=endpoint,
            region_name=named[1] if named else region or "us-east-1",
            aws_access_key_id=credentials.access,
            aws_secret_access_key=credentials.secret,
            aws_session_token=credentials.token,
            # ModelArts sets this where its own endpoint has a private certificate.
            verify=False if os.environ.get("S3_VERIFY_SSL") == "0" else None,
            config=options,
        )

    def list(self, folder: Address) -> dict[str, Entry]:
        return dict(self._listing(folder))

    def has_files_in(self, folder: Address) -> bool:
        return any(self._listing(folder))

    def entry(self, address: Address) -> Entry | None:
        with self._asking("read", address):
            try:
                head = self.client.head_object(Bucket=address.bucket, Key=address.key)
            except failures.ClientError as error:
                if error.response["ResponseMetadata"]["HTTPStatusCode"] == 404:
                    return None
                raise
        return Entry(head["ContentLength"], head["ETag"].strip('"'))

    def download(
        self, address: Address, entry: Entry, partial: Path, advance: Callable[[int], object]
    ) -> None:
        if entry.size <= PART_BYTES:
            partial.write_bytes(self._read(address, entry))
            advance(entry.size)
            return
        # A large object comes in parts, and each finished one is noted for the next attempt.
        notes = partial.with_suffix(".parts")
        if not partial.exists():
            notes.write_text("")
            partial.touch()
        done = set(notes.read_text().split("\n")[:-1]) if notes.exists() else set()

        def fetch(start: int) -> None:
            last = min(start + PART_BYTES, entry.size) - 1
            content = self._read(address, entry, Range=f"bytes={start}-{last}")
            with partial.open("r+b") as file:
                file.seek(start)
                file.write(content)
            with notes.open("a") as file:
                file.write(f"{start}\n")
            advance(len(content))

        starts = [start for start in range(0, entry.size, PART_BYTES) if str(start) not in done]
        with ThreadPoolExecutor(self.config.workers) as pool:
            for _ in pool.map(fetch, starts):
                pass
        notes.unlink(missing_ok=True)

    def upload(self, file: Path, address: Address) -> None:
        transfer = TransferConfig(PART_BYTES, 4, PART_BYTES, preferred_transfer_client="classic")
        with self._asking("write", address), file.open("rb") as content:
            self.client.upload_fileobj(content, address.bucket, address.key, Config=transfer)

    def delete(self, address: Address) -> None:
        with self._asking("delete", address):
            self.client.delete_object(Bucket=address.bucket, Key=address.key)

    def _listing(self, folder: Address) -> Iterator[tuple[str, Entry]]:
        # OBS documents only the first version of this call.
        pages = self.client.get_paginator("list_objects")
        with self._asking("list", folder):
            for page in pages.paginate(Bucket=folder.bucket, Prefix=folder.prefix):
                for item in page.get("Contents", ()):
                    if not item["Key"].endswith("/"):
                        entry = Entry(item["Size"], item["ETag"].strip('"'))
                        yield item["Key"].removeprefix(folder.prefix), entry

    def _read(self, address: Address, entry: Entry, **part: str) -> bytes:
        with self._asking("read", address):
            answer = self.client.get_object(Bucket=address.bucket, Key=address.key, **part)
            with contextlib.closing(answer["Body"]) as body:
                if answer["ETag"].strip('"') != entry.version:
                    raise StorageError(
                        f"{address} changed while it was being copied.", "Run the command again."
                    )
                return bytes(body.read())

    @contextlib.contextmanager
    def _asking(self, verb: str, address: Address) -> Iterator[None]:
        """Errors are put in our own words, because a server's may quote the keys."""
        where = "Check the network, storage.endpoint and storage.region."
        try:
            yield
        except failures.ClientError as error:
            status = error.response["ResponseMetadata"]["HTTPStatusCode"]
            code = self._credentials.hidden_in(str(error.response["Error"].get("Code", status)))
            cause = f"{self._endpoint} would not {verb} {address}: {code}."
            if status >= 500 or status in (408, 429) or code == "RequestTimeout":
                raise UnreachableError(cause, "Try again later.") from None
            remedy = "Check the bucket's name, storage.region and storage.addressing."
            if status in (401, 403) or "Token" in code:
                source = self._credentials.source
                remedy = f"Check {source} and its secret, and that they may {verb} there."
            raise StorageError(cause, remedy) from None
        except _PASSING as error:
            cause = f"{self._endpoint} does not answer ({type(error).__name__})."
            raise UnreachableError(cause, where) from None
        except (failures.BotoCoreError, UnicodeError) as error:
            reason = self._credentials.hidden_in(" ".join(str(error).split()))
            raise StorageError(f"{str(address)!r} cannot be used: {reason}.", where) from None


def _addressing(scheme: str, host: str) -> str:
    """OBS refuses a bucket in the path, while private S3 servers seldom have a name for each."""
    has_domain = re.search(r"\.[a-z][\w-]*$", host) is not None
    return (
        "virtual"
        if has_domain and (scheme == "obs" or host.startswith(("obs.", "s3.")))
        else "path"
    )
