import importlib.metadata
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

from packaging.requirements import Requirement

ROOT = Path(__file__).parents[1]
FOLDERS = {
    "unitrain": "unitrain",
    "conf": "unitrain_conf",
    "backends/unitrain_mindspore": "unitrain_mindspore",
    "backends/unitrain_paddle": "unitrain_paddle",
    "backends/unitrain_torch": "unitrain_torch",
}


def test_the_wheel_holds_every_source_file_and_takes_no_generic_name(tmp_path):
    source = tmp_path / "source"
    for folder in FOLDERS:
        shutil.copytree(
            ROOT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__")
        )
    expected = {
        f"{package}/{file.relative_to(source / folder)}"
        for folder, package in FOLDERS.items()
        for file in (source / folder).rglob("*")
        if file.is_file()
    }
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", tmp_path, source]
    subprocess.run(build, check=True, capture_output=True)
    (wheel,) = tmp_path.glob("*.whl")
    assert {
        name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info" not in name
    } == expected
    assert "unitrain/py.typed" in expected


def test_the_backends_have_the_same_files():
    mindspore, paddle, torch = (
        {file.stem for file in folder.glob("*.py")}
        for folder in sorted((ROOT / "backends").glob("unitrain_*"))
    )
    # Only Paddle has programs to cut and reorder, oneDNN ops, and a CPU fallback.
    on_onednn = {"onednn", "onednn_cache", "feature_maps"}
    assert paddle - mindspore == {"pieces", "overlap", "fallback", *on_onednn}
    assert mindspore - paddle == {"gru_loop", "bfloat16", "winograd", "instruction_set"}
    assert torch <= paddle
    # PyTorch has no format of its own and needs no private calls, and its models are imported.
    absent = {"export", "export_runtime", "running", "tuned", "lean", "wrap_native"}
    assert (mindspore & paddle) - torch == absent


def packages_needed_by(requirement):
    """Follow the metadata of the installed packages to any depth."""
    seen, waiting = set(), [Requirement(requirement)]
    while waiting:
        need = waiting.pop()
        for extra in {"", *need.extras}:
            if (need.name, extra) not in seen:
                seen.add((need.name, extra))
                further = map(Requirement, importlib.metadata.requires(need.name) or ())
                waiting += [
                    r for r in further if not r.marker or r.marker.evaluate({"extra": extra})
                ]
    return {name for name, _ in seen}


def test_the_extra_all_brings_no_pytorch():
    assert "torch" in packages_needed_by("unitrain[torch]")
    assert "torch" not in packages_needed_by("unitrain[all,paddle2onnx]")
