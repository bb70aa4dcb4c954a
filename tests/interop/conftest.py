import pytest

from unitrain.backend.lowering import EXTERNAL
from unitrain.ops.primitive import PRIMITIVES


@pytest.fixture(autouse=True)
def _forget_registered_ops():
    """Other tests count the primitives."""
    before = set(EXTERNAL)
    yield
    for name in set(EXTERNAL) - before:
        del EXTERNAL[name]
        PRIMITIVES.pop(name, None)
