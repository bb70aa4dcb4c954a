import pytest

import unitrain


@pytest.fixture
def compiled(backend, mode):
    """Compile a function for the backend and the mode under test."""
    return lambda function, **options: unitrain.compile(function, backend, mode, **options)
