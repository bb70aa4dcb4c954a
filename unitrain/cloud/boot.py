"""The boot file of a ModelArts job. `job submit` uploads it; for the console, copy it to your code.

It passes the job's parameters to unitrain, which may be installed, or lie beside this file.
"""

import hashlib
import json
import os
import shutil
import sys
import tempfile
import zipfile
from pathlib import Path


def unpacked(archive: Path) -> Path:
    """A host's processes may all get here at once, and then the first to finish wins."""
    status = archive.stat()
    identity = hashlib.sha256(ascii((archive, status.st_size, status.st_mtime_ns)).encode())
    scratch = "/cache" if os.access("/cache", os.W_OK) else tempfile.gettempdir()
    folder = Path(os.environ.get("UNITRAIN_CACHE", scratch), f"code-{identity.hexdigest()[:12]}")
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        draft = Path(tempfile.mkdtemp(dir=folder.parent))
        with zipfile.ZipFile(archive) as code:
            code.extractall(draft)
        (draft / "code").mkdir(exist_ok=True)
        try:
            draft.rename(folder)
        except OSError:
            shutil.rmtree(draft)
    return folder.absolute()


def main() -> None:
    here = Path(__file__).resolve().parent
    packages, words = here, sys.argv[1:]
    if (here / "arguments.json").exists() and (here / "code.zip").exists():
        folder = unpacked(here / "code.zip")
        packages, words = (
            folder / "packages",
            [*json.loads((here / "arguments.json").read_bytes()), *words],
        )
        os.chdir(folder / "code")
    # The entries that are there already are CANN's, without which Ascend does not start.
    paths = filter(None, (str(packages), os.environ.get("PYTHONPATH")))
    os.environ["PYTHONPATH"] = os.pathsep.join(paths)
    os.environ["PYTHONUNBUFFERED"] = "1"
    os.execv(sys.executable, [sys.executable, "-m", "unitrain", *words])


if __name__ == "__main__":
    main()
