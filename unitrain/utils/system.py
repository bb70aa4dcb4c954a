"""What Linux says of this machine."""

import contextlib
import re
from pathlib import Path


def system_value(file: str, key: str) -> str | None:
    with contextlib.suppress(OSError):
        match = re.search(rf"^{key}\s*:\s*(.+)$", Path("/proc", file).read_text(), re.MULTILINE)
        return match and match[1]
    return None
