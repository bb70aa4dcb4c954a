import pkgutil
import re
import subprocess
import sys
from pathlib import Path

import unitrain
from unitrain.tasks.registry import SHIPPED

HEAVY = {"hydra", "omegaconf", "mindspore", "paddle", "onnx", "onnxruntime"}


def python(code):
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return set(done.stdout.split())


def test_the_package_starts_light_and_no_public_name_needs_hydra_or_a_framework():
    assert not python("import sys, unitrain; print(*sys.modules)") & {*HEAVY, "PIL", "yaml"}
    assert not python("import sys; from unitrain import *; print(*sys.modules)") & HEAVY
    assert set(unitrain.__all__) <= set(dir(unitrain))


def test_any_package_can_be_the_first_to_be_imported():
    """Workers and fresh processes start from whichever module a pickle names."""
    modules = pkgutil.walk_packages(unitrain.__path__, "unitrain.")
    names = [module.name for module in modules if module.ispkg]
    python(f"""
import importlib, sys, unitrain
at_start = set(sys.modules)
for name in {names}:
    importlib.import_module(name)
    for loaded in set(sys.modules) - at_start:
        if loaded.startswith("unitrain."):
            del sys.modules[loaded]
            vars(unitrain).pop(loaded.split(".")[1], None)
""")


def test_only_the_registry_and_the_re_exports_name_a_task_outside_its_folder():
    root = Path(unitrain.__file__).parent
    for task in SHIPPED:
        folder = Path(sys.modules[task.__module__].__file__).parent
        naming = {
            path.relative_to(root).as_posix()
            for path in root.rglob("*.py")
            if folder not in path.parents and re.search(rf"\b{task.__name__}\b", path.read_text())
        }
        assert naming == {"__init__.py", "tasks/__init__.py", "tasks/registry.py"}
