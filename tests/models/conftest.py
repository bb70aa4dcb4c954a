import logging

import pytest

from tests.models.helpers import random_state


@pytest.fixture(scope="session")
def resnet18_state():
    return random_state("resnet18")


@pytest.fixture(scope="session")
def resnet20_state():
    return random_state("resnet20")


@pytest.fixture(autouse=True)
def _capture_notes(caplog):
    caplog.set_level(logging.INFO, "unitrain.models")
