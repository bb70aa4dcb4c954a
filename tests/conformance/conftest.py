import functools

import pytest

import unitrain


@pytest.fixture
def compiled(backend, mode):
    """Compile a function for the backend and the mode under test."""
    return functools.partial(unitrain.compile, backend=backend, mode=mode, deterministic=True)
