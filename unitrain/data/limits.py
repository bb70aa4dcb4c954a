"""The limit on what a compressed file may unpack to."""

from pathlib import Path

from unitrain.errors import DataError


def check_unpacked_size(file: Path, size: int, max_bytes: float) -> None:
    """Refuse a file by the size that it declares, before any of that is unpacked."""
    if size > max_bytes:
        raise DataError(
            f"{file} unpacks to {size / 1e9:.3g} GB or more, "
            f"and the limit is {max_bytes / 1e9:.3g} GB.",
            "If you trust the file, raise data.max_unpacked_gb.",
        )
