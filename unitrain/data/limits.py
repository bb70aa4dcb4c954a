"""The limits on what a compressed file may unpack to."""

from pathlib import Path

from unitrain.errors import DataError

# No real images compress this well. Small files are exempt: they can do no harm.
_MAX_RATIO = 200
_HARMLESS_BYTES = 1e9


def check_unpacked_size(file: Path, size: int, max_bytes: float) -> None:
    """Refuse a file by the size that it declares, before that much is unpacked."""
    if size > max_bytes:
        raise DataError(
            f"{file} unpacks to {size / 1e9:.3g} GB or more, "
            f"and the limit is {max_bytes / 1e9:.3g} GB.",
            "If you trust the file, raise data.max_unpacked_gb.",
        )
    if size > _HARMLESS_BYTES and size > _MAX_RATIO * file.stat().st_size:
        raise DataError(
            f"{file} unpacks to {size / 1e9:.3g} GB or more, "
            f"and the limit is {_MAX_RATIO} times its own size.",
            "If you trust the file, unpack it yourself.",
        )
