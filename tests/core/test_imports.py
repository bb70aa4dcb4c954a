import pkgutil
import subprocess
import sys

import pytest

import unitrain

HEAVY = {"hydra", "omegaconf", "mindspore", "paddle", "onnx", "onnxruntime"}


def python(code):
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return set(done.stdout.split())


def test_the_package_starts_light_and_no_public_name_needs_hydra_or_a_framework():
    assert not python("import sys, unitrain; print(*sys.modules)") & {*HEAVY, "PIL", "yaml"}
    assert not python("import sys; from unitrain import *; print(*sys.modules)") & HEAVY
    assert set(unitrain.__all__) <= set(dir(unitrain))


@pytest.mark.slow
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
