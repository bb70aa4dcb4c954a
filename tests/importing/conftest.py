import pytest
import torch

from tests.cli.conftest import _in_an_empty_folder, cli
from tests.distributed.conftest import launch

__all__ = ["_in_an_empty_folder", "cli", "launch"]


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)
