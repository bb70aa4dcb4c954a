"""timm, for real. It is installed apart, since its torchvision does not fit every PyTorch."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from unitrain.utils.cache import cached

pytestmark = [pytest.mark.slow, pytest.mark.only_on("paddle")]

WHEELS = "timm==1.0.32", "torchvision==0.28.0"
# Beside a CPU build of PyTorch, torchvision fails to load its operators, and then to import.
SITECUSTOMIZE = """
import sys

class DeclareOperators:
    library = None

    def find_spec(self, name, path=None, target=None):
        if name == "torchvision" and self.library is None:
            import torch

            if torch.version.cuda is None:
                self.library = torch.library.Library("torchvision", "FRAGMENT")
                for op in ("nms", "qnms"):
                    self.library.define(f"{op}(Tensor a, Tensor b, float c) -> Tensor")

sys.meta_path.insert(0, DeclareOperators())
"""


def install(folder):
    options = "--quiet", "--no-deps", "--no-compile", f"--target={folder}"
    subprocess.run([sys.executable, "-m", "pip", "install", *options, *WHEELS], check=True)
    (folder / "sitecustomize.py").write_text(SITECUSTOMIZE)


def test_models_go_from_timm_and_back_to_it(tmp_path, backend_name, pytestconfig):
    folder = cached(f"tests/{'-'.join(WHEELS).replace('==', '-')}", install)
    paths = [str(folder), str(pytestconfig.rootpath), os.getenv("PYTHONPATH")]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, paths))}
    command = sys.executable, str(Path(__file__).with_name("with_timm.py")), backend_name
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
