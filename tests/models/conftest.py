import contextlib
import logging
from types import SimpleNamespace

import pytest

from tests.cli.conftest import cli, process
from tests.models.helpers import random_state

__all__ = ["cli", "process"]


@pytest.fixture(scope="session")
def resnet18_state():
    return random_state("resnet18")


@pytest.fixture(scope="session")
def resnet20_state():
    return random_state("resnet20")


@pytest.fixture(autouse=True)
def _capture_notes(caplog):
    caplog.set_level(logging.INFO, "unitrain.models")


@pytest.fixture
def _checks_in_this_process(monkeypatch):
    """A fresh process would take seconds to import transformers again."""
    process = SimpleNamespace(call=lambda function, *args: function(*args))
    monkeypatch.setattr(
        "unitrain.export.hf.ExportProcess", lambda _: contextlib.nullcontext(process)
    )
