import pytest

from tests.cli.conftest import _in_an_empty_folder, cli
from tests.export.photos import photos, run

__all__ = ["_in_an_empty_folder", "cli", "photos", "run"]


@pytest.fixture
def onnx_file(cli, run):
    path = run.with_name(f"{run.name}.onnx")
    if not path.exists():
        cli("export", f"run={run}", f"output={path}")
    return path
