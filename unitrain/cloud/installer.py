"""Installing what a job's image lacks, in a folder of its own. The image is never written to.

The boot file runs this before unitrain can be imported, so it uses only the standard library.
"""

import fcntl
import hashlib
import importlib.metadata
import importlib.util
import os
import re
import shutil
import socket
import subprocess
import sys
import sysconfig
import venv
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn


def install(needs: Mapping[str, Any], cache: Path) -> Path | None:
    """Return the folder to put on PYTHONPATH, or None if the image has everything.

    `needs` is what `unitrain.cloud.requirements.job_requirements` returns.
    """
    specs = [(each, importlib.util.find_spec(each["module"])) for each in needs["frameworks"]]
    # A mere folder of that name has no origin.
    frameworks = [each for each, spec in specs if spec and spec.origin]
    if not frameworks and not needs["file"]:
        modules = " or ".join(each["module"] for each in needs["frameworks"])
        _fail(
            f"{sys.executable} has no {modules}.",
            "Give job.python the interpreter that has it, or choose another image.",
        )
    wanted = list(needs["packages"])
    wanted += [line for each in frameworks or needs["frameworks"] for line in each["packages"]]
    missing = [line for line in wanted if not _is_met(line)]
    if not missing and not needs["file"]:
        return None
    kept = ["numpy", *(wheel for each in needs["frameworks"] for wheel in each["wheels"])]
    pins = {name: version for name in kept if (version := _version(name))}
    installed = sorted(f"{d.name} {d.version}" for d in importlib.metadata.distributions())
    # Hosts may share the cache, on a file system whose locks do not reach across them.
    identity = ascii((socket.gethostname(), sys.executable, installed, needs, Path.cwd()))
    folder = cache / f"packages-{hashlib.sha256(identity.encode()).hexdigest()[:12]}"
    packages = Path(sysconfig.get_path("purelib", "posix_prefix", {"base": str(folder)}))
    # The first of a host's processes installs and the others wait. A kill releases the lock.
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "complete").exists():
            constraints = _constraints(pins, [line for line in wanted if line not in missing])
            theirs = Path(needs["file"]).read_text("utf-8") if needs["file"] else ""
            if "numpy" not in pins and not re.search(r"(?im)^numpy\b", theirs):
                # MindSpore's metadata allows NumPy 2, on which its eager mode fails.
                constraints.append("numpy<2")
            words = [*missing, *(["-r", needs["file"]] if needs["file"] else [])]
            if not _pip(folder, packages, words, constraints, lock.fileno()):
                image = ", ".join(f"{name} {version}" for name, version in pins.items())
                _fail(
                    f"pip could not install {_named(missing, needs['file'])} beside the image's "
                    f"{image or 'packages'}. Its reason is above.",
                    "Relax a requirement that conflicts. With no network, put the packages into "
                    "the image, or pass a mirror's PIP_INDEX_URL through job.environment.",
                )
            _require_unshadowed(packages, ["numpy", *(e["module"] for e in needs["frameworks"])])
            (folder / "complete").touch()
    # The packages' programs come last, since `python` is among them.
    os.environ["PATH"] = os.pathsep.join([os.environ.get("PATH", os.defpath), str(folder / "bin")])
    return packages


def _is_met(line: str) -> bool:
    try:
        from packaging.requirements import Requirement
    except ImportError:
        # It is among the requirements, so pip has to run in any case, and judges them all.
        return False
    need = Requirement(line)
    if need.marker is not None and not need.marker.evaluate():
        return True
    version = _version(need.name)
    return version is not None and need.specifier.contains(version, prereleases=True)


def _version(name: str) -> str | None:
    try:
        return importlib.metadata.version(name)
    except importlib.metadata.PackageNotFoundError:
        return None


def _constraints(pins: Mapping[str, str], met: Sequence[str]) -> list[str]:
    # pip ignores the needs of an installed package that it was not asked for.
    ranges = [line for name in pins for line in importlib.metadata.requires(name) or ()]
    # Without its pin, a requirement on unitrain's extras could fetch another unitrain.
    exact = {**pins, "unitrain": importlib.metadata.version("unitrain")}
    lines = [f"{name}=={version}" for name, version in exact.items()]
    # A constraint may name no extra.
    lines += [re.sub(r"\[.*?\]", "", line) for line in (*ranges, *met) if "extra ==" not in line]
    if pins.get("numpy", "").startswith("1."):
        # Later ones need NumPy 2, which pip would learn by downloading each of them.
        builds = "opencv-python", "opencv-python-headless"
        lines += [f"{name}<4.12" for name in builds if not _version(name)]
    return lines


def _pip(
    folder: Path, packages: Path, words: Sequence[str], constraints: Sequence[str], lock: int
) -> bool:
    """In a virtual environment pip counts the packages outside it, and uninstalls none of them.

    With --target it would ignore them, and with --prefix it would remove those that it upgrades.
    """
    if importlib.util.find_spec("pip") is None:
        _fail(
            f"{sys.executable} has no pip to install {' '.join(words)}.",
            "Put pip, or those packages, into the image.",
        )
    print(f"Installing in {folder}: {' '.join(words)}", file=sys.stderr, flush=True)
    venv.create(folder, clear=True, symlinks=True)
    # --system-site-packages would miss an image's packages that are in a virtual environment.
    (packages / "image.pth").write_text("\n".join(_package_folders()))
    if (settings := Path(sys.prefix, "pip.conf")).is_file():
        shutil.copyfile(settings, folder / settings.name)
    (folder / "constraints.txt").write_text("\n".join(constraints))
    command = [str(folder / "bin" / "python"), "-E", "-m", "pip", "install", *words]
    command += ["--constraint", str(folder / "constraints.txt"), "--no-user", "--no-input"]
    command += ["--prefer-binary", "--no-compile", "--progress-bar=off"]
    command += ["--disable-pip-version-check", "--no-warn-script-location"]
    # A pip that outlives this process goes on holding the lock.
    return subprocess.call(command, stdout=sys.stderr, pass_fds=[lock]) == 0


def _package_folders() -> list[str]:
    """While pip builds a package, it hides all that a .pth lists, even the standard library."""
    command = [sys.executable, "-I", "-S", "-c", "import sys; print(*sys.path, sep='\\n')"]
    standard = subprocess.check_output(command, text=True).splitlines()
    return [folder for folder in sys.path if folder and folder not in standard]


def _require_unshadowed(packages: Path, modules: Sequence[str]) -> None:
    """Pins go by a wheel's name, and paddlepaddle has the same module as paddlepaddle-gpu."""
    for module in modules:
        if (packages / module / "__init__.py").exists() and importlib.util.find_spec(module):
            _fail(
                f"The requirements of job.code bring a {module} that would hide the image's.",
                "Remove that requirement, or choose an image that has what it asks for.",
            )


def _named(missing: Sequence[str], file: str | None) -> str:
    names = [re.split(r"[^\w.-]", line)[0] for line in missing]
    return ", ".join([*names, *(["the requirements of job.code"] if file else [])])


def _fail(cause: str, remedy: str) -> NoReturn:
    print(f"error: {cause}\n{remedy}", file=sys.stderr)
    sys.exit(2)
